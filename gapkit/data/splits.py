"""Telling pictures of one scene by their content, and holding images out without leaking them."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from gapkit.data.images import is_linear

THUMBNAIL_PX = 96
SAME_PICTURE = 0.9
OVERLAPPING = 0.12
NEIGHBOURS = 3  # how many frames on in name order an overlap is looked for
HELD_OUT_SHARE = 0.2
MIN_TO_HOLD_OUT = 10


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Local detail at unit length, which renaming, resizing and recompression leave alone."""
    grey = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
    grey = np.sqrt(grey) if is_linear(pixels) else grey
    small = cv2.resize(grey, (THUMBNAIL_PX, THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / max(float(np.linalg.norm(detail)), 1e-3)


def same_picture(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """(n, m) for two lists of thumbnails."""
    rows, columns = (np.reshape(side, (len(side), THUMBNAIL_PX**2)) for side in (first, second))
    return rows @ columns.T > SAME_PICTURE


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The best correlation at any shift: high for two frames of one moving camera."""
    cross = np.fft.rfft2(first) * np.fft.rfft2(second).conj()
    return float(np.fft.irfft2(cross / (np.abs(cross) + 1e-9)).max())


def scene_groups(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """A group number for each image, given in name order. Copies and video neighbours share one."""
    linked = same_picture(thumbnails, thumbnails)
    for first in range(len(thumbnails)):
        for second in range(first + 1, min(first + 1 + NEIGHBOURS, len(thumbnails))):
            linked[first, second] |= _overlap(thumbnails[first], thumbnails[second]) > OVERLAPPING
    return connected_components(linked, directed=False)[1]


def hold_out(groups: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Which images to set aside: whole groups, with a fair share of the labelled images.

    No seed is taken, so that every search on a folder spares the same images.
    """
    held = np.zeros(len(groups), bool)
    order = np.random.default_rng(0).permutation(np.unique(groups))
    enough_labels = labelled.sum() >= MIN_TO_HOLD_OUT
    for pool in (labelled, np.ones_like(labelled)):
        if pool.sum() < MIN_TO_HOLD_OUT:
            continue
        wanted = np.ceil(HELD_OUT_SHARE * pool.sum())
        for group in order:
            members = groups == group
            spends_scarce_labels = (members & labelled).any() and not enough_labels
            fits = ((held | members) & pool).sum() <= 1.5 * wanted
            needed = (held & pool).sum() < wanted and (members & pool).any()
            if needed and fits and not spends_scarce_labels:
                held |= members
    return held
