"""Distances between two sets of features, in units of the real set's own spread."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gapkit.features.feature_set import MIN_FOR_VERDICT, Features
from gapkit.runs.parallel import parallel_map

# With few images, spreads are shrunk towards a prior: these shares of the typical value.
PRIOR_STATISTIC_SHARE, PRIOR_EMBEDDING_SHARE, PRIOR_IMAGES = 0.15, 0.3, 3
# In 8-bit levels. Avoids dividing by zero, as the saturation of grey images would.
MIN_SPREAD = np.array([0.25, 0.25, 0.25, 0.05, 0.01])
RESAMPLES = 200


@lru_cache
def _transport(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The 1-D optimal transport plan, which depends only on sizes: paired ranks, and masses."""
    edges = np.union1d(np.arange(n + 1) * m, np.arange(m + 1) * n)
    return edges[:-1] // m, edges[:-1] // n, (np.diff(edges) / (n * m)).astype(np.float32)


def _sorted_rows(columns: np.ndarray) -> np.ndarray:
    rows = np.array(columns.T, order="C")
    rows.sort()
    return rows


def wasserstein(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The 1-D Wasserstein distance (W1) for each column of (n, d) and (m, d).

    It equals POT's, which the fit uses for its gradient. Sharing one plan between all columns and
    resamples makes the bootstrap affordable, and POT would import torch.
    """
    ranks, other_ranks, mass = _transport(len(first), len(second))
    moves = _sorted_rows(first).take(ranks, axis=1)
    moves = moves - _sorted_rows(second).take(other_ranks, axis=1)
    return np.einsum("dk,k->d", np.abs(moves, out=moves), mass)


def _shrunk(values: np.ndarray, prior: np.ndarray | float, images: int) -> np.ndarray:
    weight = PRIOR_IMAGES / (PRIOR_IMAGES + images) if images < MIN_FOR_VERDICT else 0
    return np.sqrt((1 - weight) * values.var(0) + weight * np.square(prior))


def _statistic_spread(statistics: np.ndarray, images: int) -> np.ndarray:
    prior = PRIOR_STATISTIC_SHARE * statistics.mean(0)
    return np.maximum(_shrunk(statistics, prior, images), MIN_SPREAD)


def units(real: Features) -> np.ndarray:
    """The real set's spread in each of the seven terms, by which that term is divided."""
    typical = float(np.sqrt(np.square(real.embeddings).mean()))
    spread = _shrunk(real.embeddings, PRIOR_EMBEDDING_SHARE * typical, real.images)
    spread = np.maximum(spread, 1e-3 * typical + 1e-12)
    of_statistics = _statistic_spread(real.statistics, real.images)
    return np.array([*of_statistics, spread.mean(), np.linalg.norm(spread)])


def raw_terms(synthetic: Features, real: Features) -> np.ndarray:
    shift = np.linalg.norm(synthetic.embeddings.mean(0) - real.embeddings.mean(0))
    per_dimension = wasserstein(synthetic.embeddings, real.embeddings)
    statistics = wasserstein(synthetic.statistics, real.statistics)
    return np.array([*statistics, per_dimension.mean(), shift], dtype=float)


def combine(gaps: Sequence[float] | np.ndarray) -> np.ndarray:
    """Halfway between the mean domain and the worst one, along the first axis."""
    return (np.mean(gaps, axis=0) + np.max(gaps, axis=0)) / 2


@dataclass(frozen=True)
class Comparison:
    raw: np.ndarray  # (7,)
    terms: np.ndarray  # (7,), normalised
    resampled: np.ndarray  # (resamples, 7): the terms between bootstrap resamples of both sets
    floor: np.ndarray  # (resamples, 7): the terms between two resamples of the real set


def compare(synthetic: Features, real: Features) -> Comparison:
    """The seven terms, with bootstrap samples of them and of their floor."""
    n, m = len(synthetic.statistics), len(real.statistics)
    raw, unit = raw_terms(synthetic, real), units(real)
    # Dimension-major copies, as each dimension is sorted separately.
    sets = [
        (features, np.array(features.embeddings.T, order="C")) for features in (synthetic, real)
    ]

    def resample(seed: int) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)

        def bootstrap(features: Features, by_dimension: np.ndarray, count: int) -> Features:
            rows = rng.integers(len(features.statistics), size=count)
            embeddings = by_dimension.take(rows, axis=1).T
            return Features(features.statistics[rows], embeddings, features.images)

        renders, photographs, more_photographs = (
            bootstrap(*sets[0], n),
            bootstrap(*sets[1], m),
            bootstrap(*sets[1], n),
        )
        return [
            raw_terms(renders, photographs) / units(photographs),
            raw_terms(more_photographs, photographs) / unit,
        ]

    resampled, floor = np.stack(list(parallel_map(resample, range(RESAMPLES))), axis=1)
    if real.images < MIN_FOR_VERDICT:
        # Crops of one image vary less than images do, so simulate images with the prior's spread.
        simulated = np.random.default_rng(0).normal(0, (2 / real.images) ** 0.5, floor.shape)
        floor = np.maximum(floor, np.abs(simulated))
    return Comparison(raw, raw / unit, resampled, floor)


def interval(value: float, resampled: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval, re-centred on `value`, as resampling biases distances up."""
    low, middle, high = np.quantile(resampled, [0.025, 0.5, 0.975])
    return max(0.0, float(value + low - middle)), float(value + high - middle)
