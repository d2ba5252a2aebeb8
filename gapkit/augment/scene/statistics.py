"""The size and colour of a class's objects in a set of frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment.scene.objects import coverage, display_levels, white_level
from gapkit.tasks.base import SizeStats
from gapkit.tasks.registry import task_of

SAMPLED_PIXELS = 4000


def size_stats(frames: Sequence[Frame], index: int) -> SizeStats | None:
    labels = [frame.labels for frame in frames]
    return task_of(labels[0]).size_stats(labels, index) if labels else None


def mean_colour(frames: Iterable[Frame], index: int) -> np.ndarray | None:
    """The mean RGB of a class's pixels, in display levels."""
    levels = np.concatenate(
        [display_levels(f.pixels[coverage(f, index) > 0.5], white_level(f.pixels)) for f in frames]
    )
    return levels.mean(0) if len(levels) else None


@dataclass(frozen=True)
class ColourStats:
    """A class's colour and contrast, averaged over images, in display levels."""

    difference: np.ndarray  # its median RGB minus that of its surroundings
    spread: float  # of brightness within the objects, from the 16th to the 84th percentile

    @classmethod
    def of(cls, frames: Iterable[Frame], index: int, reach_px: int = 0) -> "ColourStats | None":
        rows = []
        for frame in frames:
            pixels, reach = frame.pixels, reach_px or max(frame.pixels.shape) // 20
            parts = task_of(frame.labels).core_and_surroundings(
                frame.labels, pixels.shape, index, reach
            )
            if all(part.any() for part in parts):
                samples = (pixels[part][:: 1 + part.sum() // SAMPLED_PIXELS] for part in parts)
                inner, outer = (display_levels(values, white_level(pixels)) for values in samples)
                low, high = np.percentile(inner.mean(1), [16, 84])
                rows.append([*np.median(inner, 0), *np.median(outer, 0), high - low])
        if not rows:
            return None
        means = np.mean(rows, 0)
        return cls(means[:3] - means[3:6], float(means[6]))
