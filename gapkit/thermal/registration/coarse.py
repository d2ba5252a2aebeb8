"""The coarse search: FFT cross-correlation of edge fields at every scale, at a low resolution."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from gapkit.annotations.geometry import Size, size_of
from gapkit.thermal.registration.structure import Pyramid, as_complex
from gapkit.thermal.registration.warp import Warp, scaling

MAX_OVERHANG = 0.3  # share of the narrower view that may lie outside the wider, on each side
SCALE_STEP = 1.045
DEFAULT_SCALES = 0.1, 1.0  # thermal pixels per RGB pixel
# Ratios between the two fields of view: always searched up to the first, never past the second.
USUAL_FOV_RATIO, MAX_FOV_RATIO = 2, 7
MIN_SEPARATION = 0.06  # between two hypotheses, as a share of the narrower view

Pose = tuple[float, float]  # a scale, and a rotation in degrees


def scales_for(rgb_size: Size, thermal_size: Size, limits: Sequence[float] = ()) -> list[float]:
    """The scales to search, in geometric steps between `limits` or the default ones."""
    same_fov = math.sqrt(math.prod(thermal_size) / math.prod(rgb_size))
    low, high = limits or (
        max(min(DEFAULT_SCALES[0], same_fov / USUAL_FOV_RATIO), same_fov / MAX_FOV_RATIO),
        min(max(DEFAULT_SCALES[1], same_fov * USUAL_FOV_RATIO), same_fov * MAX_FOV_RATIO),
    )
    return np.geomspace(low, high, math.ceil(math.log(high / low, SCALE_STEP)) + 1).tolist()


def narrow_side(rgb_size: Size, thermal_size: Size, scale: float) -> float:
    """The side of a square with the area of the narrower view, in thermal pixels."""
    width = min(thermal_size[0], scale * rgb_size[0])
    height = min(thermal_size[1], scale * rgb_size[1])
    return math.sqrt(width * height)


@dataclass(frozen=True, eq=False)
class ScoreMap:
    """The correlation of two frames at each shift, for one pose. Maps of one rig can be summed."""

    values: np.ndarray
    first_shift: np.ndarray
    to_coarse: np.ndarray  # from RGB pixels
    to_thermal: np.ndarray  # from coarse pixels

    def best(self) -> tuple[float, Warp]:
        _, score, _, peak = cv2.minMaxLoc(self.values)
        return score, Warp(self.to_thermal @ scaling(1, self.first_shift + peak) @ self.to_coarse)


def score_map(rgb: Pyramid, thermal: Pyramid, pose: Pose, side: int) -> ScoreMap:
    """Correlate the two frames, shrunk until their `narrow_side` is `side` pixels."""
    scale, rotation = pose
    shrink = side / narrow_side(rgb.size, thermal.size, scale)
    rgb_edges, thermal_edges = rgb.smoothed_edges(shrink * scale), thermal.smoothed_edges(shrink)
    sizes = np.array([size_of(rgb_edges), size_of(thermal_edges)])
    to_coarse = scaling(sizes[0] / rgb.size)
    if rotation:
        rotate = cv2.getRotationMatrix2D((sizes[0] / 2).tolist(), rotation, 1)
        rgb_edges = cv2.warpAffine(rgb_edges, rotate, size_of(rgb_edges))
        to_coarse = np.vstack([rotate, [0, 0, 1]]) @ to_coarse
    slack, margin = sizes[1] - sizes[0], (MAX_OVERHANG * sizes.min(0)).astype(int)
    first, last = np.minimum(slack, 0) - margin, np.maximum(slack, 0) + margin
    shape = [fft.next_fast_len(n) for n in (sizes.max(0) + margin)[::-1].tolist()]
    spectra = [fft.fft2(as_complex(edges), shape) for edges in (thermal_edges, rgb_edges)]
    correlation = fft.ifft2(spectra[0] * spectra[1].conj(), overwrite_x=True).real
    columns, rows = (np.arange(a, b + 1) for a, b in zip(first, last, strict=True))
    values = correlation.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
    rms = (cv2.norm(edges) / math.sqrt(edges.size) for edges in (rgb_edges, thermal_edges))
    values /= math.prod(rms) * side**2 + 1e-9
    return ScoreMap(values, first, to_coarse, scaling(thermal.size / sizes[1]))


def best_hypotheses(
    maps: Iterable[ScoreMap], rgb_size: Size, thermal_size: Size, count: int
) -> list[tuple[float, Warp]]:
    """The best scores and their warps, after non-maximum suppression across poses."""
    kept: list[tuple[float, Warp]] = []
    for score, warp in sorted((scores.best() for scores in maps), key=lambda peak: -peak[0]):
        overlap_px = math.sqrt(np.subtract(*warp.overlap(rgb_size, thermal_size)).prod())
        distances = (warp.distance(other, rgb_size, thermal_size) for _, other in kept)
        if all(distance > MIN_SEPARATION * overlap_px for distance in distances):
            kept.append((score, warp))
        if len(kept) == count:
            break
    return kept
