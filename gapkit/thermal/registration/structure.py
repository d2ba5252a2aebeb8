"""What both bands share: where edges lie and which way they run, whichever side is brighter."""

import math

import cv2
import numpy as np

from gapkit.annotations.geometry import Size, size_of
from gapkit.thermal.registration.warp import scaling

SMOOTHING, NEIGHBOURHOOD = 0.8, 25  # pixels
FAINT = 0.2  # of the mean edge energy: weaker edges are not raised to full strength
# Brightness and two colour differences. A leaf may be as bright as the soil, but not as grey.
OPPONENTS = np.array([[0.3, 0.5, 0.2], [1, -1, 0], [0.35, 0.35, -0.7]], np.float32)
SMALLEST_PX, DETAIL_PX = 24, 160


def _around(values: np.ndarray) -> np.ndarray:
    return cv2.blur(values, (NEIGHBOURHOOD, NEIGHBOURHOOD))


def _tensor(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gradients at twice their angle, (H, W, 2), and their energy, summed over the bands."""
    bands: np.ndarray = picture.astype(np.float32)
    bands = cv2.transform(bands, OPPONENTS) if bands.ndim == 3 else bands
    bands = cv2.GaussianBlur(bands, (5, 5), SMOOTHING)
    across, down = cv2.Sobel(bands, -1, 1, 0), cv2.Sobel(bands, -1, 0, 1)
    parts = across * across, down * down, across * down
    xx, yy, xy = (cv2.transform(one, np.ones((1, 3))) if one.ndim == 3 else one for one in parts)
    return cv2.merge([xx - yy, 2 * xy]), xx + yy


def edges(picture: np.ndarray) -> np.ndarray:
    """(H, W, 2) at even strength, less the local trend, as crop rows would match anywhere."""
    doubled, energy = _tensor(picture)
    norm = energy + _around(energy) + (FAINT * float(energy.mean()) + 1e-12)
    doubled /= cv2.merge([norm, norm])
    return doubled - _around(doubled)


def as_complex(field: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(field).view(np.complex64)[..., 0]


class Pyramid:
    """One frame at every resolution. Scales and points are of the frame at its own `size`."""

    def __init__(self, picture: np.ndarray, size: Size, most_px: int = 10**9) -> None:
        self.size, levels = size, [picture]
        while min(size_of(last := levels[-1])) >= 2 * SMALLEST_PX:
            half = last.shape[1] // 2, last.shape[0] // 2
            levels.append(cv2.resize(last, half, interpolation=cv2.INTER_AREA))
        self.levels = [one for one in levels[:-1] if max(size_of(one)) <= most_px] + levels[-1:]
        self._pooled: dict[int, np.ndarray] = {}

    def _level(self, scale: float) -> np.ndarray:
        fine = [one for one in self.levels if one.shape[1] >= 0.9 * scale * self.size[0]]
        return fine[-1] if fine else self.levels[0]

    def size_at(self, scale: float) -> Size:
        width, height = (max(round(side * scale), 2) for side in self.size)
        return width, height

    def picture(self, scale: float) -> np.ndarray:
        return cv2.resize(self._level(scale), self.size_at(scale))

    def sampled(self, points: np.ndarray, scale: float) -> np.ndarray:
        """At (H, W, 2) points, which lie about `1 / scale` apart."""
        level = self._level(scale)
        places = cv2.transform(points, scaling(np.divide(size_of(level), self.size))[:2])
        return cv2.remap(level, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def pooled_edges(self, scale: float) -> np.ndarray:
        """Found at about twice the resolution and averaged, which forgives small errors."""
        if (step := round(2 * math.log2(2 * scale))) not in self._pooled:
            fine = edges(self.picture(2 ** (step / 2)))
            self._pooled[step] = cv2.GaussianBlur(fine, (5, 5), 1)
        return cv2.resize(self._pooled[step], self.size_at(scale))

    def detail(self) -> tuple[float, float, float]:
        """How strong, how straight and how sharp its edges are. Noise and blotches lack one."""
        scale = DETAIL_PX / math.sqrt(math.prod(self.size))
        doubled, energy = _tensor(self.picture(scale))
        fine, broad = (
            float(one.mean()) + 1e-12 for one in (energy, _tensor(self.picture(scale / 2))[1])
        )
        return (
            fine**0.5,
            float(np.abs(as_complex(_around(doubled))).mean()) / fine,
            1 - broad / fine / 4,
        )


Pair = tuple[Pyramid, Pyramid]  # an RGB frame and a thermal one
