"""Refining a coarse warp: block matching, and one smooth deformation fitted to all the scores.

A block on a straight edge has no information along it (the aperture problem), and a block of noise
has none at all. So no block is reduced to its best shift. The fit maximises the blocks' whole score
surfaces by Newton steps, under a prior that prefers a similarity transform.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from gapkit.thermal.registration.structure import Pair, as_complex, edge_field
from gapkit.thermal.registration.warp import Warp, inside, lattice, pixel_grid, scale_of, scaling

BLOCK_PX, MAX_SHIFT_PX = 16, 4
SHARPNESS = 2.0  # log-likelihood for a score of one standard deviation
BLUR_SIGMAS = (2.0, 2.0, 1.4, 1.4, 1.0, 1.0)  # on the score surfaces, for each Newton step
BUMPS = 4  # Gaussian radial basis functions along each side, for parallax
# The prior standard deviation of each basis term, in units of half the overlap's side.
PRIOR_SIGMAS = np.array(
    [0.1] * 4  # shift, scale and rotation
    + [0.006] * 2  # aspect ratio and shear
    + [0.004] * 2  # perspective
    + [0.006]  # radial distortion
    + [0.007] * 2 * BUMPS**2
)
GLOBAL_TERMS = 9  # those before the bumps: a homography and radial distortion
SHIFTS = pixel_grid((2 * MAX_SHIFT_PX + 1,) * 2).reshape(-1, 2) - MAX_SHIFT_PX


def _basis(points: np.ndarray) -> np.ndarray:
    """(..., 2, terms): the displacement by each term, at points normalised to about -1 to 1."""
    x, y = np.moveaxis(points, -1, 0)
    ones, zeros, radial = np.ones_like(x), np.zeros_like(x), x * x + y * y - 1
    centres = lattice(-1, (1, 1), BUMPS).reshape(-1, 2)
    bumps = np.exp(-np.square(points[..., None, :] - centres).sum(-1) * (BUMPS - 1) ** 2 / 4)
    dx = np.stack([ones, zeros, x, -y, x, y, x * x, x * y, x * radial], -1)
    dy = np.stack([zeros, ones, y, x, -y, x, x * y, y * y, y * radial], -1)
    rows = [dx, bumps, 0 * bumps], [dy, 0 * bumps, bumps]
    return np.stack([np.concatenate(row, -1) for row in rows], -2)


def _score_surfaces(rgb_edges: np.ndarray, thermal_edges: np.ndarray) -> np.ndarray:
    """(blocks, shifts): the correlation of each thermal block with the RGB edges at each shift."""
    window = (BLOCK_PX + 2 * MAX_SHIFT_PX,) * 2
    areas = sliding_window_view(np.pad(rgb_edges, MAX_SHIFT_PX), window)[::BLOCK_PX, ::BLOCK_PX]
    blocks = sliding_window_view(thermal_edges, (BLOCK_PX, BLOCK_PX))[::BLOCK_PX, ::BLOCK_PX]
    scores = fft.ifft2(fft.fft2(areas) * fft.fft2(blocks, window).conj()).real
    return scores[..., : 2 * MAX_SHIFT_PX + 1, : 2 * MAX_SHIFT_PX + 1].reshape(-1, len(SHIFTS))


def _significance(edge_pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """A z-score: the correlation at zero shift, in standard deviations of that at all shifts."""
    cross = np.sum([fft.fft2(rgb) * fft.fft2(thermal).conj() for rgb, thermal in edge_pairs], 0)
    return float(cross.real.sum() / (np.linalg.norm(cross) / math.sqrt(2) + 1e-9))


def _derivatives(
    likelihoods: np.ndarray, shifts: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and curvature of each block's blurred log-likelihood, at its current shift.

    The curvature is clipped to zero in a trough.
    """
    offsets = (SHIFTS - shifts[:, None]) / sigma
    kernel = np.exp(-np.einsum("bsk,bsk->bs", offsets, offsets).clip(0, 60) / 2)
    # The likelihood is 1 beyond a surface's edge, which also lets a block match nothing.
    excess = kernel * (likelihoods - 1)
    weights = excess / np.maximum(excess.sum(1, keepdims=True) + 2 * np.pi * sigma**2, 1e-3)
    weighted = offsets * weights[..., None]
    mean = (weights[:, None] @ offsets)[:, 0]
    curvature = weights.sum(1)[:, None, None] * np.eye(2) - weighted.swapaxes(1, 2) @ offsets
    values, axes = np.linalg.eigh(curvature + mean[:, :, None] * mean[:, None])
    return mean / sigma, (axes * values.clip(0, 1)[:, None]) @ axes.swapaxes(1, 2) / sigma**2


class Refinement:
    """The fit for one pair of frames, or for several pairs of one rig, with their scores summed."""

    def __init__(self, pairs: Sequence[Pair], start: Warp) -> None:
        self.pairs, self.start = pairs, start
        self.rgb_size, self.thermal_size = (frame.size for frame in pairs[0])
        self.low, self.high = start.overlap(self.rgb_size, self.thermal_size)
        self.half_side = math.sqrt((self.high - self.low).prod()) / 2
        self.coefficients = np.zeros(len(PRIOR_SIGMAS))
        self._node_basis = self._basis_at(lattice(0, self.thermal_size))
        # Both caches are keyed by resolution. The second holds only until the warp changes.
        self._thermal_edges: dict[int, tuple[np.ndarray, list[np.ndarray]]] = {}
        self._edges: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}

    def _basis_at(self, points: np.ndarray) -> np.ndarray:
        # The polynomial terms would diverge far outside the overlap.
        clipped = points.clip(self.low - self.half_side / 2, self.high + self.half_side / 2)
        return _basis((clipped - (self.low + self.high) / 2) / self.half_side)

    @property
    def _deformed(self) -> Warp:
        """The starting matrix, with the whole fit in the bend."""
        return Warp(self.start.matrix, self.start.bend + self._node_basis @ self.coefficients)

    @property
    def warp(self) -> Warp:
        nodes = self._deformed.nodes(self.thermal_size)
        return Warp.from_nodes(nodes, self.rgb_size, self.thermal_size)

    def _edge_pairs(self, side: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each pair's RGB and thermal edge fields over the overlap, about `side` pixels a side."""
        extent, zoom = self.high - self.low, side / (2 * self.half_side)
        if side not in self._thermal_edges:
            size = BLOCK_PX * (extent * zoom / BLOCK_PX).round().clip(1, 64).astype(int)
            points = cv2.transform(pixel_grid(size), scaling(extent / size, self.low)[:2])
            fields = [edge_field(thermal.sample(points, zoom)) for _, thermal in self.pairs]
            self._thermal_edges[side] = points, list(map(as_complex, fields))
        if side not in self._edges:
            points, thermal_edges = self._thermal_edges[side]
            rgb_points = self._deformed.to_rgb(points, self.thermal_size)
            valid, rgb_zoom = inside(rgb_points, self.rgb_size), zoom * scale_of(self.start.matrix)
            fields = [edge_field(rgb.sample(rgb_points, rgb_zoom)) for rgb, _ in self.pairs]
            rgb_edges = [as_complex(field) * valid for field in fields]
            self._edges[side] = list(zip(rgb_edges, thermal_edges, strict=True))
        return self._edges[side]

    def step(self, side: int) -> None:
        """Match blocks at a resolution of `side` pixels, and update the fit."""
        scores = np.sum([_score_surfaces(*pair) for pair in self._edge_pairs(side)], 0)
        scores /= scores.std() + 1e-9
        # A block without edges is no evidence against any shift, or it would push the fit away.
        score_variances = np.square(scores).mean(1, keepdims=True).clip(max=1)
        evidence = SHARPNESS * scores - score_variances * SHARPNESS**2 / 2
        likelihoods = (1 + np.exp(evidence.clip(max=30))) / 2
        points = self._thermal_edges[side][0]
        pixel_size = (self.high - self.low) / points.shape[1::-1]
        middles = slice(BLOCK_PX // 2, None, BLOCK_PX)
        centres = points[middles, middles].reshape(-1, 2) - pixel_size / 2
        basis, before = self._basis_at(centres) / pixel_size[:, None], self.coefficients
        flat = basis.reshape(-1, len(PRIOR_SIGMAS))
        for sigma in BLUR_SIGMAS:
            shifts = basis @ (self.coefficients - before)
            gradient, curvature = _derivatives(likelihoods, shifts, sigma)
            # A heavy-tailed prior: distortion is usually mild, but strong evidence may override it.
            variances = (PRIOR_SIGMAS * self.half_side) ** 2
            variances[:GLOBAL_TERMS] += self.coefficients[:GLOBAL_TERMS] ** 2 / 2
            precision = flat.T @ (curvature @ basis).reshape(flat.shape) + np.diag(1 / variances)
            ascent = flat.T @ gradient.ravel() - self.coefficients / variances
            update = np.linalg.solve(precision, ascent)
            damping = min(1, 1.5 * sigma / (np.abs(basis @ update).max() + 1e-9))
            self.coefficients = self.coefficients + update * damping
        self._edges.clear()

    def significance(self, side: int) -> float:
        """The z-score of the current warp, at a resolution of `side` pixels."""
        return _significance(self._edge_pairs(side))
