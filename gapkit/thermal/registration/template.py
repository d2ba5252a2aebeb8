"""The method of arXiv 2509.19208: multi-scale normalised cross-correlation of translated frames."""

from collections.abc import Sequence

import cv2
import numpy as np

from gapkit.annotations.geometry import size_of
from gapkit.thermal.registration.coarse import SCALE_STEP, narrow_side, scales_for
from gapkit.thermal.registration.structure import Pyramid
from gapkit.thermal.registration.warp import Warp, scaling

COARSE_PX, FINE_PX, FINE_SCALES = 80, 320, 13


def _high_pass(image: np.ndarray, side: int) -> np.ndarray:
    """Convert to grey and remove broad shading, which would correlate at any position."""
    image = image.astype(np.float32)
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return grey - cv2.blur(grey, (side // 8 | 1,) * 2)


def _match_at_scale(
    translated: Pyramid, thermal: Pyramid, scale: float, side: int
) -> tuple[float, Warp]:
    """The best score and its warp. The narrower view is the template, and must fit in the wider."""
    shrink = min(side / narrow_side(translated.size, thermal.size, scale), 1)
    fake = _high_pass(translated.resized(shrink * scale), side)
    real = _high_pass(thermal.resized(shrink), side)
    slack = np.subtract(size_of(fake), size_of(real))
    if slack.prod() < 0:
        return -1, Warp(scaling(scale))
    scene, template, sign = (fake, real, -1) if slack.sum() >= 0 else (real, fake, 1)
    _, score, _, peak = cv2.minMaxLoc(cv2.matchTemplate(scene, template, cv2.TM_CCOEFF_NORMED))
    to_shrunk = scaling(np.divide(size_of(fake), translated.size), sign * np.array(peak))
    return score, Warp(scaling(np.divide(thermal.size, size_of(real))) @ to_shrunk)


def correlate(
    thermal: Pyramid, translated: Sequence[Pyramid], scales: Sequence[float]
) -> tuple[int, Warp]:
    """The index of the best candidate and its warp, by a coarse-to-fine search over scales."""
    # The index is negated so that the first candidate wins a tie.
    _, negated_index, best_scale = max(
        (_match_at_scale(candidate, thermal, scale, COARSE_PX)[0], -index, scale)
        for index, candidate in enumerate(translated)
        for scale in scales_for(candidate.size, thermal.size, scales)
    )
    index = -negated_index
    nearby = best_scale * SCALE_STEP ** np.linspace(-1, 1, FINE_SCALES)
    results = (_match_at_scale(translated[index], thermal, scale, FINE_PX) for scale in nearby)
    return index, max(results, key=lambda result: result[0])[1]
