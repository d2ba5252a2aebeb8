"""Choosing some of a set's items."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    return [items[index] for index in np.random.default_rng(seed).permutation(len(items))]


def spaced(items: Sequence[Item], most: int) -> Sequence[Item]:
    """An even selection, which meets every date and plot."""
    return items[:: math.ceil(len(items) / most) or 1]
