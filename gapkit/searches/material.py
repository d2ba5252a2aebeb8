"""What a search may look at, and what it holds out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapkit.data import splits
from gapkit.data.folders import ImageFolder, Sample, shuffled
from gapkit.data.images import read_image
from gapkit.data.names import natural_order
from gapkit.errors import BadFile, GapkitError
from gapkit.runs.executor import parallel_map, sparing
from gapkit.runs.progress import Progress

# Pictures stay in memory, so a folder gives at most this many, and fewer at a large size.
MOST_PICTURES, MOST_PIXELS = 400, 2**26
HELD_OUT_RENDERS = 32


@dataclass(frozen=True, eq=False)
class Picture:
    sample: Sample
    pixels: np.ndarray

    @cached_property
    def thumbnail(self) -> np.ndarray:
        return splits.thumbnail(self.pixels)


@dataclass(frozen=True)
class Split:
    searched: list[Picture]
    held_out: list[Sample]


def _thumbnails(pictures: Sequence[Picture]) -> list[np.ndarray]:
    return [picture.thumbnail for picture in pictures]


class Reader:
    """Reads folders at the working size, and keeps a line for each file that it had to skip."""

    def __init__(self, size: int, progress: Progress) -> None:
        self.size, self.progress = size, progress
        self.most = max(8, min(MOST_PICTURES, MOST_PIXELS // size**2))
        self.skipped: list[str] = []

    def _read(self, folder: ImageFolder, samples: Sequence[Sample], keep: bool = True) -> list:
        """Pictures, or just each sample and its thumbnail."""

        def read(sample: Sample) -> object:
            pixels = read_image(sample.path, self.size)
            return Picture(sample, pixels) if keep else (sample, splits.thumbnail(pixels))

        results = parallel_map(sparing(read), samples)
        found = list(self.progress.track("reading", results, len(samples)))
        bad = [str(result) for result in found if isinstance(result, BadFile)]
        if len(bad) == len(found):
            raise GapkitError(f"{folder.root}: no image could be read; {bad[0]}")
        for line in bad:
            self.skipped.append(line)
            self.progress.say(f"skipped {line}")
        return [result for result in found if not isinstance(result, BadFile)]

    def renders(self, folder: ImageFolder) -> Split:
        # Linear pictures take four times the memory.
        most = max(8, self.most // 2) if folder.linear else self.most
        pictures = self._read(folder, shuffled(folder.samples, 0)[:most])
        count = min(HELD_OUT_RENDERS, len(pictures) // 4)
        held, rest = pictures[:count], pictures[count:]
        twins = splits.has_twin(_thumbnails(held), _thumbnails(rest))
        unseen = [picture.sample for picture, twin in zip(held, twins, strict=True) if not twin]
        return Split(rest, unseen)

    def _sample(self, folder: ImageFolder) -> list[Picture]:
        """In name order. Labelled images get up to half of the places, as tests come from them."""
        drawn = shuffled(folder.samples, 0)
        labelled = [sample for sample in drawn if sample.labels][: self.most // 2]
        chosen = set(list(dict.fromkeys(labelled + drawn))[: self.most])
        return self._read(folder, sorted(chosen, key=lambda one: natural_order(one.name)))

    def domains(self, real: Sequence[ImageFolder], test: Sequence[ImageFolder]) -> list[Split]:
        """No domain searches on a picture that any domain holds out, under whatever name."""
        sampled = [self._sample(folder) for folder in real]
        held: list[list[tuple[Sample, np.ndarray]]] = []
        if test:
            held = [self._read(folder, folder.samples, keep=False) for folder in test]
        for pictures in [] if test else sampled:
            labelled = np.array([bool(picture.sample.labels) for picture in pictures])
            groups = splits.scene_groups([p.sample.name for p in pictures], _thumbnails(pictures))
            aside = splits.hold_out(groups, labelled)
            held.append(
                [(p.sample, p.thumbnail) for p, a in zip(pictures, aside, strict=True) if a]
            )
        spared = [pair for pairs in held for pair in pairs]
        paths = {sample.path.resolve() for sample, _ in spared}
        result = []
        for folder, pictures, own in zip(real, sampled, held, strict=True):
            twins = splits.has_twin(_thumbnails(pictures), [t for _, t in spared])
            clear = [
                picture
                for picture, twin in zip(pictures, twins, strict=True)
                if not twin and picture.sample.path.resolve() not in paths
            ]
            if not clear:
                raise GapkitError(f"{folder.root}: every image is a test image too")
            if (copies := len(pictures) - len(clear)) and test:
                self.progress.say(f"{folder.root}: left out {copies} images that are test images")
            result.append(Split(clear, [sample for sample, _ in own]))
        return result
