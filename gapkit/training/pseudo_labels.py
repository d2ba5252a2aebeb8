"""Pseudo-labels: a teacher model's confident predictions on unlabelled images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size, size_of, working_size
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.models.evaluator import Model
from gapkit.models.tiles import Tiled
from gapkit.training.course import Course

# The most by which a student's pseudo-labels may differ from its teacher's.
MAX_COUNT_RATIO, MAX_SIZE_RATIO = 3, 1.25
MAX_BALANCE_SHIFT = 0.3  # the share of the objects that would have to change class


def pseudo_label(model: Model, samples: Sequence[Sample], course: Course) -> list[Example]:
    """Label the images, which must be readable."""
    model = Tiled(model, course.size) if course.tile else model

    def predictions() -> Iterator[tuple[Labels, Size]]:
        for sample in samples:
            pixels = to_display(load_image(sample, None if course.tile else course.real_size))
            yield model.predict(pixels), size_of(pixels)

    task = [*course.real[:1], *course.renders[:1]][0].task
    pairs = zip(samples, task.pseudo_labels(predictions()), strict=True)
    return [Example(sample, upright_size(sample.path), truth) for sample, truth in pairs]


@dataclass(frozen=True)
class LabelStatistics:
    """What is watched for drift, of one model's pseudo-labels."""

    counts: list[float]  # by class: boxes in an image, or the share of its pixels
    side: float  # of the typical object, in pixels

    @classmethod
    def of(cls, examples: Sequence[Example], course: Course) -> "LabelStatistics":
        task = examples[0].task
        labels = [task.at_size(e.truth, working_size(e.size, course.size)) for e in examples]
        indices = range(task.first_object, len(course.classes))
        by_class = [task.size_stats(labels, index) for index in indices]
        counts, sides = zip(*((s.count, s.side) if s else (0, 0) for s in by_class), strict=True)
        side = np.average(sides, weights=counts) if any(counts) else 0
        return cls(list(map(float, counts)), float(side))

    def drift_from(self, teacher: "LabelStatistics") -> str | None:
        """Name what has drifted, if anything."""
        ours, theirs = np.array(self.counts), np.array(teacher.counts)
        if not 1 / MAX_COUNT_RATIO <= ours.sum() / theirs.sum() <= MAX_COUNT_RATIO:
            return "count"
        if not 1 / MAX_SIZE_RATIO <= self.side / teacher.side <= MAX_SIZE_RATIO:
            return "size"
        shift = np.abs(ours / ours.sum() - theirs / theirs.sum()).sum() / 2
        return "class balance" if shift > MAX_BALANCE_SHIFT else None
