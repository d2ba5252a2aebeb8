"""One lens distortion for a rig, from all of its matched frames.

A frame alone shows its distortion only where it has edges, and the fit's prior keeps the rest
straight. The median over the frames has no such gaps, and each frame is then refined from it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gapkit.annotations.geometry import Size
from gapkit.datasets.sampling import spaced
from gapkit.thermal.registration.warp import Warp, fit_similarity, inside, lattice

MIN_FRAMES, MAX_REFINED, ROUNDS = 6, 16, 2
MIN_DISTORTION_PX = 1.5  # on average over the overlap; less is left to each frame's own fit

Lens = np.ndarray  # the bend of a warp whose matrix is a similarity


def _in_overlap(warp: Warp, rgb_size: Size, thermal_size: Size) -> np.ndarray:
    found = inside(warp.nodes(thermal_size), rgb_size)
    return found if found.sum() > 3 else np.ones_like(found)


def with_lens(warp: Warp, lens: Lens, rgb_size: Size, thermal_size: Size) -> Warp:
    """The similarity that, with this lens, comes nearest to the warp."""
    kept = _in_overlap(warp, rgb_size, thermal_size)
    straight = lattice(0, thermal_size) + lens
    return Warp(fit_similarity(warp.nodes(thermal_size)[kept], straight[kept]), lens)


def _distortions(warps: Sequence[Warp], lens: Lens, sizes: tuple[Size, Size]) -> np.ndarray:
    """Each warp's bend, about the similarity that suits it with this lens."""
    similar = (with_lens(warp, lens, *sizes) for warp in warps)
    pairs = zip(similar, warps, strict=True)
    return np.array([s.with_nodes(warp.nodes(sizes[1]), sizes[1]).bend for s, warp in pairs])


def estimate_lens(
    warps: dict[int, Warp],
    sizes: tuple[Size, Size],
    refine: Callable[[Sequence[int], Lens], Sequence[Warp]],
) -> Lens | None:
    """The distortion that these frames share, or None if they share little.

    `refine` fits some of the frames again from a lens, which undoes the prior's shrinkage.
    """
    if len(warps) < MIN_FRAMES:
        return None
    own = _distortions([*warps.values()], np.zeros_like(lattice(0, sizes[1])), sizes)
    lens = np.median(own, 0)
    overlap = np.mean([_in_overlap(warp, *sizes) for warp in warps.values()], 0) >= 0.5
    if not overlap.any():
        return None
    shared_px = np.linalg.norm(lens[overlap], axis=-1).mean()
    scatter_px = np.median(np.linalg.norm((own - lens)[:, overlap], axis=-1).mean(1))
    if shared_px < max(MIN_DISTORTION_PX, scatter_px):
        return None
    for _ in range(ROUNDS):
        lens = np.median(_distortions(refine(spaced([*warps], MAX_REFINED), lens), lens, sizes), 0)
    return lens
