"""What the values in a set's mask files stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gapkit.annotations.boxes import UNLABELLED
from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import scale_to
from gapkit.datasets.classes import Category, colour_key, plain
from gapkit.formats.labels.class_lists import Entry
from gapkit.formats.labels.mask_values import COLOUR, NAN, Decoding, MaskValues
from gapkit.formats.labels.pairing import is_instances
from gapkit.runs.parallel import parallel_map

BACKGROUND_NAMES = {"background", "bg"}
# These are the background only at value 0 or in black.
GROUND_NAMES = BACKGROUND_NAMES | {"soil", "ground", "other", "others", "none", "void"}
GROUND_NAMES |= {"unlabeled", "unlabelled"}
NOTHING = Category(None, background=True)
INSTANCES_A_CLASS = 1000  # as Cityscapes numbers them
FEW_CLASSES = 64  # below it, values are class numbers and 255 is not one

Kinds = dict[int, Category | None]  # None for a value that marks pixels as not labelled
File = tuple[Path, Size, str | None]  # with its image's size, and the class in its name


@dataclass(frozen=True, eq=False)
class Layer:
    path: Path
    kinds: Kinds


def _objects(legend: Sequence[Entry]) -> list[str]:
    return [entry.name for entry in legend if plain(entry.name) not in GROUND_NAMES]


def _by_number(legend: Sequence[Entry], values: set[int]) -> dict[int, Entry]:
    """A bare list of the objects alone, as for boxes, is counted from 1 in masks."""
    bare = not any(entry.numbered or entry.colour is not None for entry in legend)
    from_one = bare and NAN not in values and len(_objects(legend)) == len(legend) in values | {1}
    return {entry.number + from_one: entry for entry in legend}


def _kinds(
    values: set[int], palette: dict[int, int], legend: Sequence[Entry], by_colour: bool
) -> Kinds:
    numbers = _by_number(legend, values)
    colours = {entry.colour: entry for entry in legend if entry.colour is not None}
    has_void = not by_colour and max(values - {0, NAN, UNLABELLED}, default=255) < FEW_CLASSES
    kinds: Kinds = {}
    for value in sorted(values):
        is_colour = by_colour or value >= COLOUR
        colour = palette.get(value, value) if not is_colour and value < 256 else value
        keys = [str(value)] * (not is_colour) + [colour_key(colour)] * (
            is_colour or 0 <= value < 256
        )
        entry = colours.get(colour) or (None if is_colour else numbers.get(value))
        empty = value == (NAN if NAN in values else 0)
        if entry:
            grounds = GROUND_NAMES if empty else BACKGROUND_NAMES
            kinds[value] = Category(entry.name, tuple(keys), plain(entry.name) in grounds)
        else:
            kinds[value] = (
                None if has_void and value == UNLABELLED else Category(None, tuple(keys), empty)
            )
    return kinds


def _collated(kinds: Kinds, instances: set[int], legend: Sequence[Entry]) -> Kinds:
    """Instances as their classes: by the legend, by their thousands, or else all as one."""
    if all(kind and kind.name for kind in map(kinds.get, instances)):
        return kinds
    if INSTANCES_A_CLASS <= max(instances) < COLOUR and len(instances) < max(instances) / 2:
        classes = {v: v // INSTANCES_A_CLASS if v >= INSTANCES_A_CLASS else v for v in kinds}
        by_class = _kinds({*classes.values()}, {}, legend, False)
        return {value: by_class[classes[value]] for value in kinds}
    [name] = objects if len(objects := _objects(legend)) == 1 else [""]
    return kinds | dict.fromkeys(instances, Category(name or None, ("1",)))


def _census(file: File) -> MaskValues:
    path, size, _ = file
    census = MaskValues.of(path, is_instances(path))
    scale_to(size, census.size, path)
    return census


def read_layers(
    files: Sequence[File], legend: Sequence[Entry], censuses: Sequence[MaskValues] = ()
) -> tuple[list[Layer], list[Category], Decoding]:
    """A layer for each file, the classes that the set has, and how its files are to be read."""
    censuses = censuses or list(parallel_map(_census, files))
    decoding = Decoding.of(censuses)
    present = [decoding.present(census) for census in censuses]
    values = set().union(*present)
    painted = values - {NAN if NAN in values else 0}
    palette = {index: colour for one in censuses for index, colour in one.palette.items()}
    kinds = _kinds(values, palette, legend, decoding.by_colour)
    if all(is_instances(path) for path, _, _ in files):
        kinds = _collated(kinds, painted, legend)
    elif len(painted) == len(objects := _objects(legend)) == 1:
        kinds |= {value: replace(kinds[value] or NOTHING, name=objects[0]) for value in painted}
    layers = []
    for (path, _, name), own in zip(files, present, strict=True):
        of_file: Kinds = {value: Category(name) if value in painted else NOTHING for value in own}
        layers.append(Layer(path, of_file if name else {value: kinds[value] for value in own}))
    used = {kind for layer in layers for kind in layer.kinds.values() if kind}
    names = {kind.name for kind in used} - {None}
    unused = [Category(name) for name in _objects(legend) if names and name not in names]
    return layers, [*sorted(used, key=str), *unused], decoding
