"""Turning conditions into trainings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gapkit.augment.recipe import Recipe
from gapkit.data.labels.examples import Example
from gapkit.episodes.conditions import PRETRAINED, WITH_RENDERS, Condition
from gapkit.episodes.folds import Fold, draw
from gapkit.episodes.summary import Episode
from gapkit.models.course import Course
from gapkit.models.evaluator import Evaluator
from gapkit.models.lesson import Lesson
from gapkit.models.material import Domain, Material
from gapkit.runs.files import fingerprint


@dataclass
class Plan:
    material: Material
    renders: Mapping[str, list[Example]]  # by format
    evaluators: Mapping[str, Evaluator]
    schedules: Mapping[str, dict[str, Any]]  # for each evaluator: size, steps, batch size and rate
    recipe_for: Callable[[Condition, Domain, Fold], Recipe | None]
    seed: int
    device: str
    episodes: list[Episode] = field(default_factory=list)
    lessons: dict[str, Lesson] = field(default_factory=dict)  # by all that decides their result

    @cached_property
    def _identities(self) -> dict[str, str]:
        evaluators = {label: evaluator.identity() for label, evaluator in self.evaluators.items()}
        return evaluators | {
            kind: self.material.identity(own) for kind, own in self.renders.items()
        }

    def _renders(self, condition: Condition, number: int) -> Sequence[Example]:
        if condition.arm not in WITH_RENDERS:
            return []
        every = self.renders[str(condition.format)]
        # Drawn anew in each episode, and apart from the shots.
        return draw(every, condition.renders or 0, self.seed + 2**62, number)

    def add(self, condition: Condition, domain: Domain, fold: Fold, number: int) -> None:
        untouched, schedule = condition.arm == PRETRAINED, self.schedules[condition.evaluator]
        if untouched:
            schedule = schedule | {"steps": 0}
        drawn = draw(fold.pool, condition.shots, self.seed, number)
        seed = (
            0 if untouched else int(np.random.default_rng([self.seed, number, 1]).integers(2**31))
        )
        course = Course(
            self.material.classes,
            self._renders(condition, number),
            drawn,
            self.recipe_for(condition, domain, fold),
            **schedule,
            mixing=condition.mixing or "balanced",
            seed=seed,
            device=self.device,
        )
        images = [drawn, domain.validation, *fold.tests.values()]
        key = fingerprint(
            [self._identities.get(str(name)) for name in (condition.evaluator, condition.format)],
            [*map(self.material.identity, images), *fold.tests, condition.renders],
            repr(replace(course, renders=[], real=[], device="", progress=None)),  # type: ignore[arg-type]
        )
        self.lessons[key] = Lesson(
            self.evaluators[condition.evaluator], course, fold.tests, domain.validation
        )
        self.episodes.append(Episode(condition, number, fold, drawn, key))
