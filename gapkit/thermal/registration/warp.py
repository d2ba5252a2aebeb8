"""Warps between an RGB frame and a thermal frame. Pixel centres lie at integer x and y."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

from gapkit.annotations.geometry import Size

NODES = 9  # control points along each side of the thermal frame
MIN_PERSPECTIVE_PX = 2.5  # perspective that moves points by less is left to the bend


def scaling(factors: float | np.ndarray, shift: float | np.ndarray = 0) -> np.ndarray:
    """The 3x3 matrix that maps pixel centres as a resize does, and then shifts them."""
    matrix = np.diag([*np.broadcast_to(factors, 2), 1.0])
    matrix[:2, 2] = (matrix.diagonal()[:2] - 1) / 2 + shift
    return matrix


def scale_of(matrix: np.ndarray) -> float:
    return float(abs(np.linalg.det(matrix[:2, :2] / matrix[2, 2])) ** 0.5)


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a homography to points of shape (..., 2)."""
    return cv2.perspectiveTransform(points.reshape(1, -1, 2), matrix).reshape(points.shape)


def lattice(low: np.ndarray | int, high: np.ndarray | Size, count: int = NODES) -> np.ndarray:
    """(count, count, 2) evenly spaced points that span a rectangle."""
    return np.dstack(np.meshgrid(*np.linspace(low + np.zeros(2), high, count).T))


def pixel_grid(size: Size) -> np.ndarray:
    """(H, W, 2) float32: the x and y of every pixel."""
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))


def inside(points: np.ndarray, size: Size) -> np.ndarray:
    """(H, W) bool: which of the (H, W, 2) points lie inside a frame of this size."""
    return cv2.inRange(points, np.full(2, -0.5), np.subtract(size, 0.5)) > 0


def _flat(points: np.ndarray) -> np.ndarray:
    return points.astype(float).reshape(-1, 2)


def _mean_distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second, axis=-1).mean())


def fit_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least-squares scale, rotation and shift, which is a linear fit in complex numbers."""
    factor, shift = np.polyfit(_flat(source) @ [1, 1j], _flat(target) @ [1, 1j], 1)
    rows = [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    return np.array([*rows, [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Warp:
    """A homography from RGB to thermal pixels, plus a residual displacement field, the bend.

    Thermal pixel p shows the RGB point that `matrix` maps to p + bend(p).
    """

    matrix: np.ndarray
    # In thermal pixels, on a lattice over the thermal frame: lens distortion and parallax.
    bend: np.ndarray = field(default_factory=lambda: np.zeros((NODES, NODES, 2)))

    @classmethod
    def from_nodes(cls, nodes: np.ndarray, rgb_size: Size, thermal_size: Size) -> Warp:
        """Build a warp from the RGB point of each lattice node.

        The matrix is a similarity, unless a homography fits the overlap clearly better.
        """
        rough = cls(fit_similarity(nodes, lattice(0, thermal_size)))
        rough = rough.with_nodes(nodes, thermal_size)
        thermal_points = lattice(*rough.overlap(rgb_size, thermal_size))
        rgb_points = rough.to_rgb(thermal_points, thermal_size)
        matrix = fit_similarity(rgb_points, thermal_points)
        homography = cv2.findHomography(_flat(rgb_points), _flat(thermal_points))[0]
        if homography is not None:
            perspective_px = _mean_distance(
                transform_points(matrix, rgb_points), transform_points(homography, rgb_points)
            )
            if perspective_px > MIN_PERSPECTIVE_PX:
                matrix = homography
        return cls(matrix).with_nodes(nodes, thermal_size)

    @classmethod
    def from_dict(cls, stored: Mapping) -> Warp:
        return cls(np.array(stored["transform"]), np.array(stored["bend"]))

    def to_dict(self) -> dict[str, list]:
        return {"transform": self.matrix.tolist(), "bend": self.bend.round(2).tolist()}

    def nodes(self, thermal_size: Size) -> np.ndarray:
        """The RGB point of each lattice node."""
        return transform_points(np.linalg.inv(self.matrix), lattice(0, thermal_size) + self.bend)

    def with_nodes(self, nodes: np.ndarray, thermal_size: Size) -> Warp:
        """Keep the matrix, and set the bend so that the lattice maps to these RGB points."""
        return Warp(self.matrix, transform_points(self.matrix, nodes) - lattice(0, thermal_size))

    def overlap(self, rgb_size: Size, thermal_size: Size) -> tuple[np.ndarray, np.ndarray]:
        """The top-left and bottom-right of the thermal region that the RGB frame also covers."""
        corners = transform_points(self.matrix, lattice(0, rgb_size, 2)).reshape(-1, 2)
        low = corners.min(0).clip(0, np.subtract(thermal_size, 1))
        return low, corners.max(0).clip(low + 1, thermal_size)

    def to_rgb(self, points: np.ndarray, thermal_size: Size) -> np.ndarray:
        """Map (H, W, 2) thermal points to the RGB points that they show."""
        points = points.astype(np.float32, copy=False)
        if self.bend.any():
            on_lattice = points * np.divide(NODES - 1, thermal_size, dtype=np.float32)
            options = {"interpolation": cv2.INTER_LINEAR, "borderMode": cv2.BORDER_REPLICATE}
            points = points + cv2.remap(self.bend.astype(np.float32), on_lattice, None, **options)  # type: ignore[call-overload]
        return transform_points(np.linalg.inv(self.matrix), points)

    def distance(self, other: Warp, rgb_size: Size, thermal_size: Size) -> float:
        """The mean distance between the two matrices over the overlap, in thermal pixels."""
        points = lattice(*self.overlap(rgb_size, thermal_size), 5)
        moved = transform_points(other.matrix @ np.linalg.inv(self.matrix), points)
        return _mean_distance(moved, points)
