"""Teacher-student training: the averaged weights label the unlabelled images for the student.

They do so once, as boxes shrink from round to round if their sizes are learnt.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.datasets.examples import Example
from gapkit.datasets.sampling import spaced
from gapkit.formats.images.discovery import Sample
from gapkit.models.networks.network import Network
from gapkit.training.course import Course
from gapkit.training.patch_probe import PatchProbe
from gapkit.training.pseudo_labels import LabelStatistics, pseudo_label

BURN_IN, WITH_RENDERS = 0.6, 0.86  # fractions of the steps
SCALES = (0.7, 1, 1.4)  # without real labels, the teacher may have learnt objects of another size
CHECKED_IMAGES = 24  # for drift

Completion = Callable[[Network], Network]  # from the network in training to the model that predicts


@dataclass(frozen=True)
class _Labeller:
    network: Network
    scales: Sequence[float]
    probe: PatchProbe | None

    def predict(self, picture: np.ndarray) -> Labels:
        predicted: Any = self.network.predict_as_teacher(picture, self.scales)
        return self.probe.reranked(picture, predicted) if self.probe else predicted


def _has_every_class(course: Course) -> bool:
    amounts = np.zeros(len(course.classes))
    for example in course.real_examples():
        labels = course.real_frame(example).labels
        amounts += example.task.amounts(labels, len(amounts))["pixels"]
    return bool(amounts.all())


class Teacher:
    """The model at the end of the burn-in, and its pseudo-labels."""

    def __init__(
        self, course: Course, complete: Completion, probe: PatchProbe | None = None
    ) -> None:
        self.course, self.images = course, course.images_to_label()
        self.complete, self.probe = complete, probe
        # Without a teacher, the burn-in is the whole training.
        self.burn_in = (course.has_teacher and int(BURN_IN * course.steps)) or course.steps
        self.renders_end = max(int(WITH_RENDERS * course.steps), self.burn_in)
        self.model: Network | None = None
        self.labels: Sequence[Example] = ()

    def _labels_by(
        self, model: Network, images: Sequence[Sample], probe: PatchProbe | None = None
    ) -> list[Example]:
        labeller = _Labeller(self.complete(model), (1,) if self.course.real else SCALES, probe)
        return pseudo_label(labeller, images, self.course)

    def label_with(self, model: Network) -> None:
        self.model = deepcopy(model)
        labels = self._labels_by(model, self.images, self.probe)
        # Labels without any object would only teach the student to find nothing.
        self.labels = labels if any(LabelStatistics.of(labels, self.course).counts) else ()
        self.course.pseudo_label_facts["images"] = len(self.labels)

    def course_from(self, step: int) -> Course:
        """Return the course with the pseudo-labels.

        Near the end the renders are dropped, in case they mislead, if real labels can teach
        every class.
        """
        course = replace(self.course, pseudo_labelled=self.labels)
        is_late = self.labels and step >= self.renders_end and course.mixing == "balanced"
        return replace(course, renders=()) if is_late and _has_every_class(course) else course

    def sound_model(self, student: Network) -> Network:
        """Return the student, or the teacher if the student's labels have drifted from its own."""
        if not (self.model and self.labels):
            return student
        course, images = self.course, self.images[:CHECKED_IMAGES]
        theirs = LabelStatistics.of(self.labels[:CHECKED_IMAGES], course)
        ours = LabelStatistics.of(self._labels_by(student, images), course)
        labelled = spaced(course.real, CHECKED_IMAGES)
        real = LabelStatistics.of(labelled, course) if labelled else None
        drift = ours.drift_from(theirs, real) if any(theirs.counts) else None
        course.pseudo_label_facts.update(teacher=asdict(theirs), student=asdict(ours), drift=drift)
        if drift:
            earlier = f"keeping the model of step {self.burn_in}"
            course.progress.say(f"The pseudo-labels drifted in {drift}; {earlier}")
        return self.model if drift else student
