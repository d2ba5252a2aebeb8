"""Predicting a frame's warp from the matched frames around it, when all come from one rig."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.geometry import Size
from gapkit.thermal.registration.warp import (
    Warp,
    inside,
    lattice,
    scale_of,
    scaling,
    transform_points,
)

MIN_NEIGHBOURS = 4
# In thermal pixels.
NOISE_PX = 1.5  # the error of one match
MAX_ERROR_PX = 3.0  # of a usable prediction
MAX_DISAGREEMENT_PX = 8  # between two warps that count as the same
# A frame with less than this share of the weakest matched frames' detail is featureless, so its
# failure to match is no sign of a different scene.
FEATURELESS_RATIO = 0.6


@dataclass(frozen=True, eq=False)
class Neighbour:
    """A matched frame, relative to the frame whose warp is predicted."""

    frames_away: float
    lag: float  # the difference in thermal time minus RGB time, in RGB frame periods
    nodes: np.ndarray


def predict_warp(
    neighbours: Sequence[Neighbour], rgb_size: Size, thermal_size: Size
) -> tuple[Warp, float] | None:
    """The warp and its expected error in pixels, or None if the neighbours are not one rig.

    This is a robust ridge regression on frame number and lag: a rig may drift over time, and a
    moving rig shifts with the lag between its two shutters.
    """
    if len(neighbours) < MIN_NEIGHBOURS:
        return None
    design = np.array([[1, neighbour.frames_away, neighbour.lag] for neighbour in neighbours])
    nodes = np.array([neighbour.nodes for neighbour in neighbours])
    median = Warp.from_nodes(np.median(nodes, 0), rgb_size, thermal_size)
    if not (in_overlap := inside(median.nodes(thermal_size), rgb_size)).any():
        return None
    points = nodes[:, in_overlap] * scale_of(median.matrix)
    # Drift is small from frame to frame, but a lag of one period may shift the whole view.
    ridge = np.diag([0, (NOISE_PX / 0.3) ** 2, (NOISE_PX / max(thermal_size)) ** 2])
    weights = np.ones(len(design))
    for _ in range(4):
        inverse = np.linalg.inv(design.T * weights @ design + ridge)
        solver = inverse @ design.T * weights
        hat = design @ solver
        residuals = np.linalg.norm(np.tensordot(hat, points, 1) - points, axis=-1).mean(1)
        residuals /= np.maximum(1 - hat.diagonal(), 0.1)  # leave-one-out residuals
        weights = 1 / (1 + (residuals / (2 * np.median(residuals) + NOISE_PX)) ** 4)
    error_px = float(np.hypot(np.median(residuals), NOISE_PX * inverse[0, 0] ** 0.5))
    if error_px > MAX_ERROR_PX or np.quantile(residuals, 0.8) > MAX_DISAGREEMENT_PX:
        return None
    return Warp.from_nodes(np.tensordot(solver[0], nodes, 1), rgb_size, thermal_size), error_px


def smooth_warp(
    measured: Warp,
    confidence: float,
    predicted: Warp,
    error_px: float,
    rgb_size: Size,
    thermal_size: Size,
) -> Warp:
    """Give a measured warp the predicted matrix, plus the part of its shift that exceeds noise.

    The bend takes up the difference, so the full mapping does not change.
    """
    points = lattice(*measured.overlap(rgb_size, thermal_size))
    expected = transform_points(predicted.matrix, measured.to_rgb(points, thermal_size))
    shift = (points - expected).mean((0, 1))
    shake_variance = max(error_px**2 - NOISE_PX**2, 1)
    gain = shake_variance / (shake_variance + (NOISE_PX / confidence) ** 2)
    smoothed = Warp(scaling(1, gain * shift) @ predicted.matrix)
    if measured.distance(smoothed, rgb_size, thermal_size) > MAX_DISAGREEMENT_PX:
        return measured
    return smoothed.with_nodes(measured.nodes(thermal_size), thermal_size)


def is_featureless(detail: Sequence[float], matched: Sequence[Sequence[float]]) -> bool:
    """Whether any measure of detail is far below that of the frames that did match."""
    return bool((np.array(detail) < FEATURELESS_RATIO * np.quantile(matched, 0.05, axis=0)).any())
