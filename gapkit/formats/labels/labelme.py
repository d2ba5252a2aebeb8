"""LabelMe's JSON file beside each image."""

import base64
import io
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.outlines import RunLength, ellipse
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import decoding
from gapkit.formats.labels.base import InstanceReader, parsing, stated_frame
from gapkit.formats.labels.class_lists import ClassLists
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.text import read_json

POLYGONS = ("polygon", "oriented_rectangle", "rotation")


def _patch(encoded: str, path: Path) -> np.ndarray:
    with decoding(path), Image.open(io.BytesIO(base64.b64decode(encoded))) as image:
        check_pixel_count(path, *image.size)
        return np.asarray(image.convert("L")) > 0


class LabelMeReader(InstanceReader):
    format = "labelme"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        paired = [file for file in files.unclaimed(".json") if file.path in files.pairing.owners]
        for path, _ in files.texts_with('"shapes"', paired):
            self.sources |= {sample.name: path for sample in files.pairing.owners[path]}
            files.claimed.add(path)
        if self.sources:
            self.class_list = ClassLists(files).of_any(self.sources.values())

    def annotation(self, source: Path, sample: Sample, size: Size) -> Annotation:
        document = read_json(source)
        # Polygons of one class and group are the parts of one object.
        groups: dict[tuple[Category, Any], Any] = defaultdict(list)
        with parsing(source):
            stated = document.get("imageWidth"), document.get("imageHeight")
            frame = stated_frame(sample, size, *stated, source)
            for row, shape in enumerate(document["shapes"]):
                kind = (shape.get("shape_type") or "polygon").strip().lower()
                category = Category((shape["label"] or "").strip())
                points, alone = np.array(shape["points"], float), (category, f"shape {row}")
                if category.name == "__ignore__" or not category.name:
                    self.left_out[f"labelled {category.name!r}"] += 1
                elif kind == "rectangle":
                    groups[alone] = Instance(
                        category, checked_box([*points.min(0), *points.max(0)], frame)
                    )
                elif kind == "mask":
                    left, top = points[0].astype(int).tolist()
                    bitmap = RunLength.from_patch(_patch(shape["mask"], source), left, top, frame)
                    groups[alone] = Instance.outlined(category, bitmap)
                elif kind == "circle":
                    groups[alone].append(
                        ellipse(points[0], [np.linalg.norm(points[1] - points[0])] * 2)
                    )
                elif kind in POLYGONS and len(points) > 2:
                    group = shape.get("group_id")
                    groups[alone if group is None else (category, group)].append(points)
                else:
                    self.left_out[f"of the type {kind}"] += 1
            return Annotation(
                [
                    Instance.from_polygons(category, found, frame)
                    if isinstance(found, list)
                    else found
                    for (category, _), found in groups.items()
                ]
            )
