"""The crops on which a two-stage detector's classifier is fitted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment import jitter
from gapkit.augment.fitting import RenderedObjects
from gapkit.datasets.sampling import shuffled
from gapkit.models.networks.two_stage import CropClassifier, object_crop
from gapkit.training.course import Course

STEPS_PER_CROP = 3  # of the detector's training, for each real and each rendered crop
CROPS_PER_REAL_OBJECT, RENDER_WEIGHT = 6, 0.3
MIN_PLAIN_DETAIL = 2  # the resolution of the unaugmented renders, over the working size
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


def _grey(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def fit_classifier(classifier: CropClassifier, course: Course) -> None:
    """Fit it on the labelled objects of the real images and the renders.

    A render is shown through the recipe, and again unaugmented, for its fine detail. Unless colour
    tells the classes apart, the second is in greyscale, as the renderer's colours may be wrong.
    """
    if not (limit := course.steps // STEPS_PER_CROP):
        return
    seed, compositor = course.seed, course.compositor()
    numbers = shuffled(range(len(compositor.renders)), seed)[:limit]
    detailed = replace(course, detail=max(course.detail, MIN_PLAIN_DETAIL))
    photographs = map(course.real_frame, shuffled(course.real_examples(), seed)[:limit])
    real = _crops(photographs, limit, CROPS_PER_REAL_OBJECT, seed)
    augmented = _crops((course.render(n, f"{seed}/crops/{n}") for n in numbers), limit, 1, seed)
    plain = _crops(
        (detailed.real_frame(compositor.renders[n]) for n in numbers), limit, 1, seed + 1
    )
    if crops := real + augmented + plain:
        rng = np.random.default_rng(seed)
        pixels = [jitter.strong_colour(np.ascontiguousarray(crop.pixels), rng) for crop in crops]
        if plain and not RenderedObjects(compositor).colour_is_class:
            pixels[-len(plain) :] = map(_grey, pixels[-len(plain) :])
        weights = np.where(np.arange(len(crops)) < len(real), 1, RENDER_WEIGHT)
        classifier.fit(pixels, np.array([crop.category for crop in crops]), weights)
