"""Finding a sample's per-box values, such as class labels."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
from torch import Tensor

PER_BOX = {"classes", "category_id", "category_ids", "iscrowd", "area"}  # beside keys with `label`


def is_per_box(key: object) -> bool:
    return isinstance(key, str) and ("label" in key.lower() or key.lower() in PER_BOX)


def is_plain_list(item: object) -> bool:
    return isinstance(item, list | tuple) and all(isinstance(v, str | Number) for v in item)


def is_values(item: object) -> bool:
    return is_plain_list(item) or (type(item) in (Tensor, np.ndarray) and item.ndim > 0)  # type: ignore[attr-defined]


def class_numbers(labels: Any, classes: Sequence[str]) -> list[int]:
    """Class indices, for recolouring. Names are looked up, and score vectors give their argmax."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    return [
        (classes.index(label) if classes else 0)
        if isinstance(label, str)
        else int(np.argmax(label) if np.size(label) > 1 else np.ravel(label)[0])
        for label in values
    ]
