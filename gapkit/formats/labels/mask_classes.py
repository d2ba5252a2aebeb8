"""Which class each value in a set's mask files stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gapkit.annotations.categories import IGNORE_INDEX, NO_OBJECT, Category, name_key
from gapkit.annotations.masks import MaskLayer
from gapkit.formats import names
from gapkit.formats.labels.class_lists import Entry
from gapkit.formats.labels.mask_values import COLOUR, NAN, Decoding, MaskFile, MaskValues, colour_of

INSTANCE_WORDS = {"instance", "instances", "object"}
BACKGROUND_NAMES = {"background", "bg"}
# These are the background only at value 0 or in black.
BACKGROUND_LIKE_NAMES = BACKGROUND_NAMES | {"soil", "ground", "other", "others", "none", "void"}
BACKGROUND_LIKE_NAMES |= {"unlabeled", "unlabelled"}
INSTANCES_PER_CLASS = 1000  # as Cityscapes numbers them
MAX_CLASS_NUMBER = 63  # up to it, values are class numbers; above it, they are grey levels

ByValue = dict[int, Category | None]  # None for a value that marks pixels to ignore


def is_instance_mask(path: Path) -> bool:
    # `plantID` is how Helios names a map of instances.
    named = f"{path.parent.name} {path.stem}"
    return bool(INSTANCE_WORDS.intersection(names.words(named)) or re.search("[a-z]ID", named))


@dataclass(frozen=True)
class InspectedMask:
    path: Path
    values: MaskValues
    name: str | None = None  # of its one class, where its path gives that


def _objects(legend: Sequence[Entry]) -> list[str]:
    return [entry.name for entry in legend if name_key(entry.name) not in BACKGROUND_LIKE_NAMES]


def _by_number(legend: Sequence[Entry], values: set[int]) -> dict[int, Entry]:
    """A bare list of the objects alone, as for boxes, is counted from 1 in masks."""
    bare = not any(entry.numbered or entry.colour is not None for entry in legend)
    from_one = bare and NAN not in values and len(_objects(legend)) == len(legend) in values | {1}
    return {entry.number + from_one: entry for entry in legend}


def _categories(
    values: set[int],
    empty: set[int],
    palette: dict[int, int],
    legend: Sequence[Entry],
    by_colour: bool,
) -> ByValue:
    numbers = _by_number(legend, values)
    colours = {entry.colour: entry for entry in legend if entry.colour is not None}
    largest = max(values - {0, NAN, IGNORE_INDEX}, default=IGNORE_INDEX)
    has_void = not by_colour and largest <= MAX_CLASS_NUMBER
    found: ByValue = {}
    for value in sorted(values):
        is_colour = by_colour or value >= COLOUR
        shown = is_colour or value in palette or 0 <= value < 256
        colour = colour_of(value if is_colour else palette.get(value, value)) if shown else None
        entry = (shown and colours.get(colour or 0)) or (None if is_colour else numbers.get(value))
        index = value if 0 <= value < COLOUR and (value < 256 or not is_colour) else None
        if not is_colour and value not in palette and value <= MAX_CLASS_NUMBER:
            colour = None  # A class number has no colour of its own.
        if entry:
            backgrounds = BACKGROUND_LIKE_NAMES if value in empty else BACKGROUND_NAMES
            index = entry.number if is_colour and entry.numbered else index
            colour = colour if entry.colour is None else entry.colour
            found[value] = Category(
                entry.name, index, colour, background=name_key(entry.name) in backgrounds
            )
        elif has_void and value == IGNORE_INDEX:
            found[value] = None
        else:
            found[value] = Category(None, index, colour, background=value in empty)
    return found


def _collated(found: ByValue, instances: set[int], legend: Sequence[Entry]) -> ByValue:
    """Instances as their classes: by the legend, by their thousands, or else all as one."""
    if all(category and category.name for category in map(found.get, instances)):
        return found
    if INSTANCES_PER_CLASS <= max(instances) < COLOUR and len(instances) < max(instances) / 2:
        classes = {v: v // INSTANCES_PER_CLASS if v >= INSTANCES_PER_CLASS else v for v in found}
        by_class = _categories({*classes.values()}, {0, NAN}, {}, legend, False)
        return {value: by_class[classes[value]] for value in found}
    [name] = objects if len(objects := _objects(legend)) == 1 else [""]
    return found | dict.fromkeys(instances, Category(name or None, 1))


def _empty_values(
    masks: Sequence[InspectedMask], values: set[int], legend: Sequence[Entry]
) -> set[int]:
    """Beside `nan`, 0 is a class, unless the legend leaves it out or it is Helios's ground."""
    if NAN not in values:
        return {0}
    if legend:
        is_background = all(entry.number for entry in legend)
    else:
        commoner = sum(mask.values.zeros_over_nans for mask in masks) > 0
        is_background = commoner and len(values) > 2 and not is_instance_mask(masks[0].path)
    return {NAN, 0} if is_background else {NAN}


def _in_order(used: set[Category], legend: Sequence[Entry], values: set[int]) -> list[Category]:
    """By number where the classes have one, and else as the legend lists them."""
    present = {category.name for category in used} - {None}
    numbers = {entry.name: number for number, entry in _by_number(legend, values).items()}
    by_colour = any(category.index is None and not category.background for category in used)
    unused = [
        Category(entry.name, None if by_colour else numbers[entry.name], entry.colour)
        for entry in legend
        if present and entry.name in _objects(legend) and entry.name not in present
    ]

    def place(category: Category) -> tuple:
        number = numbers.get(str(category), COLOUR) if category.index is None else category.index
        return not category.background, number, str(category)

    return sorted([*used, *unused], key=place)


def read_layers(
    masks: Sequence[InspectedMask], legend: Sequence[Entry]
) -> tuple[list[MaskLayer], list[Category]]:
    """A layer for each file, and the classes that the set has."""
    decoding = Decoding.of([mask.values for mask in masks])
    present = [decoding.present(mask.values) for mask in masks]
    values = set().union(*present)
    painted = values - (empty := _empty_values(masks, values, legend))
    palette = {index: colour for mask in masks for index, colour in mask.values.palette.items()}
    found = _categories(values, empty, palette, legend, decoding.by_colour)
    if per_instance := all(is_instance_mask(mask.path) for mask in masks):
        found = _collated(found, painted, legend)
    elif len(painted) == len(objects := _objects(legend)) == 1:
        found |= {value: replace(found[value] or NO_OBJECT, name=objects[0]) for value in painted}
    layers = []
    for mask, held in zip(masks, present, strict=True):
        if mask.name:
            by_value: ByValue = {
                v: Category(mask.name) if v in painted else NO_OBJECT for v in held
            }
        else:
            by_value = {value: found[value] for value in held}
        layers.append(MaskLayer(MaskFile(mask.path, decoding), by_value, per_instance))
    used = {category for layer in layers for category in layer.categories.values() if category}
    return layers, _in_order(used, legend, values)
