"""Temperature statistics of a class: from one frame's pixels, or from pooled histograms."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gapkit.annotations.categories import IGNORE_INDEX

BINS_PER_DEGREE = 100
PERCENTILES = {"median_c": 50, "p05_c": 5, "p25_c": 25, "p75_c": 75, "p95_c": 95}


def erode_classes(mask: np.ndarray, edge_px: int) -> np.ndarray:
    """Ignore the mixed pixels near another class. The frame's border is not eroded."""
    square = np.ones((2 * edge_px + 1,) * 2, np.uint8)
    on_edge = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, square)
    return np.where(on_edge, np.uint8(IGNORE_INDEX), mask)


def statistics(celsius: np.ndarray) -> dict[str, float | None]:
    if not len(celsius):
        return {"pixels": 0}
    values = celsius.astype(float)
    median, *percentiles = np.percentile(values, list(PERCENTILES.values()))
    return _row(
        len(values), values.mean(), median, values.std(), values.min(), *percentiles, values.max()
    )


def _row(pixels: int, *figures: float) -> dict[str, float | None]:
    names = "mean_c", "median_c", "std_c", "min_c", *list(PERCENTILES)[1:], "max_c"
    return {"pixels": pixels} | {n: round(float(v), 3) for n, v in zip(names, figures, strict=True)}


@dataclass(frozen=True)
class Histogram:
    """Pixel counts in bins of 0.01 °C, as a day's pixels would not fit in memory."""

    bins: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, celsius: np.ndarray) -> Histogram:
        bins = (celsius * BINS_PER_DEGREE).round().astype(int)
        return cls(*np.unique(bins, return_counts=True))

    @classmethod
    def pooled(cls, histograms: Sequence[Histogram]) -> Histogram:
        all_bins = np.concatenate([histogram.bins for histogram in histograms])
        all_counts = np.concatenate([histogram.counts for histogram in histograms])
        bins, inverse = np.unique(all_bins, return_inverse=True)
        return cls(bins, np.bincount(inverse, all_counts))

    def statistics(self) -> dict[str, float | None]:
        if not (pixels := int(self.counts.sum())):
            return {"pixels": 0}
        values, cumulative = self.bins / BINS_PER_DEGREE, self.counts.cumsum()
        ranks = np.array(list(PERCENTILES.values())) / 100 * (pixels - 1)
        low = values[cumulative.searchsorted(np.floor(ranks), "right")]
        high = values[cumulative.searchsorted(np.ceil(ranks), "right")]
        median, *percentiles = low + (high - low) * (ranks % 1)
        mean = float(np.average(values, weights=self.counts))
        std = float(np.average((values - mean) ** 2, weights=self.counts)) ** 0.5
        return _row(pixels, mean, median, std, values[0], *percentiles, values[-1])
