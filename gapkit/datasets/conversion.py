"""Writing a dataset again, with its labels in another format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path

import imagecodecs
import numpy as np

from gapkit import __version__
from gapkit.annotations.placement import Placement
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.export import LabelExport, Written, label_format
from gapkit.datasets.images import load_image
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.images.discovery import MASK_SUFFIXES, Sample
from gapkit.formats.images.encoding import png_bytes
from gapkit.formats.images.reading import decoding
from gapkit.runs.files import PathLike, as_path, atomic_write, check_outside, fingerprint
from gapkit.runs.outputs import count_files, write_output
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import SILENT, Progress

BATCH = 16  # images for a thread at a time, as one alone takes less than handing it over


@dataclass(frozen=True)
class Converted:
    """What `convert` wrote.

    Attributes:
        out: The new dataset's folder.
        images: The number of images in it.
        labelled: How many of them have labels.
        losses: A line for each kind of label that the format cannot hold.
        skipped: A line for each image that could not be used, with the cause.

    Example:
        >>> gapkit.convert("renders", "as-voc", labels="voc").losses
        []
    """

    out: Path
    images: int
    labelled: int
    losses: list[str]
    skipped: list[str]

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return vars(self) | {"out": str(self.out)}


def image_file(sample: Sample) -> tuple[str, bytes]:
    """The file itself, unless training tools would not read it as gapkit does."""
    suffix = sample.path.suffix.lower()
    if suffix in {*MASK_SUFFIXES, ".exr"} and sample.bits == 16:
        with decoding(sample.path):
            return suffix, sample.path.read_bytes()
    if (pixels := load_image(sample)).dtype.kind == "f":
        return ".tif", bytes(imagecodecs.tiff_encode(pixels))
    return ".png", png_bytes(np.ascontiguousarray(pixels))


def _each(work: Callable, items: Sequence, task: str, progress: Progress) -> list:
    """Each item's result, or its `BadFile` error."""
    attempt = catch_bad_file(work)
    batches = parallel_map(lambda batch: [*map(attempt, batch)], batched(items, BATCH))
    return list(progress.track(task, chain.from_iterable(batches), len(items)))


def convert(
    dataset: PathLike,
    out: PathLike,
    *,
    labels: str,
    task: str | None = None,
    progress: Progress = SILENT,
) -> Converted:
    """Copy a dataset's images to `out`, with their labels in another format.

    Class names, their order and the splits are kept. An interrupted call resumes.

    Args:
        dataset: A folder of images with labels in any format that gapkit reads.
        out: A new or empty folder. It appears only when it is whole.
        labels: The format to write: `yolo`, `coco`, `voc` or `masks`.
        task: `boxes` writes objects without their outlines, and `masks` writes them as polygons
            even where they were bitmaps. By default polygons stay polygons.
        progress: Receives progress and notes.

    Returns:
        The folder, its counts, and whatever the format could not hold.

    Raises:
        GapkitError: If there are no labels, one is malformed, or `out` holds other files.

    Example:
        >>> converted = gapkit.convert("renders", "as-coco", labels="coco")
        >>> converted.images, converted.labelled
        (12, 12)
    """
    format, source, out = label_format(labels), Dataset.open(dataset), as_path(out)
    check_outside(out, source.read_only)
    source.describe(progress)

    def write(stage: Path) -> dict:
        if not (read := source.read_labels(progress)).sets:
            raise GapkitError(f"{source.root}: no labels found")
        export = LabelExport(read, format, task, progress)

        def copy_image(sample: Sample) -> tuple[Sample, str]:
            if error := export.bad.get(sample.name):
                raise error
            suffix, content = image_file(sample)
            if not (path := stage / "images" / f"{sample.name}{suffix}").exists():
                atomic_write(path, content)
            return sample, f"{sample.name}{suffix}"

        def write_labels(copied: tuple[Sample, str] | BadFile) -> Written:
            if isinstance(copied, BadFile):
                raise copied
            sample, image = copied
            whole = [(sample.name, Placement.whole(read.sizes[sample.name]))]
            return export.write(stage, whole, image, sample.split)

        # In two passes, as a thread that copies files would keep waiting for one that encodes.
        samples = [sample for sample in source.samples if sample.name in read.sizes]
        copies = _each(copy_image, samples, "copying", progress)
        found = [*read.unreadable, *_each(write_labels, copies, "converting", progress)]
        skipped = [str(result) for result in found if isinstance(result, BadFile)]
        if not (written := [result for result in found if isinstance(result, Written)]):
            raise GapkitError(f"no image could be used; {skipped[0]}")
        for line in [*(f"skipped {line}" for line in skipped), *export.losses]:
            progress.say(line)
        export.finish(stage, written)
        counts = {"images": len(written), "labelled": sum(bool(image.records) for image in written)}
        return counts | {"losses": export.losses, "skipped": skipped}

    job = fingerprint(__version__, format, task, source.identity())
    facts = write_output(
        out, job, write, lambda facts: facts["images"] == count_files(out / "images")
    )
    return Converted(out, **facts)
