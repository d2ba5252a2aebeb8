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

# Of the usual top score in an image. A teacher that has seen real labels is trusted further.
THRESHOLD, THRESHOLD_WITH_LABELS = 0.85, 0.6
# The most by which a student's pseudo-labels may differ from its teacher's: two log ratios, and the
# share of the objects that would have to change class.
MAX_DRIFT = {"count": np.log(3), "size": np.log(1.25), "class balance": 0.3}


def pseudo_label(model: Model, samples: Sequence[Sample], course: Course) -> list[Example]:
    """Label the images, which must be readable."""
    model = Tiled(model, course.size) if course.tile else model

    def predictions() -> Iterator[tuple[Labels, Size]]:
        for sample in samples:
            pixels = to_display(load_image(sample, None if course.tile else course.real_size))
            yield model.predict(pixels), size_of(pixels)

    task = [*course.real[:1], *course.renders[:1]][0].task
    threshold = THRESHOLD_WITH_LABELS if course.real else THRESHOLD
    pairs = zip(samples, task.pseudo_labels(predictions(), threshold), strict=True)
    return [Example(sample, upright_size(sample.path), truth) for sample, truth in pairs]


@dataclass(frozen=True)
class LabelStatistics:
    """What is watched for drift, of one model's pseudo-labels."""

    counts: list[float]  # by class: boxes in an image, or the share of its pixels
    side: float  # of the typical object, in pixels

    @classmethod
    def of(cls, examples: Sequence[Example], course: Course) -> LabelStatistics:
        task = examples[0].task
        labels = [task.at_size(e.truth, working_size(e.size, course.size)) for e in examples]
        indices = range(task.first_object, len(course.classes))
        by_class = [task.size_stats(labels, index) for index in indices]
        counts, sides = zip(*((s.count, s.side) if s else (0, 0) for s in by_class), strict=True)
        side = np.average(sides, weights=counts) if any(counts) else 0
        return cls(list(map(float, counts)), float(side))

    def _distances(self, other: LabelStatistics) -> dict[str, float]:
        ours, theirs = np.array(self.counts), np.array(other.counts)
        if not (ours.any() and theirs.any()):
            return dict.fromkeys(MAX_DRIFT, np.inf)
        return {
            "count": abs(np.log(ours.sum() / theirs.sum())),
            "size": abs(np.log(self.side / other.side)),
            "class balance": np.abs(ours / ours.sum() - theirs / theirs.sum()).sum() / 2,
        }

    def drift_from(
        self, teacher: LabelStatistics, real: LabelStatistics | None = None
    ) -> str | None:
        """Name what has drifted, if anything. A change towards the `real` labels is no drift."""
        for name, distance in self._distances(teacher).items():
            is_nearer = real and self._distances(real)[name] < teacher._distances(real)[name]
            if distance > MAX_DRIFT[name] and not is_nearer:
                return name
        return None
