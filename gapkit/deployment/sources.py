"""What `predict` runs on: a folder of images, one image, or a video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.geometry import Size, size_of
from gapkit.datasets.conversion import image_file
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.images import bits_in_use, load_image
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import IMAGE_SUFFIXES, Sample
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.formats.images.reading import holds_linear, upright_size
from gapkit.formats.images.video import VIDEO_SUFFIXES, Video, upright_pixels
from gapkit.formats.names import only_images
from gapkit.runs.progress import Progress

FRAME_QUALITY = 95

LongSide = Callable[[Size], int | None]


@dataclass(frozen=True)
class Item:
    """An image or a video frame. Nothing is decoded until it is asked for."""

    name: str  # without a suffix
    file_name: str  # in tables and COCO files
    read: Callable[[LongSide], tuple[np.ndarray, Size]]  # the pixels, perhaps resized, and its size
    file: Callable[[], tuple[str, bytes]]  # a suffix, and the content of a copy
    columns: dict[str, Any] = field(default_factory=dict)  # further ones, for `counts.csv`


def single_image(path: Path) -> Sample:
    if not path.is_file():
        raise BadFile(path, "expected an image, not a folder" if path.is_dir() else "no such file")
    sample = Sample(path, path.stem, holds_linear(path))
    return replace(sample, bits=bits_in_use([sample]))


def image_item(sample: Sample, root: Path | None = None) -> Item:
    def read(long_side: LongSide) -> tuple[np.ndarray, Size]:
        size = upright_size(sample.path)
        return load_image(sample, long_side(size), cached=False), size

    file_name = sample.path.relative_to(root or sample.path.parent).as_posix()
    return Item(sample.name, file_name, read, partial(image_file, sample))


def _frame_item(number: int, time_s: float, frame: Any) -> Item:
    """Named as CVAT names a video's frames."""
    pixels, name = cache(lambda: upright_pixels(frame)), f"frame_{number:06}"
    return Item(
        name,
        f"{name}.jpg",
        lambda _: (pixels(), size_of(pixels())),
        lambda: (".jpg", jpeg_bytes(pixels(), FRAME_QUALITY)),
        {"frame": number, "time_s": round(time_s, 3)},
    )


class Source:
    def __init__(self, path: Path, progress: Progress) -> None:
        self.path, self.root, self.samples = path, path.parent, list[Sample]()
        self.dataset: Dataset | None = None
        self.rate: Fraction | None = None  # of a video
        self.damage: list[BadFile] = []  # known once the items have been read
        if not path.is_file():
            self.dataset = dataset = Dataset.open(path)
            dataset.describe(progress, with_labels=False)
            self.samples, self.root = dataset.samples, dataset.root
            # If `images/` holds every image, names are relative to it, as is usual in COCO files.
            tops = {self.root / s.path.relative_to(self.root).parts[0] for s in self.samples}
            if len(tops) == 1 and only_images((top := tops.pop()).name) and top.is_dir():
                self.root = top
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            self.samples = [single_image(path)]
        elif path.suffix.lower() not in VIDEO_SUFFIXES:
            raise BadFile(path, "expected a folder, an image or a video")
        self.count = len(self.samples)
        if not self.samples:
            with Video(path) as video:
                self.count, self.rate = video.frames, video.rate

    @property
    def files(self) -> list[Path]:
        return [sample.path for sample in self.samples] or [self.path]

    def __iter__(self) -> Iterator[Item]:
        yield from (image_item(sample, self.root) for sample in self.samples)
        if self.rate:
            with Video(self.path) as video:
                yield from (_frame_item(number, *timed) for number, timed in enumerate(video))
                self.damage = [video.damage] if video.damage else []
