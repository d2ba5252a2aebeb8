"""The images that a search uses, and those that it holds out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, zip_longest

import numpy as np

from gapkit.datasets import duplicates, splits
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import ImageSignature
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.images import load_image
from gapkit.datasets.metadata import Key
from gapkit.datasets.sampling import shuffled
from gapkit.datasets.tiles import one_tile_each, sample_tiles
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.names import natural_order
from gapkit.runs.files import file_digest
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import Progress

# Images stay in memory, so a folder gives at most this many, and fewer at a large size.
MIN_IMAGES, MAX_IMAGES, MAX_PIXELS = 24, 400, 2**26
HELD_OUT_RENDERS, TILES = 32, 96

HeldOut = tuple[Sample, bytes]  # a held-out image, known only by its perceptual hash


@dataclass(frozen=True, eq=False)
class LoadedImage:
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
class SearchSplit:
    searched: list[LoadedImage]
    held_out: list[Sample]

    def unlabelled(self) -> list[Example]:
        """The searched images, without their labels."""
        samples = [image.sample for image in self.searched]
        return [Example.unlabelled(sample, upright_size(sample.path)) for sample in samples]

    def tiles(self, side: int) -> SearchSplit:
        """A sample of tiles from each side's images, so that no image has tiles on both."""
        examples = searched_tiles(self.unlabelled(), side)
        tiles = [LoadedImage(tile.sample, load_frame(tile, side).pixels) for tile in examples]
        return SearchSplit(tiles, one_tile_each(self.held_out, side, 0))


def searched_tiles(examples: Sequence[Example], side: int) -> list[Example]:
    return sample_tiles(examples, side, TILES, np.random.default_rng(0))


def hashes_of(images: Sequence[LoadedImage]) -> list[bytes]:
    return [image.signature.hash for image in images]


def _without(images: Sequence[LoadedImage], hashes: Sequence[bytes]) -> list[LoadedImage]:
    copies = dict(duplicates.near_duplicates(hashes_of(images), hashes))
    return [image for row, image in enumerate(images) if row not in copies]


class SplitReader:
    """Reads folders at the working size, and keeps a line for each file that it had to skip."""

    def __init__(self, size: int, progress: Progress, together: Mapping[Sample, Key]) -> None:
        """Samples with the same key in `together` stay on one side of a split."""
        self.size, self.progress, self.together = size, progress, together
        self.limit = max(MIN_IMAGES, min(MAX_IMAGES, MAX_PIXELS // size**2))
        self.skipped: list[str] = []

    def _read[Read](self, folder: Dataset, read: Callable[[Sample], Read]) -> list[Read]:
        results = parallel_map(catch_bad_file(read), folder.samples)
        found = list(self.progress.track("reading", results, len(folder.samples)))
        bad = [str(result) for result in found if isinstance(result, BadFile)]
        if len(bad) == len(found):
            raise GapkitError(f"{folder.root}: no image could be read; {bad[0]}")
        for line in bad:
            self.skipped.append(line)
            self.progress.say(f"skipped {line}")
        return [result for result in found if not isinstance(result, BadFile)]

    def _load(self, sample: Sample) -> LoadedImage:
        return LoadedImage(sample, load_image(sample, self.size))

    def _held_out(self, sample: Sample) -> HeldOut:
        return sample, self._load(sample).signature.hash

    def renders(self, folder: Dataset) -> SearchSplit:
        # Linear images take four times the memory.
        drawn = shuffled(folder.samples, 0)[: self.limit // 2 if folder.linear else self.limit]
        images = self._read(replace(folder, samples=drawn), self._load)
        count = min(HELD_OUT_RENDERS, len(images) // 4)
        held, rest = images[:count], images[count:]
        return SearchSplit(rest, [image.sample for image in _without(held, hashes_of(rest))])

    def _load_sample(self, folder: Dataset, with_labels: set[str]) -> list[LoadedImage]:
        """In name order. Labelled images get up to half of the places, as tests come from them."""
        drawn = shuffled(folder.samples, 0)
        labelled = [sample for sample in drawn if sample.name in with_labels][: self.limit // 2]
        chosen = list(dict.fromkeys(labelled + drawn))[: self.limit]
        chosen.sort(key=lambda sample: natural_order(sample.name))
        return self._read(replace(folder, samples=chosen), self._load)

    def _domain(
        self, folder: Dataset, test: Dataset | None
    ) -> tuple[list[LoadedImage], list[HeldOut]]:
        """A domain's images, and what it holds out."""
        if test_samples := folder.test_samples:
            count = len(test_samples)
            self.progress.say(f"{folder.root}: holding out the {count} images in its test folders")
            rest = [sample for sample in folder.samples if not sample.is_test]
            folder, test = (
                replace(folder, samples=rest),
                test or replace(folder, samples=test_samples),
            )
        images = self._load_sample(folder, labelled := folder.labelled())
        if test:
            return images, self._read(test, self._held_out)
        names = [image.sample.name for image in images]
        keys = [self.together[image.sample] for image in images if self.together]
        groups = splits.scene_groups(names, hashes_of(images), (p.thumbnail for p in images), keys)
        is_held_out = splits.hold_out(
            groups, np.isin(names, [*labelled]), at_least_one_group=bool(keys)
        )
        return images, [(p.sample, p.signature.hash) for p in compress(images, is_held_out)]

    def domains(self, real: Sequence[Dataset], test: Sequence[Dataset]) -> list[SearchSplit]:
        """No domain searches on an image that any domain holds out, under whatever name."""
        read = [self._domain(folder, given) for folder, given in zip_longest(real, test)]
        all_held_out = [pair for _, held in read for pair in held]
        result = []
        for folder, (images, held) in zip(real, read, strict=True):
            searched = _without(images, [image_hash for _, image_hash in all_held_out])
            if not searched:
                raise GapkitError(f"{folder.root}: every image is a test image too")
            if (copies := len(images) - len(searched)) and test:
                self.progress.say(f"{folder.root}: left out {copies} images that are test images")
            result.append(SearchSplit(searched, [sample for sample, _ in held]))
        return result
