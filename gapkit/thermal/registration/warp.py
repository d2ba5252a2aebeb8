"""Maps between an RGB frame and a thermal one. A pixel's centre lies at whole x and y."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

from gapkit.annotations.geometry import Size

NODES = 9  # along each side of the thermal frame
PLAIN_PX = 2.5  # perspective that moves points by less is left to the bend


def scaling(factors: float | np.ndarray, shift: float | np.ndarray = 0) -> np.ndarray:
    """What resizing does to pixel centres, and then a shift."""
    matrix = np.diag([*np.broadcast_to(factors, 2), 1.0])
    matrix[:2, 2] = (matrix.diagonal()[:2] - 1) / 2 + shift
    return matrix


def scale_of(matrix: np.ndarray) -> float:
    return float(abs(np.linalg.det(matrix[:2, :2] / matrix[2, 2])) ** 0.5)


def through(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For points of shape (..., 2)."""
    return cv2.perspectiveTransform(points.reshape(1, -1, 2), matrix).reshape(points.shape)


def lattice(low: np.ndarray | int, high: np.ndarray | Size, count: int = NODES) -> np.ndarray:
    """(count, count, 2) points that span a rectangle."""
    return np.dstack(np.meshgrid(*np.linspace(low + np.zeros(2), high, count).T))


def inside(points: np.ndarray, size: Size) -> np.ndarray:
    """(H, W) bool: which of these points lie on a frame."""
    return cv2.inRange(points, np.full(2, -0.5), np.subtract(size, 0.5)) > 0


def _flat(points: np.ndarray) -> np.ndarray:
    return points.astype(float).reshape(-1, 2)


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second, axis=-1).mean())


def _similarity(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The best scale, turn and shift, which are a straight line in complex numbers."""
    factor, shift = np.polyfit(_flat(start) @ [1, 1j], _flat(end) @ [1, 1j], 1)
    rows = [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    return np.array([*rows, [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Warp:
    """The thermal pixel p shows the RGB point that `matrix` takes to p + bend(p)."""

    matrix: np.ndarray
    # In thermal pixels, on a lattice over the thermal frame: lens distortion and parallax.
    bend: np.ndarray = field(default_factory=lambda: np.zeros((NODES, NODES, 2)))

    @classmethod
    def of(cls, nodes: np.ndarray, rgb: Size, thermal: Size) -> "Warp":
        """From each node's RGB point. The matrix is the plainest that fits the shared view."""
        bent = cls(_similarity(nodes, lattice(0, thermal))).showing(nodes, thermal)
        shown = bent.sources(shared := lattice(*bent.overlap(rgb, thermal)), thermal)
        plain, full = _similarity(shown, shared), cv2.findHomography(_flat(shown), _flat(shared))[0]
        if full is not None and _apart(through(plain, shown), through(full, shown)) > PLAIN_PX:
            return cls(full).showing(nodes, thermal)
        return cls(plain).showing(nodes, thermal)

    @classmethod
    def from_dict(cls, stored: Mapping) -> "Warp":
        return cls(np.array(stored["transform"]), np.array(stored["bend"]))

    def to_dict(self) -> dict[str, list]:
        return {"transform": self.matrix.tolist(), "bend": self.bend.round(2).tolist()}

    def nodes(self, thermal: Size) -> np.ndarray:
        return through(np.linalg.inv(self.matrix), lattice(0, thermal) + self.bend)

    def showing(self, nodes: np.ndarray, thermal: Size) -> "Warp":
        """This matrix, bent so that the nodes show these RGB points."""
        return Warp(self.matrix, through(self.matrix, nodes) - lattice(0, thermal))

    def overlap(self, rgb: Size, thermal: Size) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the part of the thermal frame that the RGB frame sees."""
        corners = through(self.matrix, lattice(0, rgb, 2)).reshape(-1, 2)
        low = corners.min(0).clip(0, np.subtract(thermal, 1))
        return low, corners.max(0).clip(low + 1, thermal)

    def sources(self, points: np.ndarray, thermal: Size) -> np.ndarray:
        """The RGB points that these (H, W, 2) thermal points show."""
        points = points.astype(np.float32, copy=False)
        if self.bend.any():
            places = points * np.divide(NODES - 1, thermal, dtype=np.float32)
            options = {"interpolation": cv2.INTER_LINEAR, "borderMode": cv2.BORDER_REPLICATE}
            points = points + cv2.remap(self.bend.astype(np.float32), places, None, **options)  # type: ignore[call-overload]
        return through(np.linalg.inv(self.matrix), points)

    def distance(self, other: "Warp", rgb: Size, thermal: Size) -> float:
        """The mean, in thermal pixels, between the two matrices."""
        points = lattice(*self.overlap(rgb, thermal), 5)
        return _apart(through(other.matrix @ np.linalg.inv(self.matrix), points), points)


def pixel_grid(size: Size) -> np.ndarray:
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))
