"""One training, from its settings to its scores. It runs in a child process."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gapkit.data.labels.examples import Example
from gapkit.errors import GapkitError, check_between, unknown
from gapkit.models.course import MIXINGS, Course
from gapkit.models.evaluator import Evaluator, State
from gapkit.models.metrics import Score
from gapkit.runs.progress import Progress

CHECKPOINTS = 5  # from which a validation split chooses


def check_settings(steps: int | None, batch_size: int | None, learning_rate: float | None) -> None:
    if steps is not None:
        check_between("steps", steps, 1, 10**8)
    if batch_size is not None:
        check_between("batch size", batch_size, 2, 4096)
    if learning_rate is not None:
        check_between("learning rate", learning_rate, 1e-8, 10)


def mixing_named(name: str) -> str:
    plain = (
        name.lower().replace("_", "-").replace("finetune", "fine-tune").replace("tuning", "tune")
    )
    if plain not in MIXINGS:
        raise unknown("mixing", name, MIXINGS)
    return plain


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Score]  # for each test set
    facts: dict[str, Any]  # the device, the times, and the checkpoint that was chosen
    state: State | None = None


@dataclass(frozen=True)
class Lesson:
    evaluator: Evaluator
    course: Course
    tests: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    validation: Sequence[Example] = ()
    threads: int | None = None
    keep_model: bool = False

    def run(self, progress: Progress) -> Outcome:
        from gapkit.models.scoring import score
        from gapkit.runs.devices import prepare_to_train

        device, started = prepare_to_train(self.course.device, self.threads), time.perf_counter()
        spare = self.course.loaders
        course = replace(
            self.course,
            device=str(device),
            checkpoints=CHECKPOINTS if self.validation else 1,
            # On a CPU one thread keeps ahead, and pays only where there are cores to spare.
            loaders=int(spare > 3) if device.type == "cpu" else spare,
            progress=progress,
        )
        measures = course.size, len(course.classes)

        def conclude(model: Any, checkpoint: int) -> Outcome:
            scores = {name: score(model, test, *measures) for name, test in self.tests.items()}
            state = self.evaluator.state(model) if self.keep_model else None
            return Outcome(scores, {"device": device.type, "checkpoint": checkpoint}, state)

        outcome, best, last = None, -np.inf, None
        for number, model in enumerate(self.evaluator.fit(course), 1):
            last = model, number
            if self.validation:
                value = np.nan_to_num(score(model, self.validation, *measures).headline)
                if value >= best:
                    outcome, best = conclude(model, number), value
        if last is None:
            raise GapkitError(f"{type(self.evaluator).__name__}.fit() yielded no model")
        outcome = outcome or conclude(*last)
        waiting = course.clock.waiting / max(course.clock.training, 1e-9)
        outcome.facts.update(seconds=time.perf_counter() - started, waiting_share=waiting)
        return outcome
