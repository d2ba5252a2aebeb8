"""CVAT's own XML, for images and for video. Its other exports are COCO, YOLO, VOC or masks."""

from collections import defaultdict
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import Category, named_colour
from gapkit.annotations.geometry import Size
from gapkit.annotations.outlines import RunLength, ellipse, rectangle, rotated
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.labels.base import InstanceReader, parsing, stated_frame
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.text import read_xml

Shapes = list[tuple[str, Element]]  # each after its class


def _numbers(shape: Element, *names: str) -> list[float]:
    return [float(shape.attrib[name]) for name in names]


def _points(shape: Element) -> np.ndarray:
    return np.array([point.split(",") for point in shape.attrib["points"].split(";")], float)


def _images(root: Element) -> dict[str, tuple[dict, Shapes]]:
    """Each image's attributes and shapes. A video's frames are named as CVAT exports them."""
    found = {}
    for image in root.iterfind("image"):
        # A project's export keeps each subset's images in a folder of that name.
        subset = image.get("subset") if root.find("meta/project") is not None else None
        name = "/".join(filter(None, [subset, image.attrib["name"]]))
        found[name] = image.attrib, [(shape.get("label", ""), shape) for shape in image]
    frames = defaultdict[int, Shapes](list)
    for track in root.iterfind("track"):
        for shape in track:
            frames[int(shape.attrib["frame"])].append((track.attrib["label"], shape))
    size = {side.tag: side.text for side in root.iterfind("meta//original_size/*")}
    first, last = (int(root.findtext(f"meta/*/{end}_frame") or 0) for end in ("start", "stop"))
    numbers = {*range(first, min(last + 1, first + 10**6)), *frames} if frames else ()
    return found | {f"frame_{n:06}": (size, frames[n]) for n in sorted(numbers)}


class CvatReader(InstanceReader):
    """One annotation file."""

    format = "cvat"

    def __init__(self, files: DatasetFiles, path: Path) -> None:
        super().__init__(files)
        self.path, root = path, read_xml(path)
        with parsing(path):
            images = _images(root)
            listed = list(images.values())
            self.sources = {
                name: listed[row] for name, row in self.resolve([*images], path).items()
            }
        # A skeleton's points are labels too, which have a parent.
        labels = [
            label for label in root.iterfind("meta/*/labels/label") if not label.findtext("parent")
        ]
        colours = {(x.findtext("name") or "").strip(): x.findtext("color") or "" for x in labels}
        self.by_name = {
            name: Category(name, index, named_colour(colour))
            for index, (name, colour) in enumerate(colours.items())
        }

    @classmethod
    def detect(cls, files: DatasetFiles) -> list[Self]:
        found = files.texts_with(r"<annotations[\s>]", files.unclaimed(".xml"))
        return [cls(files, path) for path, _ in found]

    def declared(self) -> list[Category]:
        return list(self.by_name.values())

    def _instance(self, category: Category, shape: Element, frame: Size) -> Instance | None:
        degrees = float(shape.get("rotation", 0))
        if shape.tag == "box":
            corners = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
            if not degrees:
                return Instance(category, checked_box(corners, frame))
            return Instance.from_polygons(category, [rotated(rectangle(*corners), degrees)], frame)
        if shape.tag == "polygon":
            return Instance.from_polygons(category, [_points(shape)], frame)
        if shape.tag == "ellipse":
            ring = ellipse(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"))
            return Instance.from_polygons(category, [rotated(ring, degrees)], frame)
        if shape.tag == "mask":
            left, top, width, height = map(int, _numbers(shape, "left", "top", "width", "height"))
            runs = np.array(shape.attrib["rle"].split(","), int)
            check_pixel_count(self.path, int(runs.sum()), 1)
            patch = np.repeat(np.arange(len(runs), dtype=np.uint8) % 2, runs).reshape(height, width)
            return Instance.outlined(category, RunLength.from_patch(patch, left, top, frame))
        if shape.tag == "skeleton":
            parts = shape.findall("points")
            flags = [
                0 if p.get("outside") == "1" else 1 if p.get("occluded") == "1" else 2
                for p in parts
            ]
            points = np.vstack([_points(part) for part in parts])
            if len(seen := points[np.array(flags) > 0]):
                box = checked_box([*seen.min(0), *seen.max(0)], frame)
                return Instance(category, box, keypoints=np.column_stack([points / frame, flags]))
        self.left_out[f"of the type {shape.tag}"] += 1
        return None

    def annotation(self, source: tuple[dict, Shapes], sample: Sample, size: Size) -> Annotation:
        (image, shapes), instances = source, []
        with parsing(self.path, sample.path.name):
            frame = stated_frame(sample, size, image.get("width"), image.get("height"), self.path)
            for name, shape in sorted(shapes, key=lambda pair: int(pair[1].get("z_order", 0))):
                if shape.get("outside") != "1":
                    category = self.by_name.get(name.strip()) or Category(name.strip() or None, 0)
                    instances.append(self._instance(category, shape, frame))
        return Annotation(list(filter(None, instances)))
