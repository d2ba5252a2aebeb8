"""The first guesses: every shift at every scale, at a low resolution."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from gapkit.annotations.geometry import Size, size_of
from gapkit.thermal.registration.structure import Pyramid, as_complex
from gapkit.thermal.registration.warp import Warp, scaling

OVERHANG = 0.3  # of the narrower view, which may lie outside the wider on each side
SCALE_STEP = 1.045
SCALES = 0.1, 1.0  # thermal pixels for each RGB pixel
FIELDS, FARTHEST_FIELD = 2, 7  # how many times as wide one view is: always sought, and never
DISTINCT = 0.06  # of the narrower view, between two guesses

Pose = tuple[float, float]  # a scale, and a turn in degrees


def scales_for(rgb: Size, thermal: Size, asked: Sequence[float] = ()) -> list[float]:
    same_field = math.sqrt(math.prod(thermal) / math.prod(rgb))
    low, high = asked or (
        max(min(SCALES[0], same_field / FIELDS), same_field / FARTHEST_FIELD),
        min(max(SCALES[1], same_field * FIELDS), same_field * FARTHEST_FIELD),
    )
    return np.geomspace(low, high, math.ceil(math.log(high / low, SCALE_STEP)) + 1).tolist()


def narrow_side(rgb: Size, thermal: Size, scale: float) -> float:
    """In thermal pixels."""
    return math.sqrt(min(thermal[0], scale * rgb[0]) * min(thermal[1], scale * rgb[1]))


@dataclass(frozen=True, eq=False)
class Scores:
    """How well two frames agree at each shift of one pose. Those of one rig can be summed."""

    values: np.ndarray
    first_shift: np.ndarray
    to_coarse: np.ndarray  # from RGB pixels
    to_thermal: np.ndarray  # from coarse pixels

    def best(self) -> tuple[float, Warp]:
        _, score, _, place = cv2.minMaxLoc(self.values)
        return score, Warp(self.to_thermal @ scaling(1, self.first_shift + place) @ self.to_coarse)


def scores_at(rgb: Pyramid, thermal: Pyramid, pose: Pose, side: int) -> Scores:
    """`side` is that of a square as large as the narrower view, in coarse pixels."""
    scale, turn = pose
    shrink = side / narrow_side(rgb.size, thermal.size, scale)
    ours, theirs = rgb.pooled_edges(shrink * scale), thermal.pooled_edges(shrink)
    sizes = np.array([size_of(ours), size_of(theirs)])
    to_coarse = scaling(sizes[0] / rgb.size)
    if turn:
        turning = cv2.getRotationMatrix2D((sizes[0] / 2).tolist(), turn, 1)
        ours = cv2.warpAffine(ours, turning, size_of(ours))
        to_coarse = np.vstack([turning, [0, 0, 1]]) @ to_coarse
    spare, margin = sizes[1] - sizes[0], (OVERHANG * sizes.min(0)).astype(int)
    first, last = np.minimum(spare, 0) - margin, np.maximum(spare, 0) + margin
    shape = [fft.next_fast_len(n) for n in (sizes.max(0) + margin)[::-1].tolist()]
    spectra = [fft.fft2(as_complex(one), shape) for one in (theirs, ours)]
    every = fft.ifft2(spectra[0] * spectra[1].conj(), overwrite_x=True).real
    columns, rows = (np.arange(a, b + 1) for a, b in zip(first, last, strict=True))
    values = every.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
    power = math.prod(cv2.norm(one) / math.sqrt(one.size) for one in (ours, theirs))
    values /= power * side**2 + 1e-9
    return Scores(values, first, to_coarse, scaling(thermal.size / sizes[1]))


def guesses(
    scores: Iterable[Scores], rgb: Size, thermal: Size, most: int
) -> list[tuple[float, Warp]]:
    """The best that are not the same place at a neighbouring scale, with their scores."""
    kept: list[tuple[float, Warp]] = []
    for score, warp in sorted((one.best() for one in scores), key=lambda found: -found[0]):
        apart = DISTINCT * math.sqrt(np.subtract(*warp.overlap(rgb, thermal)).prod())
        if all(warp.distance(other, rgb, thermal) > apart for _, other in kept):
            kept.append((score, warp))
        if len(kept) == most:
            break
    return kept
