"""Pascal VOC annotations, with the polygons that some tools add."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.outlines import Polygons, bridged, rectangle, rotated
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.labels.base import (
    AnnotationWriter,
    Encoded,
    Files,
    InstanceReader,
    LabelSet,
    label_path,
    parsing,
    stated_frame,
)
from gapkit.formats.labels.class_lists import ClassLists, class_list_text
from gapkit.formats.text import number, read_xml, switch

CORNERS = ("xmin", "ymin", "xmax", "ymax")
NAMELESS = Category(None, 0)


def _texts(parent: Element, *left_out: str) -> dict[str, str]:
    """The children that hold only text, such as `pose` and `truncated`."""
    return {c.tag: c.text or "" for c in parent if not len(c) and c.tag not in left_out}


def _instance(thing: Element, frame: Size) -> Instance:
    name = (thing.findtext("name") or "").strip()
    category, ends = (
        Category(name) if name else NAMELESS,
        [thing.findtext(f"bndbox/{end}") for end in CORNERS],
    )
    difficult = (thing.findtext("difficult") or "").strip().lower()
    fields: dict[str, Any] = {"ignored": difficult != "unspecified" and switch(difficult)}
    fields["extras"] = _texts(thing, "name", "difficult")
    listed = [number(point.text) for point in thing.iterfind("polygon//*") if point.tag[0] in "xy"]
    if len(listed) >= 6:
        return Instance.from_polygons(category, [listed], frame, **fields)
    corners = [number(end or "") for end in ends]
    # CVAT keeps a rotated box as the unrotated one, and an attribute.
    if degrees := number(thing.findtext("attributes/attribute[name='rotation']/value") or 0):
        return Instance.from_polygons(
            category, [rotated(rectangle(*corners), degrees)], frame, **fields
        )
    return Instance(category, checked_box(corners, frame), **fields)


class VocReader(InstanceReader):
    format = "voc"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        for file in files.unclaimed(".xml"):
            samples = [
                s for s in files.pairing.owners.get(file.path, ()) if s.name not in self.sources
            ]
            # The bytes, as XML declares its own encoding.
            if samples and re.search(
                rb"<annotation[\s>/]", file.path.read_bytes().replace(b"\0", b"")
            ):
                self.sources |= dict.fromkeys((sample.name for sample in samples), file.path)
                files.claimed.add(file.path)
        if self.sources:
            self.class_list = ClassLists(files).of_any(self.sources.values())

    def annotation(self, source: Path, sample: Sample, size: Size) -> Annotation:
        root, instances = read_xml(source), []
        with parsing(source):
            sides = (number(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
            frame = stated_frame(sample, size, next(sides), next(sides), source)
        for row, thing in enumerate(root.iterfind("object")):
            try:
                instances.append(_instance(thing, frame))
            except (GapkitError, ValueError) as error:
                content = source.read_bytes()
                starts = [found.start() for found in re.finditer(rb"<object[\s>]", content)]
                line = content.count(b"\n", 0, starts[row]) + 1 if row < len(starts) else None
                place = f"line {line}" if line else f"object {row + 1}"
                raise BadFile(source, f"{place}: {error}") from error
        if len({instance.category.name is None for instance in instances}) > 1:
            raise BadFile(source, "an object has no name")
        return Annotation(instances, extras=_texts(root, "filename", "path"))


def _add(parent: Element, children: Mapping[str, Any]) -> None:
    for tag, value in children.items():
        child = SubElement(parent, tag)
        if isinstance(value, Mapping):
            _add(child, value)
        else:
            child.text = f"{round(value, 3):.9g}" if isinstance(value, float) else str(value)


class VocWriter(AnnotationWriter):
    def __init__(self, labels: LabelSet, task: str | None = None) -> None:
        super().__init__(labels, task)
        self.as_read = labels.format == "voc"
        instances = labels.instances
        self.polygons = task == "masks" or (
            not task and any(isinstance(i.outline, Polygons) for i in instances)
        )
        self.note_losses(instances, ["outlines"] * self.polygons)

    def _object(self, instance: Instance, size: Size) -> dict[str, Any]:
        extras = instance.extras if self.as_read else {"pose": "Unspecified", "truncated": 0}
        box = dict(zip(CORNERS, np.multiply(instance.box, size * 2).tolist(), strict=True))
        fields = {"name": str(instance.category)} | extras
        fields |= {"difficult": int(instance.ignored), "bndbox": box}
        if self.polygons and instance.outline:
            points = enumerate((bridged(instance.outline.polygons().rings) * size).tolist(), 1)
            fields["polygon"] = {
                f"{a}{n}": v for n, xy in points for a, v in zip("xy", xy, strict=True)
            }
        return fields

    def encode(self, annotation: Annotation, image: str, size: Size) -> Encoded:
        root, sides = Element("annotation"), {"width": size[0], "height": size[1], "depth": 3}
        extras = (self.as_read and annotation.extras) or {}
        _add(root, extras | {"filename": image.rpartition("/")[2], "size": sides})
        for instance in annotation.objects:
            _add(root, {"object": self._object(instance, size)})
        return Encoded({label_path("labels", image, ".xml"): tostring(root, encoding="utf-8")})

    def finish(self, records: Sequence[Any]) -> Files:
        """VOC numbers no class, so the list keeps their order."""
        return {"classes.txt": class_list_text(self.categories)}
