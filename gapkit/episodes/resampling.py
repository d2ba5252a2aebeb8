"""Bootstrap confidence intervals, over both the episodes and the test images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from gapkit.tasks.metrics import Score, class_mean, plain_number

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
    def of(cls, score: Score, positions: np.ndarray, images: int) -> Resampled:
        """Bootstrap a score. `positions` index the domain's test images, to pair the episodes."""
        count = min(images, MAX_BLOCKS)
        weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
        draws = score.resampled(weights.astype(float), positions * count // images)
        return cls(_with_mean(next(iter(score.by_class.values()))), _with_mean(draws))


Series = Mapping[int, Resampled]  # by episode


def weighted_mean(series: Sequence[Series], weights: Sequence[float] | None = None) -> Series:
    """Average several conditions within each episode that they all have."""
    return {
        episode: Resampled(
            np.average([each[episode].value for each in series], 0, weights),
            np.average([each[episode].draws for each in series], 0, weights),
        )
        for episode in series[0]
        if all(episode in each for each in series)
    }


@dataclass(frozen=True)
class Difference:
    """A mean paired difference. Its variances are NaN with a single episode."""

    mean: float
    episodes: int
    image_variance: float = np.nan  # of the mean, from the choice of test images
    episode_variance: float = np.nan  # of one episode, from its shots and its training seed

    def half_width(
        self, level: float = CONFIDENCE_LEVEL, episodes: int = 0, times_the_images: float = 1
    ) -> float:
        """Of the interval, or of the one to expect with other numbers of episodes and images."""
        tail, episodes = (1 + level) / 2, episodes or self.episodes
        # The variance between few episodes is itself uncertain, so it takes Student's t.
        between_episodes = stats.t.ppf(tail, episodes - 1) ** 2 * self.episode_variance
        between_images = stats.norm.ppf(tail) ** 2 * self.image_variance / times_the_images
        return float(np.sqrt(between_episodes / max(episodes, 1) + between_images))

    @cached_property
    def low(self) -> float:
        return float(np.maximum(self.mean - self.half_width(), -1))

    @cached_property
    def high(self) -> float:
        return float(np.minimum(self.mean + self.half_width(), 1))

    @property
    def detectable(self) -> bool:
        return abs(self.mean) > self.half_width()

    def to_dict(self) -> dict[str, Any]:
        interval = [self.low, self.high] if np.isfinite(self.low) else None
        return {"difference": plain_number(self.mean), "interval": interval}


def paired_difference(first: Series, second: Series, column: int = 0) -> Difference:
    """Return the mean of `first - second` over the episodes in both."""
    pairs = [(first[episode], second[episode]) for episode in first if episode in second]
    pairs = [(a, b) for a, b in pairs if np.isfinite(a.value[column] - b.value[column])]
    mean = float(class_mean(np.array([a.value[column] - b.value[column] for a, b in pairs])))
    if (count := len(pairs)) < 2:
        return Difference(mean, count)
    differences: list[np.ndarray] = [a.draws[:, column] - b.draws[:, column] for a, b in pairs]
    draws: np.ndarray = np.column_stack(differences)
    by_resample = class_mean(draws)
    squares = class_mean((draws - by_resample[:, None]) ** 2) * count / (count - 1)
    image_variance = class_mean((by_resample - class_mean(by_resample)) ** 2)
    return Difference(mean, count, float(image_variance), float(class_mean(squares)))
