"""Everything that is drawn on one folder's images, in the folder's own classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gapkit.data.folders import ImageFolder, Sample
from gapkit.data.images import Size, upright_size
from gapkit.data.labels import pairing, shapes
from gapkit.data.labels.classes import Kind, Vocabulary, colour_key, plain
from gapkit.data.labels.frames import scale_to
from gapkit.data.labels.legends import Entry, read_legend
from gapkit.data.labels.shapes import Shape
from gapkit.data.labels.truth import BOXES, MASKS, UNLABELLED
from gapkit.data.labels.values import COLOUR, NAN, Census, Decoding
from gapkit.errors import BadFile
from gapkit.runs.executor import parallel_map

BACKGROUND_NAMES = {"background", "bg"}
# These are the background only at value 0 or in black.
GROUND_NAMES = {"soil", "ground", "other", "others", "none", "unlabeled", "unlabelled", "void"}
NOTHING = Kind(None, background=True)
INSTANCES_A_CLASS = 1000  # as Cityscapes numbers them


@dataclass(frozen=True, eq=False)
class Layer:
    """A mask file. `kinds` gives each of its values a class, or None where it is not labelled."""

    path: Path
    kinds: dict[int, Kind | None]


@dataclass(frozen=True, eq=False)
class Drawing:
    sample: Sample
    size: Size
    shapes: list[Shape] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)


def _mask_kinds(
    values: set[int], palette: dict[int, int], legend: Sequence[Entry], by_colour: bool
) -> dict[int, Kind | None]:
    """What each value in a set's masks stands for."""
    numbers = {entry.number: entry for entry in legend}
    first = plain(numbers[0].name) if 0 in numbers else ""
    lists_objects = first not in BACKGROUND_NAMES | GROUND_NAMES and NAN not in values
    bare = not any(entry.numbered or entry.colour is not None for entry in legend)
    if lists_objects and bare and len(legend) in values | {1}:
        # A list of the objects alone, as for boxes: the masks then count them from 1.
        numbers = {number + 1: entry for number, entry in numbers.items()}
    colours = {entry.colour: entry for entry in legend if entry.colour is not None}
    objects = values - {0, NAN, UNLABELLED}
    has_void = objects and max(objects) < 64 and UNLABELLED not in numbers and not by_colour
    kinds: dict[int, Kind | None] = {}
    for value in sorted(values):
        is_colour = value >= COLOUR or by_colour
        colour = value if is_colour else palette.get(value, value if 0 <= value < 256 else None)
        keys = [] if is_colour else [str(value)]
        keys += [colour_key(colour)] if colour is not None else []
        entry = colours.get(colour) or (None if is_colour else numbers.get(value))  # type: ignore[arg-type]
        name, empty = entry and entry.name, value == (NAN if NAN in values else 0)
        ground = (
            plain(name) in (GROUND_NAMES if empty else set()) | BACKGROUND_NAMES if name else empty
        )
        void = value == UNLABELLED and has_void and not entry
        kinds[value] = None if void else Kind(name or None, tuple(keys), ground)
    return kinds


class Drawn:
    """Reads a folder's labels. An image whose header cannot be read is left to be named later."""

    def __init__(self, folder: ImageFolder) -> None:
        self.folder, self.coco = folder, pairing.coco_files(folder)
        self.masks: dict[str, list[tuple[str | None, Path]]] = {}
        by_class = pairing.class_masks(folder)
        for sample in folder.samples:
            own = sorted(filter(pairing.is_mask, sample.labels), key=pairing.is_instances)
            if sample.name in by_class and all(map(pairing.is_instances, own)):
                self.masks[sample.name] = [*by_class[sample.name]]
            elif own:
                self.masks[sample.name] = [(None, own[0])]
        self.unreadable: list[BadFile] = []

    @cached_property
    def _sizes(self) -> dict[str, Size]:
        sizes = {}
        for sample in self.folder.samples:
            try:
                sizes[sample.name] = upright_size(sample.path)
            except BadFile as error:
                self.unreadable.append(error)
        return sizes

    @cached_property
    def _shapes(self) -> tuple[list[Drawing], list[Kind]]:
        """Of an image's formats, one that names its classes comes first."""
        legend = read_legend(self.folder, tables=False)
        numbered = {entry.number: Kind(entry.name, (str(entry.number),)) for entry in legend}
        categories = {coco: shapes.coco_kinds(coco) for coco in self.coco}
        drawings, listed = [], dict[Kind, None]()
        for sample in (one for one in self.folder.samples if one.name in self._sizes):
            size, found = self._sizes[sample.name], None
            files = {p.suffix.lower(): p for p in sample.labels if not pairing.is_mask(p)}
            if not (".txt" in files and numbered):
                if coco := shapes.fullest(self.coco, sample):
                    found = shapes.coco_shapes(coco, categories[coco], sample, size)
                    listed |= dict.fromkeys(categories[coco].values())
                elif ".xml" in files:
                    found = shapes.voc_shapes(files[".xml"], size)
            if found is None and ".txt" in files:
                found = shapes.yolo_shapes(files[".txt"], numbered)
                listed |= dict.fromkeys(numbered.values())
            if found is not None:
                drawings.append(Drawing(sample, size, found))
        used = {shape.kind for drawing in drawings for shape in drawing.shapes}
        # VOC numbers no class: its tools go by the class list, or else by the alphabet.
        order = [plain(kind.name or "") for kind in numbered.values()]
        order += sorted({plain(k.name) for k in used if k.name and not k.keys} - {*order})
        keyed = {k: Kind(k.name, k.keys or (str(order.index(plain(str(k)))),)) for k in used}
        for drawing in drawings:
            drawing.shapes[:] = [replace(one, kind=keyed[one.kind]) for one in drawing.shapes]
        return drawings, [*listed, *sorted({*keyed.values()} - {*listed}, key=str)]

    def offers(self) -> list[str]:
        """The tasks that the labels can serve, the one they were drawn for first."""
        drawings = self._shapes[0]
        outlined = [shape.outline is not None for one in drawings for shape in one.shapes]
        if self.masks:
            return [MASKS, BOXES] if drawings else [MASKS]
        return [] if not drawings else [BOXES, MASKS] if all(outlined) else [BOXES]

    def _from_files(self) -> tuple[list[Drawing], list[Kind], Decoding]:
        samples = [s for s in self.folder.samples if s.name in self.masks and s.name in self._sizes]
        files = [(s, name, path) for s in samples for name, path in self.masks[s.name]]

        def count(file: tuple[Sample, str | None, Path]) -> Census:
            census = Census.of(file[2], pairing.is_instances(file[2]))
            scale_to(self._sizes[file[0].name], census.size, file[2])
            return census

        censuses = list(parallel_map(count, files))
        decoding, legend = Decoding.of(censuses), read_legend(self.folder, tables=True)
        present = [decoding.present(census) for census in censuses]
        values, palette = (
            set().union(*present),
            {k: v for c in censuses for k, v in c.palette.items()},
        )
        empty = {NAN} if NAN in values else {0}
        kinds = _mask_kinds(values, palette, legend, decoding.by_colour)
        if all(pairing.is_instances(path) for _, _, path in files):
            kinds = self._collated(kinds, values - empty, legend)
        elif len(values - empty) == len(objects := self._objects(legend)) == 1:
            kinds |= {v: replace(kinds[v] or NOTHING, name=objects[0]) for v in values - empty}
        layers: dict[str, list[Layer]] = {sample.name: [] for sample in samples}
        for (sample, name, path), own in zip(files, present, strict=True):
            whole = Kind(name) if name else None
            table = {v: (NOTHING if v in empty else whole) if whole else kinds[v] for v in own}
            layers[sample.name].append(Layer(path, table))
        drawings = [Drawing(s, self._sizes[s.name], layers=layers[s.name]) for s in samples]
        used = {k for d in drawings for layer in d.layers for k in layer.kinds.values() if k}
        unused = {entry.name for entry in legend} - {kind.name for kind in used}
        unused = {n for n in unused if plain(n) not in BACKGROUND_NAMES | GROUND_NAMES}
        named = any(kind.name for kind in used)
        return (
            drawings,
            [*sorted(used, key=str), *map(Kind, sorted(unused) if named else [])],
            decoding,
        )

    @staticmethod
    def _objects(legend: Sequence[Entry]) -> list[str]:
        return [e.name for e in legend if plain(e.name) not in BACKGROUND_NAMES | GROUND_NAMES]

    def _collated(
        self, kinds: dict[int, Kind | None], instances: set[int], legend: Sequence[Entry]
    ) -> dict[int, Kind | None]:
        """Instances as their classes: by the legend, by their thousands, or else all as one."""
        if all(kind and kind.name for kind in map(kinds.get, instances)):
            return kinds
        if any(INSTANCES_A_CLASS <= value < COLOUR for value in instances) and (
            len(instances) < max(instances) / 2
        ):
            classes = {v: v // INSTANCES_A_CLASS or v for v in kinds}
            by_class = _mask_kinds({*classes.values()}, {}, legend, False)
            return {value: by_class[classes[value]] for value in kinds}
        objects = self._objects(legend)
        return kinds | dict.fromkeys(
            instances, Kind(objects[0] if len(objects) == 1 else None, ("1",))
        )

    def read(self, task: str) -> tuple[list[Drawing], Vocabulary, Decoding]:
        if task == MASKS and self.masks:
            drawings, listed, decoding = self._from_files()
        else:
            (drawings, listed), decoding = self._shapes, Decoding()
            if task == MASKS:  # A mask keeps 0 for the background, so its numbers are one higher.
                after = {k: Kind(k.name, (str(int(k.keys[0]) + 1),)) for k in listed}
                moved = ([replace(s, kind=after[s.kind]) for s in d.shapes] for d in drawings)
                drawings = [replace(d, shapes=s) for d, s in zip(drawings, moved, strict=True)]
                listed = list(after.values())
        used = {shape.kind for drawing in drawings for shape in drawing.shapes}
        used |= {k for d in drawings for layer in d.layers for k in layer.kinds.values() if k}
        return drawings, Vocabulary(str(self.folder.root), listed, used), decoding
