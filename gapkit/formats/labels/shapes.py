"""The objects in YOLO, COCO and Pascal VOC labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gapkit.annotations.boxes import Outline, covered
from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import scale_to
from gapkit.datasets.classes import Category
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.files import Sample
from gapkit.formats.labels import voc, yolo
from gapkit.formats.labels.coco import CocoFile, Record
from gapkit.formats.text import number, switch


@dataclass(frozen=True, eq=False)
class Shape:
    kind: Category
    corners: np.ndarray  # left, top, right and bottom, in shares of the frame
    outline: Outline | None = None
    ignored: bool = False


def _around(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points.min(0), points.max(0)])


def _inside(corners: np.ndarray) -> np.ndarray:
    if not np.isfinite(corners).all():
        raise GapkitError("a box needs four numbers")
    if (corners[2:] < corners[:2]).any():
        raise GapkitError("a box cannot have a negative width or height")
    if (corners[:2] > 1).any() or (corners[2:] < 0).any():
        raise GapkitError("the box lies outside its image")
    return corners.clip(0, 1)


def yolo_shapes(path: Path, kinds: dict[int, Category]) -> list[Shape]:
    shapes = []
    for category, values in yolo.read_rows(path, kinds):
        kind = kinds.get(category) or Category(None, (str(category),))
        if yolo.is_polygon(values):
            points = np.reshape(values, (-1, 2))
            shapes.append(Shape(kind, _around(points), [points]))
        else:
            centre, half = np.array(values[:2]), np.array(values[2:4]) / 2
            shapes.append(Shape(kind, np.concatenate([centre - half, centre + half])))
    return shapes


def _voc_shape(thing: ElementTree.Element, frame: Size) -> Shape:
    if not (name := (thing.findtext("name") or "").strip()):
        raise GapkitError("an object has no name")
    ends = [thing.findtext(f"bndbox/{end}") for end in ("xmin", "ymin", "xmax", "ymax")]
    listed = [number(point.text) for point in thing.iterfind("polygon/*") if point.tag[0] in "xy"]
    outline = [np.reshape(listed, (-1, 2)) / frame] if len(listed) >= 6 else None
    if outline and None in ends:
        corners = _around(outline[0])
    else:
        corners = np.array([number(end or "") for end in ends]) / (*frame, *frame)
    difficult = (thing.findtext("difficult") or "").strip().lower() in ("1", "true")
    return Shape(Category(name), _inside(corners), outline, difficult)


def voc_shapes(path: Path, size: Size) -> list[Shape] | None:
    """None if the file is some other XML."""
    place = ""
    try:
        root = ElementTree.fromstring(content := path.read_bytes())
        if root.tag != "annotation":
            return None
        frame = voc.drawn_on(root, path, size)
        starts, shapes = [found.start() for found in re.finditer(rb"<object[\s>]", content)], []
        for index, thing in enumerate(root.iterfind("object")):
            line = content.count(b"\n", 0, starts[index]) + 1 if index < len(starts) else None
            place = f"line {line}: " if line else f"object {index + 1}: "
            shapes.append(_voc_shape(thing, frame))
    except BadFile:
        raise
    except (ElementTree.ParseError, GapkitError, ValueError) as error:
        raise BadFile(path, f"{place}{error}") from error
    return shapes


def coco_kinds(coco: CocoFile) -> dict[str, Category]:
    """By id. A category's place among the others is the number that YOLO would give it."""
    with coco.checked():
        categories = sorted(coco.document["categories"], key=lambda one: float(one["id"]))
        used = {str(one["category_id"]) for one in coco.document["annotations"]}
        # Some exports list the supercategory or the background as a category of its own.
        headings = {"background", "_background_", "__background__"}
        for one in categories:
            headings |= {one.get("supercategory")} - {one["name"]}
        kept = [one for one in categories if str(one["id"]) in used or one["name"] not in headings]
        names = ("" if one["name"] is None else str(one["name"]).strip() for one in kept)
        kinds = (Category(name or None, (str(n),)) for n, name in enumerate(names))
        return {str(one["id"]): kind for one, kind in zip(kept, kinds, strict=True)}


def _coco_shape(annotation: Record, kinds: dict[str, Category], frame: Size) -> Shape:
    if (category := str(annotation["category_id"])) not in kinds:
        raise GapkitError(f"category {category} is not among the file's categories")
    outline = annotation.get("segmentation") or None
    if isinstance(outline, list):
        polygons = outline if isinstance(outline[0], list) else [outline]
        points = (np.array(one, float).reshape(-1, 2) for one in polygons if len(one) >= 6)
        outline = [one / frame for one in points] or None
    if box := annotation.get("bbox"):
        corners = np.array(box, float).reshape(2, 2).cumsum(0).ravel() / (*frame, *frame)
    elif outline:
        pixels = np.argwhere(covered(outline, frame))[:, ::-1]
        corners = (_around(pixels) + np.array([0, 0, 1, 1])) / (*frame, *frame)
    else:
        raise GapkitError("it has neither a bbox nor a segmentation")
    return Shape(kinds[category], _inside(corners), outline, switch(annotation.get("iscrowd")))


def coco_shapes(
    coco: CocoFile, kinds: dict[str, Category], sample: Sample, size: Size
) -> list[Shape]:
    frame, annotations = coco.drawn_on(sample, size), coco.annotations_of(sample)
    scale_to(size, frame, coco.path)
    shapes = []
    for annotation in annotations:
        try:
            with coco.checked():
                shapes.append(_coco_shape(annotation, kinds, frame))
        except GapkitError as error:
            place = f"annotation {annotation.get('id', '?')} of {sample.path.name}"
            raise BadFile(coco.path, f"{place}: {getattr(error, 'cause', error)}") from error
    return shapes


def fullest(files: Sequence[CocoFile], sample: Sample) -> CocoFile | None:
    """Of the COCO files that describe an image, the one that says most."""
    describing = [coco for coco in files if sample.name in coco.records]
    return max(describing, key=lambda coco: len(coco.annotations_of(sample)), default=None)
