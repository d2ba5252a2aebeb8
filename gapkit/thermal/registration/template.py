"""The method of arXiv 2509.19208: normalised cross-correlation of a translated frame, by scale."""

from collections.abc import Sequence

import cv2
import numpy as np

from gapkit.annotations.geometry import size_of
from gapkit.thermal.registration.coarse import SCALE_STEP, narrow_side, scales_for
from gapkit.thermal.registration.structure import Pyramid
from gapkit.thermal.registration.warp import Warp, scaling

COARSE_PX, FINE_PX, FINE_SCALES = 80, 320, 13


def _grey(picture: np.ndarray, side: int) -> np.ndarray:
    """Less its broad shading, which would correlate at any place."""
    picture = picture.astype(np.float32)
    grey = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    return grey - cv2.blur(grey, (side // 8 | 1,) * 2)


def _at(translated: Pyramid, thermal: Pyramid, scale: float, side: int) -> tuple[float, Warp]:
    """The narrower view is the template, and must lie within the wider."""
    shrink = min(side / narrow_side(translated.size, thermal.size, scale), 1)
    ours, theirs = (
        _grey(translated.picture(shrink * scale), side),
        _grey(thermal.picture(shrink), side),
    )
    spare = np.subtract(size_of(ours), size_of(theirs))
    if spare.prod() < 0:
        return -1, Warp(scaling(scale))
    scene, template, sign = (ours, theirs, -1) if spare.sum() >= 0 else (theirs, ours, 1)
    _, score, _, place = cv2.minMaxLoc(cv2.matchTemplate(scene, template, cv2.TM_CCOEFF_NORMED))
    to_view = scaling(np.divide(size_of(ours), translated.size), sign * np.array(place))
    return score, Warp(scaling(np.divide(thermal.size, size_of(theirs))) @ to_view)


def correlate(
    thermal: Pyramid, translated: Sequence[Pyramid], scales: Sequence[float]
) -> tuple[int, Warp]:
    """The best candidate and its place: every scale coarsely, then those near the best finely."""
    _, number, scale = max(
        (_at(one, thermal, scale, COARSE_PX)[0], -number, scale)
        for number, one in enumerate(translated)
        for scale in scales_for(one.size, thermal.size, scales)
    )
    near = scale * SCALE_STEP ** np.linspace(-1, 1, FINE_SCALES)
    fine = (_at(translated[-number], thermal, one, FINE_PX) for one in near)
    return -number, max(fine, key=lambda found: found[0])[1]
