"""One training run, from its settings to its test scores. It runs in a child process."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gapkit.annotations.categories import Category
from gapkit.annotations.frame import Labels
from gapkit.datasets.examples import Example
from gapkit.errors import GapkitError
from gapkit.models.evaluator import Evaluator, State
from gapkit.runs.progress import Progress
from gapkit.scoring.analysis import Analysis
from gapkit.scoring.results import Scored
from gapkit.tasks.metrics import Score
from gapkit.training.course import Course

CHECKPOINTS = 5  # scored on the validation set, if there is one


@dataclass(frozen=True)
class TrainingResult:
    scores: dict[str, Score]  # for each test set
    facts: dict[str, Any]  # the device, the times, and the checkpoint that was chosen
    state: State | None = None
    preview: bytes = b""  # a JPEG of its prediction for one test image
    analyses: dict[str, Scored] = field(default_factory=dict)  # for each test set


@dataclass(frozen=True)
class TrainingJob:
    evaluator: Evaluator
    course: Course
    tests: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    validation: Sequence[Example] = ()
    # With several domains, each camera's scene is fitted to the labels of its own domain.
    labels_by_camera: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    threads: int | None = None
    keep_model: bool = False
    previewed: bool = False
    analysed: bool = False

    def prepared(self, course: Course) -> Course:
        """Refit the recipe's label-dependent stages to this job's images, and pseudo-label."""
        from gapkit.augment.fitting import fit_scene
        from gapkit.training.pseudo_labels import pseudo_label

        def labels(camera: str) -> Sequence[Example]:
            return course.sampler(self.labels_by_camera.get(camera, course.real)).shard().renders

        if course.recipe:
            cameras = {
                name: fit_scene(camera, course.compositor(), labels(name))
                for name, camera in course.recipe.cameras.items()
            }
            course = replace(course, recipe=replace(course.recipe, cameras=cameras))
        if self.evaluator.built_in or not course.unlabelled:
            return course
        # Another evaluator has its own loop, so its teacher is a whole training run.
        saved = course.saved_state and course.saved_state.with_stem("teacher")
        *_, teacher = self.evaluator.fit(replace(course, checkpoints=1, saved_state=saved))
        course.pseudo_label_facts["images"] = len(course.unlabelled)
        return replace(course, pseudo_labelled=pseudo_label(teacher, course.unlabelled, course))

    @property
    def total_steps(self) -> int:
        """The steps of the training, and of a teacher that is trained apart."""
        has_own_teacher = bool(self.course.unlabelled) and not self.evaluator.built_in
        return self.course.steps * (1 + has_own_teacher)

    def run(self, progress: Progress) -> TrainingResult:
        from gapkit.models.inference import Inference
        from gapkit.runs.devices import prepare_to_train
        from gapkit.training.previews import preview

        device, started = prepare_to_train(self.course.device, self.threads), time.perf_counter()
        spare_cores = self.course.loaders
        course = replace(
            self.course,
            device=str(device),
            checkpoints=CHECKPOINTS if self.validation else 1,
            # On a CPU one loader is enough, and helps only if cores are idle.
            loaders=int(spare_cores > 3) if device.type == "cpu" else spare_cores,
            progress=progress,
            pseudo_label_facts={},
        )
        course = self.prepared(course)

        def predictor(model: Any) -> Callable[[Example], Labels]:
            finished = self.evaluator.for_inference(model)
            return Inference(finished, course.size, course.tile).on_example

        def score_on(predict: Callable[[Example], Labels], examples: Sequence[Example]) -> Score:
            pairs = ((e.task.at_size(e.truth, e.size), predict(e)) for e in examples)
            tracked = progress.track("scoring", pairs, len(examples))
            return examples[0].task.score(tracked, len(course.classes))

        def result_of(model: Any, checkpoint: int) -> TrainingResult:
            predict, scores, analyses = predictor(model), {}, {}
            for name, test in self.tests.items():
                if self.analysed:
                    classes = [Category(name) for name in course.classes]
                    scores[name], analyses[name] = Analysis(predict, classes, test).run(progress)
                else:
                    scores[name] = score_on(predict, test)
            state = self.evaluator.state(model) if self.keep_model else None
            previewed = [test[len(test) // 2] for test in self.tests.values() if self.previewed]
            jpeg = preview(model, previewed[0], course) if previewed else b""
            facts = {"device": device.type, "steps": course.steps, "checkpoint": checkpoint}
            if callable(weights := getattr(model, "parameters", None)):
                facts["parameters"] = sum(math.prod(weight.shape) for weight in weights())
            return TrainingResult(scores, facts, state, jpeg, analyses)

        result, best, last = None, -np.inf, None
        for number, model in enumerate(self.evaluator.fit(course), 1):
            last = model, number
            if self.validation:
                value = np.nan_to_num(score_on(predictor(model), self.validation).headline)
                if value >= best:
                    result, best = result_of(model, number), value
        if last is None:
            raise GapkitError(f"{type(self.evaluator).__name__}.fit() yielded no model")
        result = result or result_of(*last)
        waiting = course.clock.waiting / max(course.clock.training, 1e-9)
        result.facts.update(seconds=time.perf_counter() - started, waiting_share=waiting)
        if course.pseudo_label_facts:
            result.facts["pseudo_labels"] = course.pseudo_label_facts
        return result
