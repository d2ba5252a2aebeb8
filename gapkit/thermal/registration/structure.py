"""Image pyramids, and edge orientation fields that do not depend on which side is brighter."""

import math

import cv2
import numpy as np

from gapkit.annotations.geometry import Size, size_of
from gapkit.thermal.registration.warp import scaling

SMOOTHING_PX, NEIGHBOURHOOD_PX = 0.8, 25
ENERGY_FLOOR = 0.2  # of the mean edge energy, so that faint edges are not fully normalised
# Brightness and two colour differences, as a leaf may differ from the soil in colour alone.
OPPONENT_COLOURS = np.array([[0.3, 0.5, 0.2], [1, -1, 0], [0.35, 0.35, -0.7]], np.float32)
MIN_LEVEL_PX, DETAIL_PX = 24, 160


def _local_mean(values: np.ndarray) -> np.ndarray:
    return cv2.blur(values, (NEIGHBOURHOOD_PX, NEIGHBOURHOOD_PX))


def _structure_tensor(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (H, W, 2) double-angle gradients and their (H, W) energy, summed over the channels."""
    channels: np.ndarray = image.astype(np.float32)
    channels = cv2.transform(channels, OPPONENT_COLOURS) if channels.ndim == 3 else channels
    channels = cv2.GaussianBlur(channels, (5, 5), SMOOTHING_PX)
    dx, dy = cv2.Sobel(channels, -1, 1, 0), cv2.Sobel(channels, -1, 0, 1)
    xx, yy, xy = (
        cv2.transform(product, np.ones((1, 3))) if product.ndim == 3 else product
        for product in (dx * dx, dy * dy, dx * dy)
    )
    return cv2.merge([xx - yy, 2 * xy]), xx + yy


def edge_field(image: np.ndarray) -> np.ndarray:
    """(H, W, 2) edge orientations, normalised for contrast.

    The local mean is removed, as crop rows would otherwise match anywhere.
    """
    orientations, energy = _structure_tensor(image)
    norm = energy + _local_mean(energy) + (ENERGY_FLOOR * float(energy.mean()) + 1e-12)
    orientations /= cv2.merge([norm, norm])
    return orientations - _local_mean(orientations)


def as_complex(field: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(field).view(np.complex64)[..., 0]


class Pyramid:
    """A frame at halving resolutions. Scales and points refer to the frame at `size`."""

    def __init__(self, image: np.ndarray, size: Size, max_px: int = 10**9) -> None:
        self.size, levels = size, [image]
        while min(size_of(last := levels[-1])) >= 2 * MIN_LEVEL_PX:
            half = last.shape[1] // 2, last.shape[0] // 2
            levels.append(cv2.resize(last, half, interpolation=cv2.INTER_AREA))
        self.levels = [level for level in levels[:-1] if max(size_of(level)) <= max_px]
        self.levels.append(levels[-1])
        self._smoothed_edges: dict[int, np.ndarray] = {}

    def _level(self, scale: float) -> np.ndarray:
        """The coarsest level that is fine enough for this scale."""
        fine = [level for level in self.levels if level.shape[1] >= 0.9 * scale * self.size[0]]
        return fine[-1] if fine else self.levels[0]

    def size_at(self, scale: float) -> Size:
        width, height = (max(round(side * scale), 2) for side in self.size)
        return width, height

    def resized(self, scale: float) -> np.ndarray:
        return cv2.resize(self._level(scale), self.size_at(scale))

    def sample(self, points: np.ndarray, scale: float) -> np.ndarray:
        """Interpolate the frame at (H, W, 2) points, which lie about `1 / scale` apart."""
        level = self._level(scale)
        on_level = cv2.transform(points, scaling(np.divide(size_of(level), self.size))[:2])
        return cv2.remap(level, on_level, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def smoothed_edges(self, scale: float) -> np.ndarray:
        """The edge field, found at about twice this scale and blurred, to tolerate small errors."""
        if (step := round(2 * math.log2(2 * scale))) not in self._smoothed_edges:
            fine = edge_field(self.resized(2 ** (step / 2)))
            self._smoothed_edges[step] = cv2.GaussianBlur(fine, (5, 5), 1)
        return cv2.resize(self._smoothed_edges[step], self.size_at(scale))

    def detail(self) -> tuple[float, float, float]:
        """The strength, coherence and sharpness of the edges. Noise and blotches lack one."""
        scale = DETAIL_PX / math.sqrt(math.prod(self.size))
        orientations, energy = _structure_tensor(self.resized(scale))
        fine_energy = float(energy.mean()) + 1e-12
        coarse_energy = float(_structure_tensor(self.resized(scale / 2))[1].mean()) + 1e-12
        coherence = float(np.abs(as_complex(_local_mean(orientations))).mean()) / fine_energy
        return fine_energy**0.5, coherence, 1 - coarse_energy / fine_energy / 4


Pair = tuple[Pyramid, Pyramid]  # an RGB frame and a thermal frame
