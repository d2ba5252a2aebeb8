"""The rules that fit a network's input scale to the size of the objects and the images."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced

if TYPE_CHECKING:
    from gapkit.training.course import Course

SAMPLED_IMAGES = 32
STRIDE = 16  # of the detector's features
MAX_ZOOM, MAX_ZOOMED_PX = 4, 4096
MAX_DETAIL_PX = 2048  # the long side up to which real images are read in more detail


def detail_for(course: "Course", zoom: float) -> float:
    """Return the part of `zoom` that the labelled real images have the pixels for."""
    if course.tile or not course.real:
        return 1
    long_side = min(float(np.median([max(example.size) for example in course.real])), MAX_DETAIL_PX)
    return max(min(zoom, long_side / course.size), 1)


def object_sides(course: "Course") -> tuple[float, float]:
    """Return the median and 90th percentile side at the working size, preferring real labels."""
    examples = spaced(course.real_examples(), SAMPLED_IMAGES)
    frames = [load_frame(example, course.size) for example in examples]
    if not any(frame.boxes.scores.any() for frame in frames):
        numbers = spaced(range(len(course.compositor().renders)), SAMPLED_IMAGES // 2)
        frames = [course.render(number, f"size/{number}") for number in numbers]
    objects = (frame.boxes[frame.boxes.scores > 0] for frame in frames)
    sides = np.concatenate([[], *(np.sqrt(boxes.sides.prod(1)) for boxes in objects)])
    typical, large = np.percentile(sides if len(sides) else 32, [50, 90]).tolist()
    return typical, large


@dataclass(frozen=True)
class DetectorScale:
    detail: float  # of the images that it takes, over the working size
    stride: int  # in the pixels of those images
    typical_px: float  # the median object's side in them

    @classmethod
    def unzoomed(cls, typical_px: float) -> "DetectorScale":
        return cls(1, STRIDE, typical_px)

    @classmethod
    def of(cls, course: "Course", target_px: float, crop_cells: int) -> "DetectorScale":
        """Bring the median object to its target size, while the large ones still fit in a crop."""
        typical, large = object_sides(course)
        limit = min(MAX_ZOOM, max(MAX_ZOOMED_PX / course.size, 1))
        zoom = min(target_px / typical, STRIDE * crop_cells / large, limit)
        zoom = max(zoom, min(STRIDE * crop_cells / course.size, 1))  # A whole image fits already.
        detail = detail_for(course, zoom)
        return cls(detail, round(STRIDE * detail / zoom), typical * detail)
