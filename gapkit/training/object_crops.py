"""The crops on which a two-stage detector's classifier is fitted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment import jitter
from gapkit.datasets.sampling import shuffled
from gapkit.models.networks.two_stage import CropClassifier, object_crop
from gapkit.training.course import Course

STEPS_PER_CROP = 3  # of the detector's training, for each real and each rendered crop
CROPS_PER_REAL_OBJECT, RENDER_WEIGHT = 6, 0.3
MAX_SHIFT, MAX_ZOOM_OCTAVES = 0.06, 0.15  # as a predicted box is not exact


@dataclass(frozen=True)
class _Crop:
    pixels: np.ndarray
    category: int
    rank: int  # among the crops of its class


def _crops(frames: Iterable[Frame], limit: int, copies: int, seed: int) -> list[_Crop]:
    """Return at most `limit` augmented crops, as evenly spread over the classes as they allow."""
    rng, counts, crops = np.random.default_rng(seed), Counter[int](), list[_Crop]()
    for frame in frames:
        boxes = frame.boxes[frame.boxes.scores > 0]
        for middle, sides, category in zip(boxes.centres, boxes.sides, boxes.classes, strict=True):
            rank = counts[category] = counts[category] + 1
            # Every object comes before any object's second copy.
            for copy in range(copies if rank <= limit else 0):
                centre = middle + rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2) * sides.max()
                side = sides.max() * 2 ** rng.uniform(-MAX_ZOOM_OCTAVES, MAX_ZOOM_OCTAVES)
                pixels = object_crop(frame.pixels, centre, side)[:, :: rng.choice([-1, 1])]
                crops.append(_Crop(pixels, category, copy * limit + rank))
        crops = sorted(crops, key=lambda crop: crop.rank)[:limit]
    return crops


def fit_classifier(classifier: CropClassifier, course: Course) -> None:
    """Fit it on the labelled objects of the real images, and of the renders through the recipe."""
    if not (limit := course.steps // STEPS_PER_CROP):
        return
    real = map(course.real_frame, shuffled(course.real_examples(), course.seed)[:limit])
    numbers = shuffled(range(len(course.compositor().renders)), course.seed)[:limit]
    renders = (course.render(number, f"{course.seed}/crops/{number}") for number in numbers)
    real_crops = _crops(real, limit, CROPS_PER_REAL_OBJECT, course.seed)
    if crops := real_crops + _crops(renders, limit, 1, course.seed):
        rng = np.random.default_rng(course.seed)
        classifier.fit(
            [jitter.strong_colour(np.ascontiguousarray(crop.pixels), rng) for crop in crops],
            np.array([crop.category for crop in crops]),
            np.where(np.arange(len(crops)) < len(real_crops), 1, RENDER_WEIGHT),
        )
