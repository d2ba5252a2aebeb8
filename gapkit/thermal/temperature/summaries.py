"""The temperatures of a class, in a form that frames can be pooled in."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gapkit.annotations.categories import IGNORE_INDEX

STEPS_A_DEGREE = 100
PERCENTILES = {"median_c": 50, "p05_c": 5, "p25_c": 25, "p75_c": 75, "p95_c": 95}


def pure(mask: np.ndarray, edge_px: int) -> np.ndarray:
    """Less the pixels near another class, which see both. The frame's border is no edge."""
    square = np.ones((2 * edge_px + 1,) * 2, np.uint8)
    return np.where(
        cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, square), np.uint8(IGNORE_INDEX), mask
    )


def described(celsius: np.ndarray) -> dict[str, float | None]:
    if not len(celsius):
        return {"pixels": 0}
    values = celsius.astype(float)
    median, *tails = np.percentile(values, list(PERCENTILES.values()))
    return _row(
        len(values), values.mean(), median, values.std(), values.min(), *tails, values.max()
    )


def _row(pixels: int, *figures: float) -> dict[str, float | None]:
    names = "mean_c", "median_c", "std_c", "min_c", *list(PERCENTILES)[1:], "max_c"
    return {"pixels": pixels} | {n: round(float(v), 3) for n, v in zip(names, figures, strict=True)}


@dataclass(frozen=True)
class Tally:
    """How many pixels lie at each hundredth of a degree, as a day's would not fit in memory."""

    steps: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, celsius: np.ndarray) -> "Tally":
        steps = (celsius * STEPS_A_DEGREE).round().astype(int)
        return cls(*np.unique(steps, return_counts=True))

    @classmethod
    def pooled(cls, tallies: Sequence["Tally"]) -> "Tally":
        steps, places = np.unique(np.concatenate([t.steps for t in tallies]), return_inverse=True)
        return cls(steps, np.bincount(places, np.concatenate([t.counts for t in tallies])))

    def described(self) -> dict[str, float | None]:
        if not (pixels := int(self.counts.sum())):
            return {"pixels": 0}
        values, ends = self.steps / STEPS_A_DEGREE, self.counts.cumsum()
        ranks = np.array(list(PERCENTILES.values())) / 100 * (pixels - 1)
        low, high = (values[ends.searchsorted(f(ranks), "right")] for f in (np.floor, np.ceil))
        median, *tails = low + (high - low) * (ranks % 1)
        mean = float(np.average(values, weights=self.counts))
        spread = float(np.average((values - mean) ** 2, weights=self.counts)) ** 0.5
        return _row(pixels, mean, median, spread, values[0], *tails, values[-1])
