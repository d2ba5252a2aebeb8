"""Bootstrap confidence intervals, over both the episodes and the test images."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gapkit.tasks.metrics import Score, class_mean

RESAMPLES, CONFIDENCE_LEVEL = 1000, 0.95
# Larger test sets get a block bootstrap, as neighbouring images are correlated anyway.
MAX_BLOCKS = 50


def _with_mean(by_class: np.ndarray) -> np.ndarray:
    return np.concatenate([class_mean(by_class)[..., None], by_class], axis=-1)


@dataclass(frozen=True)
class Resampled:
    """One episode's headline metric. The first column is the mean, and the rest the classes."""

    value: np.ndarray  # (1 + classes,)
    draws: np.ndarray  # (RESAMPLES, 1 + classes)

    @classmethod
    def of(cls, score: Score, positions: np.ndarray, images: int) -> "Resampled":
        """Bootstrap a score. `positions` index the domain's test images, to pair the episodes."""
        count = min(images, MAX_BLOCKS)
        weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
        draws = score.resampled(weights.astype(float), positions * count // images)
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
    """Return the mean of `first - second` over the episodes in both, with its interval."""
    pairs = [(first[episode], second[episode]) for episode in first if episode in second]
    pairs = [(a, b) for a, b in pairs if np.isfinite(a.value[column] - b.value[column])]
    mean = float(class_mean(np.array([a.value[column] - b.value[column] for a, b in pairs])))
    if (count := len(pairs)) < 2:
        return Difference(mean, np.nan, np.nan, count)
    draws = np.column_stack([a.draws[:, column] - b.draws[:, column] for a, b in pairs])
    picks = np.random.default_rng(1).integers(count, size=draws.shape)
    images_only = class_mean(draws)
    images_and_episodes = class_mean(np.take_along_axis(draws, picks, 1))
    # A bootstrap of few episodes underestimates their variance, so widen it by Student's t.
    tail = (1 + CONFIDENCE_LEVEL) / 2
    correction = (count / (count - 1)) ** 0.5 * stats.t.ppf(tail, count - 1) / stats.norm.ppf(tail)
    estimates = images_only + correction * (images_and_episodes - images_only)
    estimates = estimates[np.isfinite(estimates)]
    half_width = float(stats.norm.ppf(tail) * estimates.std()) if len(estimates) else np.nan
    return Difference(mean, max(mean - half_width, -1), min(mean + half_width, 1), count)
