"""Intervals that allow both for the draw of the shots and for the draw of the test images."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gapkit.tasks.metrics import Score, class_mean

DRAWS, LEVEL = 1000, 0.95
# Larger test sets are resampled in runs of neighbours, which are alike in any case.
MOST_BLOCKS = 50


def _with_mean(by_class: np.ndarray) -> np.ndarray:
    return np.concatenate([class_mean(by_class)[..., None], by_class], axis=-1)


@dataclass(frozen=True)
class Resampled:
    """One episode's headline metric. The first column is the mean, and the rest the classes."""

    value: np.ndarray  # (1 + classes,)
    draws: np.ndarray  # (DRAWS, 1 + classes)

    @classmethod
    def of(cls, score: Score, places: np.ndarray, images: int) -> "Resampled":
        """`places` numbers its images among the domain's, which all episodes resample alike."""
        count = min(images, MOST_BLOCKS)
        weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, DRAWS)
        draws = score.resampled(weights.astype(float), places * count // images)
        return cls(_with_mean(next(iter(score.by_class.values()))), _with_mean(draws))


Series = Mapping[int, Resampled]  # by episode


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float  # NaN with a single episode
    high: float
    episodes: int

    @property
    def detectable(self) -> bool:
        return self.low > 0 or self.high < 0


def paired_difference(first: Series, second: Series, column: int) -> Difference:
    """First less second, over the episodes that both have."""
    pairs = [(first[episode], second[episode]) for episode in first if episode in second]
    pairs = [(a, b) for a, b in pairs if np.isfinite(a.value[column] - b.value[column])]
    mean = float(class_mean(np.array([a.value[column] - b.value[column] for a, b in pairs])))
    if (count := len(pairs)) < 2:
        return Difference(mean, np.nan, np.nan, count)
    draws = np.column_stack([a.draws[:, column] - b.draws[:, column] for a, b in pairs])
    picks = np.random.default_rng(1).integers(count, size=draws.shape)
    of_images, of_both = class_mean(draws), class_mean(np.take_along_axis(draws, picks, 1))
    # Resampling a few episodes understates their spread, by this much.
    tail = (1 + LEVEL) / 2
    widening = (count / (count - 1)) ** 0.5 * stats.t.ppf(tail, count - 1) / stats.norm.ppf(tail)
    spread = of_images + widening * (of_both - of_images)
    spread = spread[np.isfinite(spread)]
    reach = float(stats.norm.ppf(tail) * spread.std()) if len(spread) else np.nan
    return Difference(mean, max(mean - reach, -1), min(mean + reach, 1), count)
