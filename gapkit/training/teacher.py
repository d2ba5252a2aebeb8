"""Teacher-student training: the averaged weights label the unlabelled images, in rounds."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gapkit.annotations.geometry import windows
from gapkit.datasets.examples import Example
from gapkit.datasets.sampling import shuffled
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.models.networks.network import Network
from gapkit.training.course import Course
from gapkit.training.pseudo_labels import LabelStatistics, pseudo_label

ROUNDS = (0.6, 0.73, 0.86)  # the fractions of the steps at which the images are labelled
CROPS_PER_IMAGE, MIN_IMAGES, MAX_IMAGES = 120, 16, 400  # set how many a round labels
MAX_PIXELS, MIN_LARGE_IMAGES = 2 * 10**8, 4  # as a round's masks are held in memory


def _has_every_class(course: Course) -> bool:
    amounts = np.zeros(len(course.classes))
    for example in course.real_examples():
        labels = course.real_frame(example).labels
        amounts += example.task.amounts(labels, len(amounts))["pixels"]
    return bool(amounts.all())


class Teacher:
    """Holds the last model whose pseudo-labels had not drifted, and those labels."""

    def __init__(self, course: Course) -> None:
        self.course, self.rounds = course, course.pseudo_label_rounds
        has_room = course.places_for_pseudo_labels(len(course.unlabelled))
        self.steps = sorted({int(fraction * course.steps) for fraction in ROUNDS if has_room} - {0})
        self.model: Network | None = None
        self.labels: Sequence[Example] = ()

    def _images(self, step: int) -> Sequence[Sample]:
        course, pixels = self.course, self.course.real_size**2
        count = min(
            max(course.steps * course.batch_size // CROPS_PER_IMAGE, MIN_IMAGES), MAX_IMAGES
        )
        if course.tile:
            tiles = max(len(windows(upright_size(course.unlabelled[0].path), course.size)), 1)
            count, pixels = count // tiles, pixels * tiles
        count = max(min(count, MAX_PIXELS // pixels), MIN_LARGE_IMAGES)
        return shuffled(course.unlabelled, course.seed + step)[:count]

    @property
    def stopped(self) -> bool:
        return any(record["drift"] for record in self.rounds)

    def update(self, model: Network, step: int) -> Network | None:
        """Label the images with `model`. If the labels have drifted, return a model to restore."""
        if self.stopped or (step == self.course.steps and not self.model):
            return None
        labels = pseudo_label(model, self._images(step), self.course)
        statistics = LabelStatistics.of(labels, self.course)
        if not self.rounds and not any(statistics.counts):
            return None  # Labels without any object would only teach it to find nothing.
        first = self.rounds[0] if self.rounds else asdict(statistics)
        drift = statistics.drift_from(LabelStatistics(first["counts"], first["side"]))
        if drift:
            earlier = f"returning to the model of step {self.rounds[-1]['step']}"
            self.course.progress.say(f"The pseudo-labels drifted in {drift}; {earlier}")
        self.rounds.append(
            {"step": step, "images": len(labels), "drift": drift} | asdict(statistics)
        )
        if drift:
            self.labels = ()
            return self.model
        self.model, self.labels = deepcopy(model), labels
        return None

    def course_from(self, step: int) -> Course:
        """Return the course with the latest pseudo-labels.

        In the last round the renders are dropped, in case they mislead, if real labels can
        teach every class.
        """
        course = replace(self.course, pseudo_labelled=self.labels)
        is_last = self.labels and step >= self.steps[-1] and course.mixing == "balanced"
        return replace(course, renders=()) if is_last and _has_every_class(course) else course

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "weights": self.model and self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any], like: Network) -> None:
        self.rounds[:] = state["rounds"]
        if self.rounds and not self.stopped:
            self.model = deepcopy(like)
            self.model.load_state_dict(state["weights"])
            self.labels = pseudo_label(
                self.model, self._images(self.rounds[-1]["step"]), self.course
            )
