"""Choosing some of a set's items."""

import math
from collections.abc import Sequence

import numpy as np


def shuffled[Item](items: Sequence[Item], seed: int) -> list[Item]:
    return [items[index] for index in np.random.default_rng(seed).permutation(len(items)).tolist()]


def spaced[Item](items: Sequence[Item], limit: int) -> Sequence[Item]:
    """At most `limit` evenly spaced items, so that every date and plot is covered."""
    return items[:: math.ceil(len(items) / limit) or 1]
