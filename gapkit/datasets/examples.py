"""Labelled images from several folders, in one list of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gapkit.annotations.boxes import BOXES, MASKS, UNLABELLED, Boxes, Mask, MaskFile
from gapkit.annotations.geometry import Size
from gapkit.datasets.classes import BACKGROUND, Category, agree, plain
from gapkit.errors import BadFile, GapkitError, unknown
from gapkit.formats.files import ImageFolder, Sample
from gapkit.formats.labels.drawn import Drawing, Drawn
from gapkit.formats.labels.mask_values import Decoding
from gapkit.runs.files import file_digest, fingerprint
from gapkit.runs.progress import SILENT, Progress

TASKS = {BOXES: BOXES, "detect": BOXES, "detection": BOXES}
TASKS |= {MASKS: MASKS, "segment": MASKS, "segmentation": MASKS}


@dataclass(frozen=True, eq=False)
class Example:
    sample: Sample
    size: Size  # of the upright image
    truth: Boxes | Mask  # boxes are in shares of the frame
    whole: Size | None = None  # for a tile, the size of its image

    @cached_property
    def label_digest(self) -> str:
        if isinstance(truth := self.truth, Boxes):
            return fingerprint(*(part.tolist() for part in vars(truth).values()))
        files = [(file_digest(f.path), f.decoding, sorted(f.classes.items())) for f in truth.files]
        outlines = [
            (outline if isinstance(outline, dict) else [p.tolist() for p in outline], category)
            for outline, category in truth.outlines
        ]
        return fingerprint(files, outlines)


@dataclass(frozen=True)
class Labelled:
    task: str
    classes: list[str]  # for masks, the first is the background
    examples: list[list[list[Example]]]  # for each group, for each of its folders
    unreadable: list[BadFile]
    aliases: dict[str, str]  # what the first folder alone calls each class

    def named(self, name: str) -> str:
        """The class that a recipe means."""
        known = {plain(alias): own for own, alias in self.aliases.items()}
        known |= {plain(own): own for own in self.classes}
        if plain(name) not in known and len(self.aliases) != 1:
            raise unknown("class in the recipe", name, self.aliases.values())
        return known.get(plain(name)) or next(iter(self.aliases))


def _pick_task(folders: Sequence[Drawn], wanted: str | None) -> str:
    """What the last folders were drawn for, as the real ones come last, if the rest allow it."""
    if wanted and wanted.lower() not in TASKS:
        raise unknown("task", wanted, [BOXES, MASKS])
    offers = [drawn.offers() for drawn in folders]
    for drawn, offer in zip(folders, offers, strict=True):
        if len(drawn.unreadable) == len(drawn.folder.samples):
            raise GapkitError(f"{drawn.folder.root}: no image could be read; {drawn.unreadable[0]}")
        if not offer:
            raise GapkitError(f"{drawn.folder.root}: no labels found (YOLO, COCO, VOC or masks)")
    for task in [TASKS[wanted.lower()]] if wanted else offers[-1]:
        if all(task in offer for offer in offers):
            return task
    pairs = zip(folders, offers, strict=True)
    having = ", ".join(f"{drawn.folder.root} has {' and '.join(offer)}" for drawn, offer in pairs)
    needed = f"this needs {TASKS[wanted.lower()]}" if wanted else "the labels differ in kind"
    raise GapkitError(f"{needed}: {having}")


def _example(
    drawing: Drawing, task: str, index: dict[Category, int], decoding: Decoding
) -> Example:
    shapes = [shape for shape in drawing.shapes if shape.kind in index]
    if task == BOXES:
        corners, classes = [one.corners for one in shapes], [index[one.kind] for one in shapes]
        boxes = Boxes.of(corners, classes, [not one.ignored for one in shapes])
        return Example(drawing.sample, drawing.size, boxes[(boxes.sides > 0).all(1)])
    files = []
    for layer in drawing.layers:
        table = {v: index.get(kind, 0) if kind else UNLABELLED for v, kind in layer.kinds.items()}
        files.append(MaskFile(layer.path, decoding, table))
    outlines = [(shape.outline, index[shape.kind]) for shape in shapes if shape.outline]
    return Example(drawing.sample, drawing.size, Mask(files, outlines))


def read_examples(
    groups: Sequence[Sequence[ImageFolder]],
    task: str | None = None,
    classes: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Labelled:
    """Reads and checks every label. A group is one data set, such as a domain and its tests."""
    drawn = [[Drawn(folder, progress) for folder in group] for group in groups]
    everyone = [one for group in drawn for one in group]
    task = _pick_task(everyone, task)
    read = [[one.read(task) for one in group] for group in drawn]
    vocabularies = [[vocabulary for _, vocabulary, _ in group] for group in read]
    names, matched = agree(vocabularies, [classes] if isinstance(classes, str) else classes)
    if task == MASKS:
        grounds = (k.name for g in vocabularies for one in g for k in one.listed if k.background)
        names = [next(filter(None, grounds), BACKGROUND), *names]
    examples: list[list[list[Example]]] = []
    for group, tables in zip(read, matched, strict=True):
        examples.append([])
        for (drawings, _, decoding), table in zip(group, tables, strict=True):
            index = {kind: names.index(name) for kind, name in table.items() if name in names}
            examples[-1].append([_example(one, task, index, decoding) for one in drawings])
    aliases = {name: str(kind) for kind, name in matched[0][0].items() if name}
    unreadable = [bad for one in everyone for bad in one.unreadable]
    return Labelled(task, names, examples, unreadable, aliases)
