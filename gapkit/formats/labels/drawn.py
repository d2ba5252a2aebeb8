"""Everything that is drawn on one folder's images, in the folder's own classes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gapkit.annotations.boxes import BOXES, MASKS
from gapkit.annotations.geometry import Size
from gapkit.datasets.classes import Category, Vocabulary, plain
from gapkit.errors import BadFile
from gapkit.formats.files import ImageFolder, Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.labels import pairing, shapes
from gapkit.formats.labels.class_lists import read_legend
from gapkit.formats.labels.mask_classes import Layer, read_layers
from gapkit.formats.labels.mask_values import Decoding
from gapkit.formats.labels.shapes import Shape
from gapkit.runs.progress import SILENT, Progress


@dataclass(frozen=True, eq=False)
class Drawing:
    sample: Sample
    size: Size
    shapes: list[Shape] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)


class Drawn:
    """Reads a folder's labels. An image whose header cannot be read is left to be named later."""

    def __init__(self, folder: ImageFolder, progress: Progress = SILENT) -> None:
        self.progress = progress
        self.folder, self.coco = folder, pairing.coco_files(folder)
        self.masks: dict[str, list[tuple[str | None, Path]]] = {}
        by_class = pairing.class_masks(folder)
        # A word that every image's one mask bears, such as `type` or `L`, is no class.
        words = {name for files in by_class.values() for name, _ in files}
        is_tag = len(words) == 1 and all(len(files) == 1 for files in by_class.values())
        for sample in folder.samples:
            own = sorted(filter(pairing.is_mask, sample.labels), key=pairing.is_instances)
            if sample.name in by_class and all(map(pairing.is_instances, own)):
                files = by_class[sample.name]
                self.masks[sample.name] = [(None if is_tag else name, path) for name, path in files]
            elif own:
                self.masks[sample.name] = [(None, own[0])]
        self.unreadable: list[BadFile] = []

    @cached_property
    def _sizes(self) -> dict[str, Size]:
        sizes = {}
        for sample in self.progress.track("reading", self.folder.samples, len(self.folder.samples)):
            try:
                sizes[sample.name] = upright_size(sample.path)
            except BadFile as error:
                self.unreadable.append(error)
        return sizes

    @cached_property
    def _shapes(self) -> tuple[list[Drawing], list[Category]]:
        """Of an image's formats, one that names its classes comes first."""
        legend = read_legend(self.folder, tables=False)
        numbered = {entry.number: Category(entry.name, (str(entry.number),)) for entry in legend}
        categories = {coco: shapes.coco_kinds(coco) for coco in self.coco}
        drawings, listed = [], dict[Category, None]()
        readable = [one for one in self.folder.samples if one.name in self._sizes]
        for sample in self.progress.track("reading labels", readable, len(readable)):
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
        keyed = {k: Category(k.name, k.keys or (str(order.index(plain(str(k)))),)) for k in used}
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

    def _from_files(self) -> tuple[list[Drawing], list[Category], Decoding]:
        samples = [s for s in self.folder.samples if s.name in self.masks and s.name in self._sizes]
        files = [
            (path, self._sizes[s.name], name) for s in samples for name, path in self.masks[s.name]
        ]
        layers, listed, decoding = read_layers(files, read_legend(self.folder, tables=True))
        each = iter(layers)
        drawings = [
            Drawing(s, self._sizes[s.name], layers=[next(each) for _ in self.masks[s.name]])
            for s in samples
        ]
        return drawings, listed, decoding

    def read(self, task: str) -> tuple[list[Drawing], Vocabulary, Decoding]:
        if task == MASKS and self.masks:
            drawings, listed, decoding = self._from_files()
        else:
            (drawings, listed), decoding = self._shapes, Decoding()
            if task == MASKS:  # A mask keeps 0 for the background, so its numbers are one higher.
                after = {k: Category(k.name, (str(int(k.keys[0]) + 1),)) for k in listed}
                moved = ([replace(s, kind=after[s.kind]) for s in d.shapes] for d in drawings)
                drawings = [replace(d, shapes=s) for d, s in zip(drawings, moved, strict=True)]
                listed = list(after.values())
        used = {shape.kind for drawing in drawings for shape in drawing.shapes}
        used |= {k for d in drawings for layer in d.layers for k in layer.kinds.values() if k}
        return drawings, Vocabulary(str(self.folder.root), listed, used), decoding
