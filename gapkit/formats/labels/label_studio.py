"""Label Studio's JSON and JSON-MIN exports. Its others are COCO, YOLO or VOC."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.outlines import RunLength, ellipse, rectangle, rotated
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import IMAGE_SUFFIXES, Sample
from gapkit.formats.labels.base import InstanceReader, parsing, stated_frame
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.text import parse_json

Region = dict[str, Any]


def _image_name(task: dict) -> str | None:
    """The first field that names an image: an upload, a local file or a URL."""
    for value in (task.get("data") or task).values():
        if isinstance(value, str):
            name = unquote(value.partition("?d=")[2] or value.partition("?")[0])
            if Path(name).suffix.lower() in IMAGE_SUFFIXES:
                return f"/{name.lstrip('/')}"
    return None


def _regions(task: dict) -> list[Region] | None:
    """Those of its last annotation; None if nobody has annotated it."""
    if "data" not in task:  # JSON-MIN has them under the names of the labelling controls.
        lists = (value for value in task.values() if isinstance(value, list))
        found = [item for items in lists for item in items if isinstance(item, dict)]
        return found if found or task.get("annotation_id") else None
    done = [found for found in task.get("annotations") or [] if not found.get("was_cancelled")]
    # A shape and its label may be two results with one id.
    by_id = defaultdict[Any, Region](dict)
    for row, result in enumerate(done[-1]["result"] if done else []):
        if "original_width" in result:
            by_id[result.get("id", row)] |= result | result["value"]
    return list(by_id.values()) if done else None


def decode_brush(encoded: list[int], count: int) -> np.ndarray:
    """A brush's `count` RGBA values, from Label Studio's run-length bit stream."""
    bits, place = (np.unpackbits(np.array(encoded, np.uint8)) + ord("0")).tobytes(), 0

    def read(length: int) -> int:
        nonlocal place
        place += length
        return int(bits[place - length : place], 2)

    if read(32) != count:
        raise ValueError("a brush does not fit its image")
    word, lengths = read(5) + 1, [read(4) + 1 for _ in range(4)]
    values, done = np.zeros(count, np.uint8), 0
    while done < count:
        repeated, run = read(1), read(lengths[read(2)]) + 1
        values[done : done + run] = read(word) if repeated else [read(word) for _ in range(run)]
        done += run
    return values


class LabelStudioReader(InstanceReader):
    """One exported file. Coordinates are percentages of the upright image."""

    format = "label studio"

    def __init__(self, files: DatasetFiles, path: Path, tasks: list[dict]) -> None:
        super().__init__(files)
        self.path = path
        with parsing(path):
            pairs = ((_image_name(task), _regions(task)) for task in tasks)
            done = {name: regions for name, regions in pairs if name and regions is not None}
            listed = list(done.values())
            self.sources = {name: listed[row] for name, row in self.resolve([*done], path).items()}

    @classmethod
    def detect(cls, files: DatasetFiles) -> list[Self]:
        texts = files.texts_with('"original_width"', files.unclaimed(".json"))
        documents = ((path, parse_json(text, path)) for path, text in texts)
        return [cls(files, path, tasks) for path, tasks in documents if isinstance(tasks, list)]

    def _instances(self, region: Region, frame: Size) -> Iterator[Instance]:
        listed = [value for key, value in region.items() if key.endswith("labels") and value]
        category = Category(listed[0][0].strip()) if listed else Category(None, 0)
        unit, degrees = np.divide(frame, 100), region.get("rotation") or 0
        corner = unit * (region.get("x", 0), region.get("y", 0))
        if "rle" in region:
            check_pixel_count(self.path, *frame)
            alpha = decode_brush(region["rle"], 4 * frame[0] * frame[1])[3::4].reshape(frame[::-1])
            yield Instance.outlined(category, RunLength.encode(alpha > alpha.max() // 2))
        elif len(region.get("points", ())) > 2:
            yield Instance.from_polygons(category, [np.multiply(region["points"], unit)], frame)
        elif "radiusX" in region:
            ring = ellipse(corner, unit * (region["radiusX"], region["radiusY"]))
            yield Instance.from_polygons(category, [rotated(ring, degrees)], frame)
        elif "height" in region:
            corners = [*corner, *corner + unit * (region["width"], region["height"])]
            if degrees:  # about its first corner
                yield Instance.from_polygons(
                    category, [rotated(rectangle(*corners), degrees, corner)], frame
                )
            else:
                yield Instance(category, checked_box(corners, frame))
        else:
            self.left_out[f"of the type {region.get('type', 'keypoint')}"] += 1

    def annotation(self, source: list[Region], sample: Sample, size: Size) -> Annotation:
        instances: list[Instance] = []
        with parsing(self.path, sample.path.name):
            for region in source:
                stated = region.get("original_width"), region.get("original_height")
                instances += self._instances(region, stated_frame(sample, size, *stated, self.path))
        return Annotation(instances)
