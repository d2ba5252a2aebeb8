"""Which labelled images an episode may draw from, and which it is scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from gapkit.datasets import leaks, splits
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import file_thumbnail
from gapkit.datasets.examples import Example
from gapkit.datasets.holdout import Reader
from gapkit.datasets.metadata import Key
from gapkit.datasets.provenance import Provenance
from gapkit.datasets.training_data import Domain, TrainingData
from gapkit.episodes.regimes import SEEN
from gapkit.errors import GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.formats.names import natural_order
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress

FOLDS = 5
FEWEST_TO_HOLD_OUT = 25  # with fewer labelled images, a fifth of them is too small a test
FEWEST_TEST_IMAGES = 2
WHOLE = ""  # the name of a domain's one test set, where there are no regimes

Parts = tuple[list[Example], list[Example]]  # to draw from, and to test on


@dataclass(frozen=True, eq=False)
class Fold:
    pool: list[Example]
    tests: dict[str, list[Example]]
    searchable: Dataset  # what a search for this fold may see, unlabelled images included
    number: int = 0

    @property
    def every_test(self) -> list[Example]:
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

    def _recorded(self, examples: list[Example]) -> list[bool | None]:
        """Whether the search held each image out; None where it never read it."""
        sides = dict.fromkeys(self.provenance.held_out, True)
        sides |= {signature.digest: False for signature in self.provenance.searched}
        return [sides.get(one.digest) for one in self.data.signatures_of(examples)]

    def _computed(self, folder: Dataset, examples: list[Example]) -> list[bool | None]:
        """The same, as a search would decide it."""
        [split] = Reader(self.size, self.progress, self.together).domains([folder], [])
        sides = {one.sample: False for one in split.searched} | dict.fromkeys(split.held_out, True)
        return [sides.get(example.sample) for example in examples]

    def _held_out(self, examples: list[Example], sides: list[bool | None]) -> Parts:
        """An unread image follows its neighbours in name order, and goes if they disagree."""
        before, after = list(sides), list(sides)
        for index in range(1, len(sides)):
            before[index] = before[index - 1] if before[index] is None else before[index]
            after[-index - 1] = after[-index] if after[-index - 1] is None else after[-index - 1]
        if self.together:
            held = {self.together[example.sample] for example in compress(examples, sides)}
            before = after = [self.together[example.sample] in held for example in examples]
        both = list(zip(examples, before, after, strict=True))
        return [e for e, a, b in both if not a and not b], [e for e, a, b in both if a and b]

    def _crossed(self, typed: str, examples: list[Example]) -> list[Parts]:
        hashes = [signature.hash for signature in self.data.signatures_of(examples)]
        paths = (example.sample.path for example in examples)
        read = parallel_map(partial(file_thumbnail, size=self.size), paths)
        thumbnails = self.progress.track("splitting", read, len(examples))
        keys = [self.together[example.sample] for example in examples if self.together]
        names = [example.sample.name for example in examples]
        groups = splits.scene_groups(names, hashes, thumbnails, keys)
        if (count := min(self.count or FOLDS, len(set(groups)))) < 2:
            raise GapkitError(
                f"{typed}: too few labelled images to train on some and test on others; give --test"
            )
        members, sizes = np.bincount(groups), np.zeros(count, int)
        fold_of = np.zeros_like(members)
        for group in np.argsort(-members, kind="stable"):
            fold_of[group] = sizes.argmin()
            sizes[fold_of[group]] += members[group]
        places = fold_of[groups]
        self.progress.say(
            f"{typed}: cross-validating its {len(examples)} labelled images in {count} folds"
        )
        sides = ((places != number, places == number) for number in range(count))
        return [([*compress(examples, pool)], [*compress(examples, test)]) for pool, test in sides]

    def _parts(self, domain: Domain, folder: Dataset, seen: list[Example]) -> list[Parts]:
        if not self.count:
            pool, test = self._held_out(seen, recorded := self._recorded(seen))
            # Away from its run folder, a recipe tells only which images were searched.
            was_split = False in recorded and None in recorded
            if len(test) < FEWEST_TEST_IMAGES and (was_split or len(seen) >= FEWEST_TO_HOLD_OUT):
                pool, test = self._held_out(seen, self._computed(folder, seen))
            if pool and len(test) >= FEWEST_TEST_IMAGES:
                self.progress.say(
                    f"{domain.typed}: testing on {len(test)} of its {len(seen)} labelled images"
                )
                return [(pool, test)]
        return self._crossed(domain.typed, seen)

    def _fold(self, folder: Dataset, pool: list[Example], tests: dict[str, list[Example]]) -> Fold:
        """Where gapkit makes the split, a copy of a test image just stays out of training."""
        every = [example for test in tests.values() for example in test]
        found = leaks.test_copies(self.data.signatures_of(every), self.data.signatures_of(pool))
        gone = {copy.path for _, copy in found} | {example.sample.path for example in every}
        keys = {self.together[example.sample] for example in every if self.together}
        gone |= {one.path for one in folder.samples if self.together.get(one) in keys}
        searchable = replace(
            folder, samples=[one for one in folder.samples if one.path not in gone]
        )
        return Fold([one for one in pool if one.sample.path not in gone], tests, searchable)

    def folds(self, domain: Domain) -> list[Fold]:
        ordered = sorted(domain.pool, key=lambda example: natural_order(example.sample.name))
        if domain.test:
            if self.regimes or self.together or self.count:
                options = "--unseen, --keep-together and --folds make their own split"
                raise GapkitError(f"{domain.typed} has a test folder, but {options}")
            return [Fold(ordered, {WHOLE: domain.test}, domain.folder)]
        if not ordered:
            raise GapkitError(
                f"{domain.typed}: no labels found to test on; label some images, or give --test"
            )
        sets: dict[str, list[Example]] = {}
        for example in ordered:
            sets.setdefault(self.regimes.get(example.sample, WHOLE), []).append(example)
        name = SEEN if self.regimes else WHOLE
        if name not in sets:
            raise GapkitError(f"{domain.typed}: every labelled image is unseen")
        seen = [one for one in domain.folder.samples if self.regimes.get(one, WHOLE) == name]
        folder, unseen = replace(domain.folder, samples=seen), dict(sorted(sets.items()))
        parts = self._parts(domain, folder, sets[name])
        folds = (self._fold(folder, pool, unseen | {name: test}) for pool, test in parts)
        return [replace(fold, number=number) for number, fold in enumerate(folds)]


def draw(pool: Sequence[Example], shots: int | str, seed: int, episode: int) -> list[Example]:
    """The same for every arm, and each k holds the images of every smaller one."""
    order = np.random.default_rng([seed, episode]).permutation(len(pool))
    return [pool[index] for index in sorted(order if isinstance(shots, str) else order[:shots])]
