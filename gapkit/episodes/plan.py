"""Turning conditions into trainings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gapkit.augment.recipe import Recipe
from gapkit.datasets.duplicates import ImageSignature
from gapkit.datasets.examples import Example
from gapkit.datasets.training_data import Domain, TrainingData
from gapkit.episodes.conditions import PRETRAINED, PSEUDO_LABELS, WITH_RENDERS, Condition
from gapkit.episodes.folds import Fold, draw
from gapkit.episodes.summary import Episode
from gapkit.formats.images.discovery import Sample
from gapkit.models.evaluator import Evaluator
from gapkit.runs.files import fingerprint
from gapkit.training.course import Course
from gapkit.training.job import TrainingJob
from gapkit.training.settings import TrainingSettings

MOST_UNLABELLED = 64  # that an episode gives pseudo-labels to


@dataclass
class Plan:
    data: TrainingData
    renders: Mapping[str, list[Example]]  # by format
    evaluators: Mapping[str, Evaluator]
    settings: TrainingSettings
    recipe_for: Callable[[Condition, Domain, Fold], Recipe | None]
    device: str
    select: Callable[[Fold, int], list[Example]] | None = None  # in place of random draws
    episodes: list[Episode] = field(default_factory=list)
    jobs: dict[str, TrainingJob] = field(default_factory=dict)  # by all that decides their result
    _searchable: dict[Fold, dict[Sample, ImageSignature]] = field(default_factory=dict)

    @cached_property
    def _identities(self) -> dict[str | None, str]:
        found: dict = {kind: self.data.identity(own) for kind, own in self.renders.items()}
        return found | {label: one.identity() for label, one in self.evaluators.items()}

    def _renders(self, condition: Condition, number: int) -> Sequence[Example]:
        if condition.arm not in WITH_RENDERS:
            return []
        every = self.renders[str(condition.format)]
        # Drawn anew in each episode, and apart from the shots.
        return draw(every, condition.renders or len(every), self.settings.seed + 2**62, number)

    def _unlabelled(
        self, domain: Domain, fold: Fold, drawn: list[Example], size: int
    ) -> dict[Sample, ImageSignature]:
        """An image whose labels the episode did not draw is as good as unlabelled."""
        if fold not in self._searchable:
            spared = fold.every_test + domain.validation
            samples = fold.searchable.samples
            self._searchable[fold] = self.data.unlabelled(samples, spared, size, MOST_UNLABELLED)
        shots = {example.sample for example in drawn}
        return {
            sample: one for sample, one in self._searchable[fold].items() if sample not in shots
        }

    def add(self, condition: Condition, domain: Domain, fold: Fold, number: int) -> None:
        seed = int(np.random.default_rng([self.settings.seed, number, 1]).integers(2**31))
        evaluator, mixing = self.evaluators[condition.evaluator], condition.mixing or "balanced"
        settings = replace(self.settings.for_evaluator(evaluator), mixing=mixing, seed=seed)
        if condition.arm == PRETRAINED:
            settings = replace(settings, steps=0, seed=0)
        drawn = draw(fold.pool, condition.shots, self.settings.seed, number)
        if self.select and 0 < len(drawn) < len(fold.pool):
            drawn = self.select(fold, len(drawn))
        recipe = (
            found := self.recipe_for(condition, domain, fold)
        ) and found.without_labels().for_classes(self.data.labelled)
        guessing = condition.arm == PSEUDO_LABELS
        unlabelled = self._unlabelled(domain, fold, drawn, settings.size) if guessing else {}
        key = fingerprint(
            [self._identities.get(name) for name in (condition.evaluator, condition.format)],
            list(map(self.data.identity, [drawn, domain.validation, *fold.tests.values()])),
            [
                *fold.tests,
                *(one.digest for one in unlabelled.values()),
                *self.data.classes,
                condition.renders,
            ],
            [settings, recipe and recipe.settings()],
        )
        renders = self._renders(condition, number)
        course = Course(
            self.data.classes, renders, drawn, recipe, device=self.device, **settings.to_dict()
        )
        self.jobs[key] = TrainingJob(
            evaluator, course, fold.tests, domain.validation, [*unlabelled], previewed=not number
        )
        self.episodes.append(Episode(condition, number, fold, drawn, key))
