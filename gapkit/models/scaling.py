"""The rules that fit a network's input scale to the size of the objects and the images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced

if TYPE_CHECKING:
    from gapkit.training.course import Course

SAMPLED_IMAGES, SAMPLED_RENDERS, ENOUGH_OBJECTS, DEFAULT_SIDE_PX = 32, 96, 8, 32
STRIDE = 16  # of the detector's features
MAX_ZOOM, MAX_ZOOMED_PX = 4, 4096
# A long object that no crop holds whole is detected in parts, and real ones may be the longer.
RENDERED_MARGIN = 1.5
MAX_DETAIL_PX = 2048  # the long side up to which real images are read in more detail


def detail_for(course: Course, zoom: float) -> float:
    """Return the part of `zoom` that the labelled real images have the pixels for."""
    if course.tile or not course.real:
        return 1
    long_side = min(float(np.median([max(example.size) for example in course.real])), MAX_DETAIL_PX)
    return max(min(zoom, long_side / course.size), 1)


def _sides(frames: Iterable[Frame]) -> np.ndarray:
    objects = (frame.boxes[frame.boxes.scores > 0] for frame in frames)
    return np.concatenate([np.zeros((0, 2)), *(boxes.sides for boxes in objects)])


def labelled_sides(course: Course) -> np.ndarray:
    """Return the width and height of the objects in some real images, at the working size."""
    examples = spaced(course.real_examples(), SAMPLED_IMAGES)
    return _sides(load_frame(example, course.size) for example in examples)


def object_sides(course: Course) -> tuple[float, float]:
    """Return the median side, and the side that a crop needs for nine objects in ten.

    Both are at the working size, and from real labels. A few labelled objects may be atypical, so
    the renders count for those that are lacking.
    """
    real = labelled_sides(course)
    lacking = max(ENOUGH_OBJECTS - len(real), 0)
    numbers = spaced(range(len(course.compositor().renders) * bool(lacking)), SAMPLED_RENDERS)
    rendered = _sides(course.laid_out(number, f"size/{number}") for number in numbers)
    samples = (
        (real, np.sqrt(real.prod(1)), len(real)),
        (rendered, RENDERED_MARGIN * rendered.max(1), lacking),
    )
    estimates = [
        (np.median(np.sqrt(sides.prod(1))), np.percentile(extents, 90), weight)
        for sides, extents, weight in samples
        if len(sides)
    ]
    rows = np.array(estimates or [(DEFAULT_SIDE_PX, DEFAULT_SIDE_PX, 1)])
    logs: np.ndarray = np.log(rows[:, :2])
    mean_logs: np.ndarray = np.average(logs, 0, rows[:, 2])
    typical, large = np.exp(mean_logs).round(6).tolist()
    return typical, large


@dataclass(frozen=True)
class DetectorScale:
    detail: float  # of the images that it takes, over the working size
    stride: int  # in the pixels of those images
    typical_px: float  # the median object's side in them

    @classmethod
    def unzoomed(cls, typical_px: float) -> DetectorScale:
        return cls(1, STRIDE, typical_px)

    @classmethod
    def of(cls, course: Course, target_px: float, crop_cells: int) -> DetectorScale:
        """Bring the median object to its target size, while the large ones still fit in a crop."""
        typical, large = object_sides(course)
        limit = min(MAX_ZOOM, max(MAX_ZOOMED_PX / course.size, 1))
        zoom = min(target_px / typical, STRIDE * crop_cells / large, limit)
        zoom = max(zoom, min(STRIDE * crop_cells / course.size, 1))  # A whole image fits already.
        detail = detail_for(course, zoom)
        return cls(detail, round(STRIDE * detail / zoom), typical * detail)
