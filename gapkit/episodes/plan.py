"""Turning conditions into training jobs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gapkit.augment.recipe import Recipe
from gapkit.datasets.duplicates import ImageSignature
from gapkit.datasets.examples import Example
from gapkit.datasets.training_data import Domain, TrainingData
from gapkit.episodes.conditions import PRETRAINED, WITH_PSEUDO_LABELS, WITH_RENDERS, Condition
from gapkit.episodes.folds import Fold, draw
from gapkit.episodes.summary import Episode
from gapkit.formats.images.discovery import Sample
from gapkit.models.evaluator import Evaluator
from gapkit.runs.files import fingerprint
from gapkit.training.course import Course
from gapkit.training.job import TrainingJob
from gapkit.training.settings import TrainingSettings

MAX_UNLABELLED = 64  # images that an episode gives pseudo-labels to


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
    jobs: dict[str, TrainingJob] = field(default_factory=dict)  # by a hash of their inputs
    _unlabelled_by_fold: dict[Fold, dict[Sample, ImageSignature]] = field(default_factory=dict)

    @cached_property
    def _identities(self) -> dict[str | None, str]:
        """Content hashes of the renders by format, and of the evaluators by label."""
        hashes: dict = {kind: self.data.identity(renders) for kind, renders in self.renders.items()}
        return hashes | {label: model.identity() for label, model in self.evaluators.items()}

    def _renders(self, condition: Condition, number: int) -> Sequence[Example]:
        if condition.arm not in WITH_RENDERS:
            return []
        renders = self.renders[str(condition.format)]
        # Redrawn in each episode. The seed's offset makes it independent of the shots.
        return draw(renders, condition.renders or len(renders), self.settings.seed + 2**62, number)

    def _unlabelled(
        self, domain: Domain, fold: Fold, drawn: list[Example], size: int
    ) -> dict[Sample, ImageSignature]:
        """Return the images to pseudo-label. Labelled ones count too, unless they were drawn."""
        if fold not in self._unlabelled_by_fold:
            held_out = fold.all_tests + domain.validation
            usable = self.data.unlabelled(fold.searchable.samples, held_out, size, MAX_UNLABELLED)
            self._unlabelled_by_fold[fold] = usable
        shots = {example.sample for example in drawn}
        candidates = self._unlabelled_by_fold[fold].items()
        return {sample: signature for sample, signature in candidates if sample not in shots}

    def first(self, count: int) -> Plan:
        """The same plan with only its first episodes."""
        episodes = [episode for episode in self.episodes if episode.number < count]
        return replace(self, episodes=episodes, jobs={e.key: self.jobs[e.key] for e in episodes})

    def add(self, condition: Condition, domain: Domain, fold: Fold, number: int) -> None:
        seed = int(np.random.default_rng([self.settings.seed, number, 1]).integers(2**31))
        evaluator, mixing = self.evaluators[condition.evaluator], condition.mixing or "balanced"
        drawn = draw(fold.pool, condition.shots, self.settings.seed, number)
        if self.select and 0 < len(drawn) < len(fold.pool):
            drawn = self.select(fold, len(drawn))
        settings = self.settings.for_evaluator(evaluator, len(drawn))
        settings = replace(settings, mixing=mixing, seed=seed)
        if condition.arm == PRETRAINED:
            settings = replace(settings, steps=0, seed=0)
        if recipe := self.recipe_for(condition, domain, fold):
            recipe = recipe.without_labels().for_classes(self.data.labelled)
        unlabelled = {}
        if condition.arm in WITH_PSEUDO_LABELS:
            unlabelled = self._unlabelled(domain, fold, drawn, settings.size)
        key = fingerprint(
            [self._identities.get(name) for name in (condition.evaluator, condition.format)],
            list(map(self.data.identity, [drawn, domain.validation, *fold.tests.values()])),
            [
                *fold.tests,
                *(signature.digest for signature in unlabelled.values()),
                *self.data.classes,
                condition.renders,
            ],
            [settings, recipe and recipe.settings()],
        )
        renders = self._renders(condition, number)
        course = Course(
            self.data.classes,
            renders,
            drawn,
            recipe,
            device=self.device,
            unlabelled=[*unlabelled],
            **settings.to_dict(),
        )
        self.jobs[key] = TrainingJob(
            evaluator, course, fold.tests, domain.validation, previewed=not number
        )
        self.episodes.append(Episode(condition, number, fold, drawn, key))
