"""From a guess to a warp: blocks are matched, and one smooth map is fitted to all their scores.

A block on a straight edge says nothing along it, and a block of noise nothing at all. So no block
votes for a shift. The map climbs the blocks' whole score surfaces, under a prior that prefers a
plain scale and turn.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from gapkit.thermal.registration.structure import Pair, as_complex, edges
from gapkit.thermal.registration.warp import Warp, inside, lattice, pixel_grid, scale_of, scaling

BLOCK, REACH = 16, 4  # pixels
SHARPNESS = 2.0  # log-likelihood for a score of one standard deviation
WIDTHS = (2.0, 2.0, 1.4, 1.4, 1.0, 1.0)  # of the blur on the score surfaces, step by step
BUMPS = 4  # along each side, for parallax
# What is expected of each term, in halves of the shared view's side.
PRIORS = np.array([*[0.1] * 4, *[0.006] * 2, *[0.004] * 2, 0.006, *[0.007] * 2 * BUMPS**2])
LENS = 9  # so many terms make a homography and a lens
SHIFTS = pixel_grid((2 * REACH + 1,) * 2).reshape(-1, 2) - REACH


def _terms(points: np.ndarray) -> np.ndarray:
    """(..., 2, terms): how each term moves points, which are about -1 to 1."""
    x, y = np.moveaxis(points, -1, 0)
    one, zero, radial = np.ones_like(x), np.zeros_like(x), x * x + y * y - 1
    centres = lattice(-1, (1, 1), BUMPS).reshape(-1, 2)
    bumps = np.exp(-np.square(points[..., None, :] - centres).sum(-1) * (BUMPS - 1) ** 2 / 4)
    across = np.stack([one, zero, x, -y, x, y, x * x, x * y, x * radial], -1)
    down = np.stack([zero, one, y, x, -y, x, x * y, y * y, y * radial], -1)
    parts = [across, bumps, 0 * bumps], [down, 0 * bumps, bumps]
    return np.stack([np.concatenate(part, -1) for part in parts], -2)


def _surfaces(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(blocks, shifts): the score of each block of `theirs` against `ours` at each shift."""
    window = (BLOCK + 2 * REACH,) * 2
    around = sliding_window_view(np.pad(ours, REACH), window)[::BLOCK, ::BLOCK]
    blocks = sliding_window_view(theirs, (BLOCK, BLOCK))[::BLOCK, ::BLOCK]
    scores = fft.ifft2(fft.fft2(around) * fft.fft2(blocks, window).conj()).real
    return scores[..., : 2 * REACH + 1, : 2 * REACH + 1].reshape(-1, len(SHIFTS))


def _significance(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Their agreement, in standard deviations of what it is at all other shifts."""
    cross = np.sum([fft.fft2(ours) * fft.fft2(theirs).conj() for ours, theirs in pairs], 0)
    return float(cross.real.sum() / (np.linalg.norm(cross) / math.sqrt(2) + 1e-9))


def _slopes(likely: np.ndarray, at: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Each blurred surface's gradient and curvature at a shift. A trough has no curvature."""
    away = (SHIFTS - at[:, None]) / width
    kernel = np.exp(-np.einsum("bsk,bsk->bs", away, away).clip(0, 60) / 2)
    # A surface is 1 beyond its edge, which also lets a block match nothing.
    excess = kernel * (likely - 1)
    shares = excess / np.maximum(excess.sum(1, keepdims=True) + 2 * np.pi * width**2, 1e-3)
    weighted = away * shares[..., None]
    mean = (shares[:, None] @ away)[:, 0]
    bent = shares.sum(1)[:, None, None] * np.eye(2) - weighted.swapaxes(1, 2) @ away
    values, axes = np.linalg.eigh(bent + mean[:, :, None] * mean[:, None])
    return mean / width, (axes * values.clip(0, 1)[:, None]) @ axes.swapaxes(1, 2) / width**2


class Refinement:
    """Of one pair of frames, or of several from one rig, whose scores are then summed."""

    def __init__(self, pairs: Sequence[Pair], start: Warp) -> None:
        self.pairs, self.start = pairs, start
        self.rgb, self.thermal = (frame.size for frame in pairs[0])
        self.low, self.high = start.overlap(self.rgb, self.thermal)
        self.unit = math.sqrt((self.high - self.low).prod()) / 2
        self.amounts = np.zeros(len(PRIORS))
        self._at_nodes = self._terms(lattice(0, self.thermal))
        self._thermal_edges: dict[int, tuple[np.ndarray, list[np.ndarray]]] = {}
        self._edges: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}

    def _terms(self, points: np.ndarray) -> np.ndarray:
        # Beyond what both frames see, the terms would only run wild.
        near = points.clip(self.low - self.unit / 2, self.high + self.unit / 2)
        return _terms((near - (self.low + self.high) / 2) / self.unit)

    @property
    def _bent(self) -> Warp:
        return Warp(self.start.matrix, self.start.bend + self._at_nodes @ self.amounts)

    @property
    def warp(self) -> Warp:
        return Warp.of(self._bent.nodes(self.thermal), self.rgb, self.thermal)

    def _both(self, side: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each pair's edges over the shared view, at about `side` pixels a side."""
        extent, zoom = self.high - self.low, side / (2 * self.unit)
        if side not in self._thermal_edges:
            size = BLOCK * (extent * zoom / BLOCK).round().clip(1, 64).astype(int)
            points = cv2.transform(pixel_grid(size), scaling(extent / size, self.low)[:2])
            own = [as_complex(edges(frame.sampled(points, zoom))) for _, frame in self.pairs]
            self._thermal_edges[side] = points, own
        if side not in self._edges:
            points, theirs = self._thermal_edges[side]
            sources = self._bent.sources(points, self.thermal)
            seen, zoom = inside(sources, self.rgb), zoom * scale_of(self.start.matrix)
            ours = [as_complex(edges(rgb.sampled(sources, zoom))) * seen for rgb, _ in self.pairs]
            self._edges[side] = list(zip(ours, theirs, strict=True))
        return self._edges[side]

    def step(self, side: int) -> None:
        """Match blocks, and fit to them."""
        scores = np.sum([_surfaces(*pair) for pair in self._both(side)], 0)
        evidence = SHARPNESS * scores / (scores.std() + 1e-9) - SHARPNESS**2 / 2
        likely, points = (1 + np.exp(evidence.clip(max=30))) / 2, self._thermal_edges[side][0]
        pixel = (self.high - self.low) / points.shape[1::-1]
        centres = points[BLOCK // 2 :: BLOCK, BLOCK // 2 :: BLOCK].reshape(-1, 2) - pixel / 2
        terms, before = self._terms(centres) / pixel[:, None], self.amounts
        flat = terms.reshape(-1, len(PRIORS))
        for width in WIDTHS:
            gradient, curvature = _slopes(likely, terms @ (self.amounts - before), width)
            # Heavy tails: a lens is usually mild, but a term that the blocks insist on is let go.
            variances = (PRIORS * self.unit) ** 2
            variances[:LENS] += self.amounts[:LENS] ** 2 / 2
            precision = flat.T @ (curvature @ terms).reshape(flat.shape) + np.diag(1 / variances)
            climb = np.linalg.solve(precision, flat.T @ gradient.ravel() - self.amounts / variances)
            longest = np.abs(terms @ climb).max()
            self.amounts = self.amounts + climb * min(1, 1.5 * width / (longest + 1e-9))
        self._edges.clear()

    def significance(self, side: int) -> float:
        return _significance(self._both(side))
