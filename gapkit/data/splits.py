"""Telling pictures of one scene by their content, and holding images out without leaking them."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from gapkit.data.resizing import is_linear

THUMBNAIL_PX = 96
SAME_PICTURE = 0.97
MOST_RUNS = 40
HELD_OUT_SHARE = 0.2
MIN_TO_HOLD_OUT = 10

Thumbnails = Sequence[np.ndarray] | np.ndarray


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Local detail at unit length, which renaming, resizing and recompression leave alone."""
    grey = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
    grey = np.sqrt(grey) if is_linear(pixels) else grey
    small = cv2.resize(grey, (THUMBNAIL_PX, THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / max(float(np.linalg.norm(detail)), 1e-3)


def same_picture(first: Thumbnails, second: Thumbnails) -> np.ndarray:
    """(n, m) for two lists of thumbnails."""
    rows, columns = (np.reshape(side, (len(side), THUMBNAIL_PX**2)) for side in (first, second))
    return rows @ columns.T > SAME_PICTURE


def has_twin(thumbnails: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> list[bool]:
    """For each thumbnail, whether one of `others` shows the same picture."""
    return [bool(row.any()) for row in same_picture(thumbnails, others)]


def _breaks(names: Sequence[str], thumbnails: Sequence[np.ndarray]) -> list[tuple[int, float]]:
    """How far each image lies from the next: by the clock or counter in its name, then by look."""
    numbers = [int("".join(re.findall("[0-9]", name)) or 0) for name in names]
    unlike = [-float(np.vdot(first, second)) for first, second in pairwise(thumbnails)]
    return list(zip((abs(b - a) for a, b in pairwise(numbers)), unlike, strict=True))


def scene_groups(
    names: Sequence[str], thumbnails: Sequence[np.ndarray], together: Sequence[Hashable] = ()
) -> np.ndarray:
    """A group number for each image, given in name order. Copies and video neighbours share one.

    Parallax hides the overlap of two frames, so the order is cut into runs at its widest breaks.
    Where `together` gives each image a key, such as its plot, the keys take the place of the runs.
    """
    linked, breaks = same_picture(thumbnails, thumbnails), _breaks(names, thumbnails)
    if together:
        firsts = dict(zip(together, range(len(names)), strict=True))
        linked[range(len(names)), [firsts[key] for key in together]] = True
        return connected_components(linked, directed=False)[1]
    cuts: list[int] = []
    widest_first = sorted(range(len(breaks)), key=breaks.__getitem__, reverse=True)
    for place in widest_first[: len(names) // 2]:
        # Cuts keep their distance, so that no run is left with most of the images.
        if all(abs(place - cut) >= max(2, len(names) // MOST_RUNS) for cut in cuts):
            cuts.append(place)
    joined = np.setdiff1d(np.arange(len(breaks)), cuts)
    linked[joined, joined + 1] = True
    return connected_components(linked, directed=False)[1]


def hold_out(groups: np.ndarray, labelled: np.ndarray, at_any_share: bool = False) -> np.ndarray:
    """Which images to set aside: whole groups, with a fair share of the labelled images.

    Nothing is random, so that every search on a folder spares the same images.
    With `at_any_share`, the smallest group goes where every group is too large.
    """
    held = np.zeros(len(groups), bool)
    # Golden-ratio steps spread any number of picks evenly, so both sides see every date and plot.
    numbers = np.unique(groups)
    order = numbers[np.argsort((np.arange(1, len(numbers) + 1) * 0.618034) % 1)]
    enough_labels = labelled.sum() >= MIN_TO_HOLD_OUT
    for pool in (labelled, np.ones_like(labelled)):
        if pool.sum() < MIN_TO_HOLD_OUT:
            continue
        wanted = np.ceil(HELD_OUT_SHARE * pool.sum())
        for group in order:
            members = groups == group
            spends_scarce_labels = (members & labelled).any() and not enough_labels
            fits = ((held | members) & pool).sum() <= 1.25 * wanted
            needed = (held & pool).sum() < wanted and (members & pool).any()
            if needed and fits and not spends_scarce_labels:
                held |= members
        if at_any_share and not (held & pool).any() and len(own := np.unique(groups[pool])) > 1:
            held |= groups == min(own, key=lambda group: ((groups == group) & pool).sum())
    return held
