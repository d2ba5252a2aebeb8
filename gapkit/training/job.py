"""One training, from its settings to its scores. It runs in a child process."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gapkit.datasets.examples import Example
from gapkit.errors import GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.models.evaluator import Evaluator, State
from gapkit.models.tiles import Tiled
from gapkit.runs.progress import Progress
from gapkit.tasks.metrics import Score
from gapkit.training.course import Course

CHECKPOINTS = 5  # from which a validation split chooses


@dataclass(frozen=True)
class TrainingResult:
    scores: dict[str, Score]  # for each test set
    facts: dict[str, Any]  # the device, the times, and the checkpoint that was chosen
    state: State | None = None
    preview: bytes = b""  # a JPEG of its prediction for one test image


@dataclass(frozen=True)
class TrainingJob:
    evaluator: Evaluator
    course: Course
    tests: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    validation: Sequence[Example] = ()
    unlabelled: Sequence[Sample] = ()  # to give pseudo-labels to
    # For a camera of one domain among several, the labels that its scene is fitted to.
    labels_by_camera: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    threads: int | None = None
    keep_model: bool = False
    previewed: bool = False

    def prepared(self, course: Course) -> Course:
        """With all that is fitted to labels fitted to this training's own."""
        from gapkit.augment.fitting import fit_scene
        from gapkit.training.pseudo_labels import pseudo_label

        def labels(camera: str) -> Sequence[Example]:
            return course.stock(self.labels_by_camera.get(camera, course.real)).after().renders

        if course.recipe:
            cameras = {
                name: fit_scene(camera, course.compositor(), labels(name))
                for name, camera in course.recipe.cameras.items()
            }
            course = replace(course, recipe=replace(course.recipe, cameras=cameras))
        if not self.unlabelled:
            return course
        saved = course.saved_state and course.saved_state.with_stem("teacher")
        *_, teacher = self.evaluator.fit(replace(course, checkpoints=1, saved_state=saved))
        return replace(
            course, pseudo_labelled=pseudo_label(teacher, self.unlabelled, course.size, course.tile)
        )

    def run(self, progress: Progress) -> TrainingResult:
        from gapkit.models.inference import score
        from gapkit.runs.devices import prepare_to_train
        from gapkit.training.previews import preview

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
        course = self.prepared(course)

        def scored(model: Any, examples: Sequence[Example]) -> Score:
            whole = Tiled(model, course.size) if course.tile else model
            return score(
                whole, examples, course.size * (not course.tile), len(course.classes), progress
            )

        def conclude(model: Any, checkpoint: int) -> TrainingResult:
            scores = {name: scored(model, test) for name, test in self.tests.items()}
            state = self.evaluator.state(model) if self.keep_model else None
            shown = [test[len(test) // 2] for test in self.tests.values() if self.previewed]
            picture = preview(model, shown[0], course) if shown else b""
            return TrainingResult(
                scores, {"device": device.type, "checkpoint": checkpoint}, state, picture
            )

        outcome, best, last = None, -np.inf, None
        for number, model in enumerate(self.evaluator.fit(course), 1):
            last = model, number
            if self.validation:
                value = np.nan_to_num(scored(model, self.validation).headline)
                if value >= best:
                    outcome, best = conclude(model, number), value
        if last is None:
            raise GapkitError(f"{type(self.evaluator).__name__}.fit() yielded no model")
        outcome = outcome or conclude(*last)
        waiting = course.clock.waiting / max(course.clock.training, 1e-9)
        outcome.facts.update(seconds=time.perf_counter() - started, waiting_share=waiting)
        return outcome
