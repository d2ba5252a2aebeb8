"""A class as one dataset has it: its name, number and colour."""

import colorsys
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np

BACKGROUND = "background"
MAX_CLASSES = 250
IGNORE_INDEX = 255  # a mask pixel that is neither trained on nor scored
COLOUR_NAMES = {0xFF0000: "red", 0x00FF00: "green", 0x0000FF: "blue", 0xFFFF00: "yellow"}
COLOUR_NAMES |= {0x00FFFF: "cyan", 0xFF00FF: "magenta", 0xFFFFFF: "white", 0x000000: "black"}


def name_key(name: str) -> str:
    """The same whatever a name's case, separators and Unicode composition."""
    return " ".join(re.sub("[_-]", " ", normalize("NFKC", name)).split()).casefold()


def colour_name(colour: int) -> str:
    return COLOUR_NAMES.get(colour, f"#{colour:06x}")


def named_colour(name: str) -> int | None:
    """The inverse of `colour_name`; None for any other text."""
    if re.fullmatch("#[0-9a-fA-F]{6}", name):
        return int(name[1:], 16)
    return next((colour for colour, known in COLOUR_NAMES.items() if known == name), None)


@dataclass(frozen=True)
class Category:
    """Without a name, a class is known by its index or its colour."""

    name: str | None
    index: int | None = None  # its number in YOLO labels, or its value in masks
    colour: int | None = None  # 0xRRGGBB
    coco_id: int | None = None
    background: bool = False

    @property
    def keys(self) -> list[str]:
        """What an unnamed class is matched by."""
        numbers = [] if self.index is None else [str(self.index)]
        return numbers + ([] if self.colour is None else [colour_name(self.colour)])

    def __str__(self) -> str:
        return self.name or (BACKGROUND if self.background else self.keys[0])


NO_OBJECT = Category(None, background=True)


def _unused(wanted: int | None, taken: set[int], first: int) -> int:
    number = max(taken, default=first - 1) + 1 if wanted is None or wanted in taken else wanted
    taken.add(number)
    return number


def merge_categories(categories: Iterable[Category], first: int = 0) -> dict[Category, Category]:
    """Each class's place in one list, by name. A class keeps its numbers unless they are taken."""
    by_name: dict[str | None, Category] = {}
    indices, ids, merged = set[int](), set[int](), {}
    for category in dict.fromkeys(categories):
        if (key := None if category.background else str(category)) not in by_name:
            wanted = category.index or 0 if category.background else category.index
            index = _unused(wanted, indices, first)
            coco_id = None if category.coco_id is None else _unused(category.coco_id, ids, 1)
            name = category.name if index == category.index else str(category)
            by_name[key] = replace(category, name=name, index=index, coco_id=coco_id)
        merged[category] = by_name[key]
    return merged


def names_by_index(categories: Iterable[Category]) -> list[str]:
    """A class list's lines. An index that no class has is named by its number."""
    names = {category.index or 0: str(category) for category in categories}
    return [names.get(index, str(index)) for index in range(max(names, default=0) + 1)]


def palette(names: Mapping[int, str], colours: Mapping[int, int] | None = None) -> np.ndarray:
    """(256, 3) uint8. A class has its given colour, the one it is named after, or a hue."""
    table, given = np.zeros((256, 3), np.uint8), colours or {}
    objects = (index for index in names if index or index in given)
    for place, index in enumerate(objects):
        if (colour := given.get(index, named_colour(names[index]))) is None:
            table[index] = colorsys.hsv_to_rgb((1 / 3 + 0.618 * place) % 1, 1, 255)
        else:
            table[index] = list(colour.to_bytes(3))
    return table
