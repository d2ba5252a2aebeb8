"""The size and colour of a class's objects in a set of frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment.scene.arrays import display_levels, white_level
from gapkit.tasks.base import SizeStats
from gapkit.tasks.registry import task_of

SAMPLED_PIXELS = 4000
POOLED = 1  # the index of every object after `pooled`
# Classes differ in colour if their chroma varies this much, and this many times more than within.
MIN_CLASS_CHROMA, MIN_VARIANCE_RATIO = 0.06, 2
MIN_CONSISTENCY = 2.5  # the squared mean colour difference, over its variance between images


def pooled(frames: Iterable[Frame]) -> list[Frame]:
    """The frames with all their objects in the class `POOLED`."""
    return [Frame(f.pixels, task_of(f.labels).as_one_class(f.labels)) for f in frames]


def size_stats(frames: Sequence[Frame], index: int) -> SizeStats | None:
    labels = [frame.labels for frame in frames]
    return task_of(labels[0]).size_stats(labels, index) if labels else None


@dataclass(frozen=True)
class ColourStats:
    """A class's colour and contrast, in display levels."""

    differences: np.ndarray  # (images, 3): its median RGB minus that of its surroundings
    level: float  # the objects' median brightness
    spread: float  # of brightness within the objects, from the 16th to the 84th percentile
    background_spread: float  # the same, in their surroundings

    @property
    def difference(self) -> np.ndarray:
        return self.differences.mean(0)

    @property
    def is_consistent(self) -> bool:
        """Whether the objects differ from their surroundings in much the same way in each image."""
        variance = self.differences.var(0).sum()
        return bool(np.square(self.difference).sum() > MIN_CONSISTENCY * variance)

    @property
    def contrast(self) -> float:
        """How far objects stand out from their surroundings, whatever their colours."""
        return float(np.sqrt(np.square(self.differences).mean(1)).mean())

    @classmethod
    def of(cls, frames: Iterable[Frame], index: int) -> ColourStats | None:
        differences, rows = [], []
        for frame in frames:
            pixels, reach_px = frame.pixels, max(max(frame.pixels.shape) // 20, 1)
            parts = task_of(frame.labels).core_and_surroundings(
                frame.labels, pixels.shape, index, reach_px
            )
            if all(part.any() for part in parts):
                samples = (pixels[part][:: 1 + part.sum() // SAMPLED_PIXELS] for part in parts)
                inner, outer = (display_levels(values, white_level(pixels)) for values in samples)
                differences.append(np.median(inner, 0) - np.median(outer, 0))
                spreads = (np.ptp(np.percentile(v.mean(1), [16, 84])) for v in (inner, outer))
                rows.append([np.median(inner.mean(1)), *spreads])
        return cls(np.array(differences), *np.mean(rows, 0).tolist()) if rows else None


def colour_is_class(frames: Sequence[Frame], categories: Iterable[int]) -> bool:
    """Whether the classes can be told apart by their chroma, by an analysis of variance."""
    found = filter(None, (ColourStats.of(frames, category) for category in categories))
    chromas = [stats.differences - stats.differences.mean(1, keepdims=True) for stats in found]
    if len(chromas) < 2:
        return False
    between = np.var([chroma.mean(0) for chroma in chromas], 0, ddof=1).sum()
    squares = sum(len(chroma) * chroma.var(0).sum() for chroma in chromas)
    within = squares / max(sum(map(len, chromas)) - len(chromas), 1)
    return bool(between > max(MIN_CLASS_CHROMA**2, MIN_VARIANCE_RATIO * within))
