"""What the matched frames of one rig say about the frame between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.geometry import Size
from gapkit.thermal.registration.warp import Warp, inside, lattice, scale_of, scaling, through

FEWEST = 4
NOISE_PX, STEADY_PX = 1.5, 3.0  # in thermal pixels: of one match, and of a usable prediction
ALIKE_PX = 8
# Of the weakest matched frames' detail: a frame with less is featureless, not another scene.
FEATURELESS = 0.6


@dataclass(frozen=True, eq=False)
class Neighbour:
    place: float  # in frames from the one in question
    lag: float  # thermal time less RGB time, in RGB frames, less that of the one in question
    nodes: np.ndarray


def predict(neighbours: Sequence[Neighbour], rgb: Size, thermal: Size) -> tuple[Warp, float] | None:
    """The warp and its expected error, unless they do not move as one rig does.

    A rig may creep over time, and shifts with the lag between its shutters when it drives.
    """
    if len(neighbours) < FEWEST:
        return None
    design = np.array([[1, one.place, one.lag] for one in neighbours])
    nodes = np.array([one.nodes for one in neighbours])
    typical = Warp.of(np.median(nodes, 0), rgb, thermal)
    if not (shared := inside(typical.nodes(thermal), rgb)).any():
        return None
    points = nodes[:, shared] * scale_of(typical.matrix)
    # A frame's time may be worth a whole view, but a rig creeps by little from frame to frame.
    prior = np.diag([0, (NOISE_PX / 0.3) ** 2, (NOISE_PX / max(thermal)) ** 2])
    weights = np.ones(len(design))
    for _ in range(4):
        inverse = np.linalg.inv(design.T * weights @ design + prior)
        solver = inverse @ design.T * weights
        left = (hat := design @ solver).diagonal()
        misses = np.linalg.norm(np.tensordot(hat, points, 1) - points, axis=-1).mean(1)
        misses /= np.maximum(1 - left, 0.1)  # as if each had been left out
        weights = 1 / (1 + (misses / (2 * np.median(misses) + NOISE_PX)) ** 4)
    error = float(np.hypot(np.median(misses), NOISE_PX * inverse[0, 0] ** 0.5))
    if error > STEADY_PX or np.quantile(misses, 0.8) > ALIKE_PX:
        return None
    return Warp.of(np.tensordot(solver[0], nodes, 1), rgb, thermal), error


def steadied(
    own: Warp, confidence: float, rig: Warp, error_px: float, rgb: Size, thermal: Size
) -> Warp:
    """The same map, with the rig's matrix and as much of its own shift as is more than noise."""
    shared = lattice(*own.overlap(rgb, thermal))
    shift = (shared - through(rig.matrix, own.sources(shared, thermal))).mean((0, 1))
    shaking = max(error_px**2 - NOISE_PX**2, 1)
    share = shaking / (shaking + (NOISE_PX / confidence) ** 2)
    moved = Warp(scaling(1, share * shift) @ rig.matrix)
    if own.distance(moved, rgb, thermal) > ALIKE_PX:
        return own
    return moved.showing(own.nodes(thermal), thermal)


def featureless(detail: Sequence[float], matched: Sequence[Sequence[float]]) -> bool:
    """By any of the measures, against those of frames that did match."""
    return bool((np.array(detail) < FEATURELESS * np.quantile(matched, 0.05, axis=0)).any())
