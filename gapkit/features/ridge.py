"""Ridge regression on embeddings, as a linear probe that needs no iterations."""

from collections.abc import Callable

import numpy as np


def fit_ridge(
    inputs: np.ndarray, targets: np.ndarray, penalty: float, weights: np.ndarray | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that predicts targets, less their mean.

    `penalty` is in units of a feature's mean variance, and `weights` has one value for each input.
    """
    weights = np.ones(len(inputs)) if weights is None else weights
    mean = np.average(inputs.astype(float), 0, weights)
    weighted = (centred := inputs - mean).T * weights
    gram = weighted @ centred
    ridge = (penalty * gram.diagonal().mean() + 1e-9) * np.eye(len(gram))
    slopes = np.linalg.solve(gram + ridge, weighted @ targets)
    return lambda queries: (queries - mean) @ slopes
