"""Splitting each domain's labelled images into a pool to draw shots from, and test sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from gapkit.datasets import leaks, splits
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import file_thumbnail
from gapkit.datasets.examples import Example
from gapkit.datasets.holdout import SplitReader
from gapkit.datasets.metadata import Key
from gapkit.datasets.provenance import Provenance
from gapkit.datasets.training_data import Domain, TrainingData
from gapkit.episodes.regimes import SEEN
from gapkit.errors import GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.formats.names import natural_order
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress

DEFAULT_FOLDS = 5
MIN_TO_HOLD_OUT = 25  # with fewer labelled images, a fifth of them is too small a test
MIN_TEST_IMAGES = 2
NO_REGIME = ""  # the name of a domain's one test set, where there are no regimes

PoolAndTest = tuple[list[Example], list[Example]]


@dataclass(frozen=True, eq=False)
class Fold:
    pool: list[Example]
    tests: dict[str, list[Example]]
    searchable: Dataset  # what a search for this fold may see, unlabelled images included
    number: int = 0

    @property
    def all_tests(self) -> list[Example]:
        return [example for test in self.tests.values() for example in test]


@dataclass(frozen=True)
class Splitter:
    data: TrainingData
    size: int
    provenance: Provenance
    together: Mapping[Sample, Key]
    regimes: Mapping[Sample, str]
    count: int | None  # of folds, if the user chose
    progress: Progress

    def _recorded_hold_out(self, examples: list[Example]) -> list[bool | None]:
        """Return whether the search held out each image, or None where it never read it."""
        held_out = dict.fromkeys(self.provenance.held_out, True)
        held_out |= {signature.digest: False for signature in self.provenance.searched}
        return [held_out.get(signature.digest) for signature in self.data.signatures_of(examples)]

    def _computed_hold_out(self, folder: Dataset, examples: list[Example]) -> list[bool | None]:
        """Return whether a new search would hold out each image, or None if it would skip it."""
        [split] = SplitReader(self.size, self.progress, self.together).domains([folder], [])
        held_out = {image.sample: False for image in split.searched}
        held_out |= dict.fromkeys(split.held_out, True)
        return [held_out.get(example.sample) for example in examples]

    def _hold_out_split(self, examples: list[Example], held_out: list[bool | None]) -> PoolAndTest:
        """Split by the flags. None follows its neighbours in name order, if they agree."""
        before, after = list(held_out), list(held_out)
        for index in range(1, len(held_out)):
            before[index] = before[index - 1] if before[index] is None else before[index]
            after[-index - 1] = after[-index] if after[-index - 1] is None else after[-index - 1]
        if self.together:
            test_keys = {self.together[example.sample] for example in compress(examples, held_out)}
            before = after = [self.together[example.sample] in test_keys for example in examples]
        rows = list(zip(examples, before, after, strict=True))
        pool = [example for example, *flags in rows if not any(flags)]
        test = [example for example, *flags in rows if all(flags)]
        return pool, test

    def _cross_validation(self, domain: str, examples: list[Example]) -> list[PoolAndTest]:
        """Make folds of about equal size, with all images of a scene in the same fold."""
        hashes = [signature.hash for signature in self.data.signatures_of(examples)]
        paths = (example.sample.path for example in examples)
        read = parallel_map(partial(file_thumbnail, size=self.size), paths)
        thumbnails = self.progress.track("splitting", read, len(examples))
        keys = [self.together[example.sample] for example in examples if self.together]
        names = [example.sample.name for example in examples]
        groups = splits.scene_groups(names, hashes, thumbnails, keys)
        if (count := min(self.count or DEFAULT_FOLDS, len(set(groups)))) < 2:
            raise GapkitError(f"{domain}: too few labelled images to split; give --test")
        group_sizes, fold_sizes = np.bincount(groups), np.zeros(count, int)
        fold_of = np.zeros_like(group_sizes)
        for group in np.argsort(-group_sizes, kind="stable"):
            fold_of[group] = fold_sizes.argmin()
            fold_sizes[fold_of[group]] += group_sizes[group]
        image_folds = fold_of[groups]
        self.progress.say(
            f"{domain}: cross-validating its {len(examples)} labelled images in {count} folds"
        )
        masks = ((image_folds != number, image_folds == number) for number in range(count))
        return [([*compress(examples, pool)], [*compress(examples, test)]) for pool, test in masks]

    def _splits(self, domain: Domain, folder: Dataset, seen: list[Example]) -> list[PoolAndTest]:
        if not self.count:
            pool, test = self._hold_out_split(seen, recorded := self._recorded_hold_out(seen))
            # A recipe copied out of its run folder records only the images that were searched.
            was_split = False in recorded and None in recorded
            if len(test) < MIN_TEST_IMAGES and (was_split or len(seen) >= MIN_TO_HOLD_OUT):
                pool, test = self._hold_out_split(seen, self._computed_hold_out(folder, seen))
            if pool and len(test) >= MIN_TEST_IMAGES:
                self.progress.say(
                    f"{domain.argument}: testing on {len(test)} of its {len(seen)} labelled images"
                )
                return [(pool, test)]
        return self._cross_validation(domain.argument, seen)

    def _fold(self, folder: Dataset, pool: list[Example], tests: dict[str, list[Example]]) -> Fold:
        """Drop copies of test images from the pool. In gapkit's own split they are no error."""
        tested = [example for test in tests.values() for example in test]
        copies = leaks.test_copies(self.data.signatures_of(tested), self.data.signatures_of(pool))
        excluded = {copy.path for _, copy in copies} | {example.sample.path for example in tested}
        keys = {self.together[example.sample] for example in tested if self.together}
        excluded |= {sample.path for sample in folder.samples if self.together.get(sample) in keys}
        samples = [sample for sample in folder.samples if sample.path not in excluded]
        pool = [example for example in pool if example.sample.path not in excluded]
        return Fold(pool, tests, replace(folder, samples=samples))

    def folds(self, domain: Domain) -> list[Fold]:
        ordered = sorted(domain.pool, key=lambda example: natural_order(example.sample.name))
        if domain.test:
            if self.regimes or self.together or self.count:
                options = "--unseen, --keep-together and --folds make their own split"
                raise GapkitError(f"{domain.argument} has a test folder, but {options}")
            return [Fold(ordered, {NO_REGIME: domain.test}, domain.folder)]
        if not ordered:
            raise GapkitError(
                f"{domain.argument}: no labels found to test on; label some images, or give --test"
            )
        by_regime: dict[str, list[Example]] = {}
        for example in ordered:
            by_regime.setdefault(self.regimes.get(example.sample, NO_REGIME), []).append(example)
        name = SEEN if self.regimes else NO_REGIME
        if name not in by_regime:
            raise GapkitError(f"{domain.argument}: every labelled image is unseen")
        seen = [
            sample
            for sample in domain.folder.samples
            if self.regimes.get(sample, NO_REGIME) == name
        ]
        folder, unseen = replace(domain.folder, samples=seen), dict(sorted(by_regime.items()))
        parts = self._splits(domain, folder, by_regime[name])
        folds = (self._fold(folder, pool, unseen | {name: test}) for pool, test in parts)
        return [replace(fold, number=number) for number, fold in enumerate(folds)]


def draw(pool: Sequence[Example], shots: int | str, seed: int, episode: int) -> list[Example]:
    """Draw an episode's shots. Every arm gets the same, and a larger k includes a smaller one."""
    order = np.random.default_rng([seed, episode]).permutation(len(pool))
    return [
        pool[int(index)] for index in sorted(order if isinstance(shots, str) else order[:shots])
    ]
