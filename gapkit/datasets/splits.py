"""Holding images out without leaking them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gapkit.datasets.duplicates import near_duplicates

MAX_RUNS = 40
HELD_OUT_SHARE = 0.2
MIN_TO_HOLD_OUT = 10


def _runs(names: Sequence[str], thumbnails: Iterable[np.ndarray]) -> list[int]:
    """A run number for each image. The order is cut where the clock or counter in the names jumps
    furthest, and among equal jumps where the pictures differ most.
    """
    numbers = [int("".join(re.findall("[0-9]", name)) or 0) for name in names]
    dissimilarity = [-float(np.vdot(first, second)) for first, second in pairwise(thumbnails)]
    breaks = list(zip((abs(b - a) for a, b in pairwise(numbers)), dissimilarity, strict=True))
    cuts: list[int] = []
    widest_first = sorted(range(len(breaks)), key=breaks.__getitem__, reverse=True)
    for place in widest_first[: len(names) // 2]:
        # Cuts keep their distance, so that no run is left with most of the images.
        if all(abs(place - cut) >= max(2, len(names) // MAX_RUNS) for cut in cuts):
            cuts.append(place)
    return np.searchsorted(sorted(cuts), range(len(names))).tolist()


def scene_groups(
    names: Sequence[str],
    hashes: Sequence[bytes],
    thumbnails: Iterable[np.ndarray],
    together: Sequence[Hashable] = (),
) -> np.ndarray:
    """A group number for each image, given in name order. Copies and video neighbours share one.

    Parallax hides the overlap of two frames, so the order is cut into runs at its widest breaks.
    Where `together` gives each image a key, such as its plot, the keys take the place of the runs.
    """
    keys: dict[Hashable, int] = {}
    runs = np.array(
        [keys.setdefault(key, len(keys)) for key in together or _runs(names, thumbnails)]
    )
    linked = DisjointSet(range(len(keys)))
    for row, copies in near_duplicates(hashes, hashes):
        for run in set(runs[copies].tolist()):
            linked.merge(int(runs[row]), run)
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(linked[run], len(numbers)) for run in runs.tolist()])


def hold_out(
    groups: np.ndarray, labelled: np.ndarray, at_least_one_group: bool = False
) -> np.ndarray:
    """Which images to set aside: whole groups, with a fair share of the labelled images.

    Nothing is random, so that every search on a folder holds out the same images.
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
        if (
            at_least_one_group
            and not (held & pool).any()
            and len(candidates := np.unique(groups[pool])) > 1
        ):
            held |= groups == min(candidates, key=lambda group: ((groups == group) & pool).sum())
    return held
