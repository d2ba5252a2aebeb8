"""Choosing some of a set's items."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    return [items[index] for index in np.random.default_rng(seed).permutation(len(items))]


def spaced(items: Sequence[Item], limit: int) -> Sequence[Item]:
    """At most `limit` evenly spaced items, so that every date and plot is covered."""
    return items[:: math.ceil(len(items) / limit) or 1]
