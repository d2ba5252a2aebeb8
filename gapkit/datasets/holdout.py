"""What a search may look at, and what it holds out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, zip_longest
from typing import TypeVar

import numpy as np

from gapkit.datasets import duplicates, splits
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import ImageSignature
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.images import load_image
from gapkit.datasets.metadata import Key
from gapkit.datasets.sampling import shuffled
from gapkit.datasets.tiles import one_tile_each, some_tiles
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.names import natural_order
from gapkit.runs.files import file_digest
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import Progress

# Pictures stay in memory, so a folder gives at most this many, and fewer at a large size.
FEWEST_PICTURES, MOST_PICTURES, MOST_PIXELS = 24, 400, 2**26
HELD_OUT_RENDERS, TILES = 32, 96

Read = TypeVar("Read")
Spared = tuple[Sample, bytes]  # a held-out image, known only by its perceptual hash


@dataclass(frozen=True, eq=False)
class Picture:
    sample: Sample
    pixels: np.ndarray

    @cached_property
    def thumbnail(self) -> np.ndarray:
        return duplicates.thumbnail(self.pixels)

    @cached_property
    def signature(self) -> ImageSignature:
        digest = file_digest(self.sample.path)
        return ImageSignature(
            self.sample.path, digest, duplicates.perceptual_hash(self.thumbnail, digest)
        )


@dataclass(frozen=True)
class Split:
    searched: list[Picture]
    held_out: list[Sample]

    def bare(self) -> list[Example]:
        """The searched images, without their labels."""
        samples = [picture.sample for picture in self.searched]
        return [Example.unlabelled(sample, upright_size(sample.path)) for sample in samples]

    def tiles(self, side: int) -> "Split":
        """Some tiles of each side's images, so that no image has tiles on both."""
        examples = searched_tiles(self.bare(), side)
        tiles = [Picture(one.sample, load_frame(one, side).pixels) for one in examples]
        return Split(tiles, one_tile_each(self.held_out, side, 0))


def searched_tiles(examples: Sequence[Example], side: int) -> list[Example]:
    return some_tiles(examples, side, TILES, np.random.default_rng(0))


def hashes_of(pictures: Sequence[Picture]) -> list[bytes]:
    return [picture.signature.hash for picture in pictures]


def _without(pictures: Sequence[Picture], hashes: Sequence[bytes]) -> list[Picture]:
    copies = dict(duplicates.near_duplicates(hashes_of(pictures), hashes))
    return [picture for row, picture in enumerate(pictures) if row not in copies]


class Reader:
    """Reads folders at the working size, and keeps a line for each file that it had to skip."""

    def __init__(self, size: int, progress: Progress, together: Mapping[Sample, Key]) -> None:
        """Samples with the same key in `together` stay on one side of a split."""
        self.size, self.progress, self.together = size, progress, together
        self.most = max(FEWEST_PICTURES, min(MOST_PICTURES, MOST_PIXELS // size**2))
        self.skipped: list[str] = []

    def _read(self, folder: Dataset, read: Callable[[Sample], Read]) -> list[Read]:
        results = parallel_map(catch_bad_file(read), folder.samples)
        found = list(self.progress.track("reading", results, len(folder.samples)))
        bad = [str(result) for result in found if isinstance(result, BadFile)]
        if len(bad) == len(found):
            raise GapkitError(f"{folder.root}: no image could be read; {bad[0]}")
        for line in bad:
            self.skipped.append(line)
            self.progress.say(f"skipped {line}")
        return [result for result in found if not isinstance(result, BadFile)]

    def _picture(self, sample: Sample) -> Picture:
        return Picture(sample, load_image(sample, self.size))

    def _spared(self, sample: Sample) -> Spared:
        return sample, self._picture(sample).signature.hash

    def renders(self, folder: Dataset) -> Split:
        # Linear pictures take four times the memory.
        drawn = shuffled(folder.samples, 0)[: self.most // 2 if folder.linear else self.most]
        pictures = self._read(replace(folder, samples=drawn), self._picture)
        count = min(HELD_OUT_RENDERS, len(pictures) // 4)
        held, rest = pictures[:count], pictures[count:]
        return Split(rest, [picture.sample for picture in _without(held, hashes_of(rest))])

    def _pictures(self, folder: Dataset, with_labels: set[str]) -> list[Picture]:
        """In name order. Labelled images get up to half of the places, as tests come from them."""
        drawn = shuffled(folder.samples, 0)
        labelled = [sample for sample in drawn if sample.name in with_labels][: self.most // 2]
        chosen = list(dict.fromkeys(labelled + drawn))[: self.most]
        chosen.sort(key=lambda sample: natural_order(sample.name))
        return self._read(replace(folder, samples=chosen), self._picture)

    def _domain(self, folder: Dataset, test: Dataset | None) -> tuple[list[Picture], list[Spared]]:
        """A domain's pictures, and what it holds out."""
        if own_tests := folder.own_tests:
            count = len(own_tests)
            self.progress.say(f"{folder.root}: sparing the {count} images in its test folders")
            rest = [sample for sample in folder.samples if not sample.is_test]
            folder, test = replace(folder, samples=rest), test or replace(folder, samples=own_tests)
        pictures = self._pictures(folder, labelled := folder.labelled())
        if test:
            return pictures, self._read(test, self._spared)
        names = [one.sample.name for one in pictures]
        keys = [self.together[one.sample] for one in pictures if self.together]
        groups = splits.scene_groups(
            names, hashes_of(pictures), (p.thumbnail for p in pictures), keys
        )
        aside = splits.hold_out(groups, np.isin(names, [*labelled]), at_any_share=bool(keys))
        return pictures, [(one.sample, one.signature.hash) for one in compress(pictures, aside)]

    def domains(self, real: Sequence[Dataset], test: Sequence[Dataset]) -> list[Split]:
        """No domain searches on a picture that any domain holds out, under whatever name."""
        read = [self._domain(folder, own) for folder, own in zip_longest(real, test)]
        spared = [pair for _, held in read for pair in held]
        result = []
        for folder, (pictures, held) in zip(real, read, strict=True):
            clear = _without(pictures, [code for _, code in spared])
            if not clear:
                raise GapkitError(f"{folder.root}: every image is a test image too")
            if (copies := len(pictures) - len(clear)) and test:
                self.progress.say(f"{folder.root}: left out {copies} images that are test images")
            result.append(Split(clear, [sample for sample, _ in held]))
        return result
