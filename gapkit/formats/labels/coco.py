"""COCO annotation files: boxes, polygons, run-length masks and keypoints."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import mul
from pathlib import Path
from typing import Any, Self

import numpy as np
from pycocotools import mask as rle

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import Category, name_key
from gapkit.annotations.geometry import Size
from gapkit.annotations.outlines import Outline, Polygons, RunLength, rectangle, rotated
from gapkit.errors import GapkitError
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import orientation_of
from gapkit.formats.labels.base import (
    AnnotationWriter,
    Encoded,
    Files,
    Images,
    InstanceReader,
    LabelSet,
    parsing,
    stated_frame,
)
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.text import parse_json, switch
from gapkit.runs.progress import Progress

Record = dict[str, Any]
GEOMETRY = {"id", "image_id", "category_id", "bbox", "segmentation", "keypoints", "iscrowd"}


def blender_name(object_names: Sequence[str]) -> str:
    """A class's name from those of its objects, which Blender numbers as `cone.001`."""
    return Counter(re.sub(r"\.\d{3,}$", "", name) for name in object_names).most_common(1)[0][0]


def _categories(document: Record) -> dict[int, Record]:
    """By id. BlenderProc lists a category again for each of its objects."""
    by_id = defaultdict(list)
    for record in document["categories"]:
        by_id[int(float(record["id"]))].append(record)
    found = {}
    for coco_id, records in sorted(by_id.items()):
        listed = [
            "" if record["name"] is None else str(record["name"]).strip() for record in records
        ]
        of_objects = len(listed) > 1 or records[0].get("supercategory") == "coco_annotations"
        found[coco_id] = records[0] | {"name": blender_name(listed) if of_objects else listed[0]}
    return found


def _outline(segmentation: Any, frame: Size) -> Outline | None:
    if isinstance(segmentation, dict):
        return RunLength.from_coco(segmentation)
    lists = (
        segmentation if not segmentation or isinstance(segmentation[0], list) else [segmentation]
    )
    rings = [np.array(ring, float).reshape(-1, 2) / frame for ring in lists or [] if len(ring) >= 6]
    if not all(np.isfinite(ring).all() for ring in rings):
        raise GapkitError("a polygon needs numbers")
    return outline if (outline := Polygons(rings).clipped()).rings else None


class CocoReader(InstanceReader):
    """One annotation file."""

    format = "coco"

    def __init__(self, files: DatasetFiles, path: Path, document: Record) -> None:
        super().__init__(files)
        self.path, by_image = path, defaultdict(list)
        self.document = {k: v for k, v in document.items() if k not in ("images", "annotations")}
        with parsing(path):
            annotations, images = document["annotations"], document["images"]
            for annotation in annotations:
                by_image[str(annotation["image_id"])].append(annotation)
            for name, row in self.resolve([image["file_name"] for image in images], path).items():
                self.sources[name] = images[row], by_image[str(images[row]["id"])]
            if not self.sources:
                return
            self.document["categories"] = list((records := _categories(document)).values())
            used = {int(float(annotation["category_id"])) for annotation in annotations}
            # Some exports list the supercategory or the background as a category of its own.
            headings = {
                r.get("supercategory")
                for r in records.values()
                if r.get("supercategory") != r["name"]
            }
            kept = [
                (coco_id, record["name"] or None)
                for coco_id, record in records.items()
                if coco_id in used
                or not (record["name"] in headings or name_key(record["name"]) == "background")
            ]
            self.by_id = {i: Category(name, n, coco_id=i) for n, (i, name) in enumerate(kept)}
            self.predicted = any(float(found.get("score") or 1) < 1 for found in annotations)
            # CVAT marks each brush mask as a crowd, though it is one object.
            self.from_cvat = any("occluded" in (a.get("attributes") or ()) for a in annotations)
            self.from_label_studio = path.name == "result.json" or "Label Studio" in str(
                document.get("info")
            )

    @classmethod
    def detect(cls, files: DatasetFiles) -> list[Self]:
        texts = files.texts_with('"images"|"annotations"', files.unclaimed(".json"))
        documents = ((path, parse_json(text, path)) for path, text in texts)
        return [
            cls(files, path, document)
            for path, document in documents
            if isinstance(document, dict) and {"images", "annotations"} <= document.keys()
        ]

    def declared(self) -> list[Category]:
        return list(self.by_id.values())

    def _instance(self, record: Record, frame: Size) -> Instance:
        if not (category := self.by_id.get(int(float(record["category_id"])))):
            raise GapkitError(
                f"category {record['category_id']} is not among the file's categories"
            )
        if is_bitmap := isinstance(segmentation := record.get("segmentation"), dict):
            check_pixel_count(self.path, *map(int, segmentation["size"][::-1]))
        outline, extras = (
            _outline(segmentation, frame),
            {k: record[k] for k in record.keys() - GEOMETRY},
        )
        if bbox := record.get("bbox"):
            left, top, width, height = map(float, bbox)
            corners = left, top, left + width, top + height
            attributes = extras.get("attributes") if self.from_cvat else None
            if attributes and not outline and (degrees := float(attributes.get("rotation") or 0)):
                outline = Polygons([rotated(rectangle(*corners), degrees) / frame]).clipped()
                extras["attributes"], bbox = attributes | {"rotation": 0}, None
        box = checked_box(corners, frame) if bbox else outline and outline.bounds()
        if not box:
            raise GapkitError("it has neither a bbox nor a segmentation")
        if (area := extras.pop("area", None)) is not None:
            # As a share of its box, which holds at any scale.
            box_area = (box[2] - box[0]) * (box[3] - box[1]) * frame[0] * frame[1]
            extras["area"] = float(area) / max(box_area, 1e-9)
        listed = record.get("keypoints")
        keypoints = np.array(listed, float).reshape(-1, 3) / (*frame, 1) if listed else None
        is_crowd = switch(record.get("iscrowd")) and not (is_bitmap and self.from_cvat)
        return Instance(category, box, outline, keypoints, is_crowd, extras=extras)

    def annotation(self, source: Any, sample: Sample, size: Size) -> Annotation:
        (image, records), instances = source, []
        with parsing(self.path):
            width, height = image.get("width"), image.get("height")
            # Label Studio states the stored size of a turned photograph, but draws on it upright.
            if (
                self.from_label_studio
                and (width, height) == size[::-1]
                and orientation_of(sample.path) > 4
            ):
                width, height = size
            frame = stated_frame(sample, size, width, height, self.path)
        for record in records:
            with parsing(self.path, f"annotation {record.get('id', '?')} of {sample.path.name}"):
                instances.append(self._instance(record, frame))
        return Annotation(instances, extras=image)

    def read(self, images: Images, progress: Progress) -> LabelSet:
        header = self.path.name, self.document
        return replace(super().read(images, progress), predicted=self.predicted, header=header)


def _listed(values: np.ndarray) -> list[float]:
    return (values.round(3) + 0.0).ravel().tolist()


def coco_ids(categories: Sequence[Category]) -> dict[Category, int]:
    """Their own where all have one, and else their index from 1."""
    has_ids = all(category.coco_id is not None for category in categories)
    return {c: (c.coco_id or 0) if has_ids else (c.index or 0) + 1 for c in categories}


class CocoWriter(AnnotationWriter):
    def __init__(self, labels: LabelSet, task: str | None = None) -> None:
        super().__init__(labels, task)
        self.as_read, self.ids = labels.format == "coco", coco_ids(labels.categories)
        instances = labels.instances
        self.keypoints = {
            i.category: len(i.keypoints) for i in instances if i.keypoints is not None
        }

    def _record(self, instance: Instance, size: Size) -> Record:
        left, top, right, bottom = map(mul, instance.box, size * 2)
        box = left, top, right - left, bottom - top
        record = dict(instance.extras or {}) if self.as_read else {}
        outline = instance.outline if self.task != "boxes" else None
        area = record.get("area", 1) * box[2] * box[3]
        if isinstance(outline, Polygons):
            record["segmentation"] = [_listed(ring * size) for ring in outline.rings]
            area = outline.area() * size[0] * size[1]
        elif outline:
            record["segmentation"] = runs = RunLength.encode(outline.draw(size)).runs
            area = rle.area(runs)
        else:
            record["segmentation"] = []  # CVAT refuses an annotation without the field.
        if instance.keypoints is not None:
            record["keypoints"] = _listed(instance.keypoints * (*size, 1))
            record["keypoints"][2::3] = flags = (
                instance.keypoints[:, 2].round().astype(int).tolist()
            )
            record["num_keypoints"] = sum(map(bool, flags))
        record |= {"category_id": self.ids[instance.category], "bbox": _listed(np.array(box))}
        return record | {"area": round(float(area), 3), "iscrowd": int(instance.ignored)}

    def encode(self, annotation: Annotation, image: str, size: Size) -> Encoded:
        record = dict(annotation.extras or {}) if self.as_read else {}
        record |= {"file_name": image, "width": size[0], "height": size[1]}
        return Encoded(record=(record, [self._record(found, size) for found in annotation.objects]))

    def _category(self, category: Category) -> Record:
        points = list(map(str, range(self.keypoints.get(category, 0))))
        record = {"id": self.ids[category], "name": str(category)}
        return record | ({"keypoints": points, "skeleton": []} if points else {})

    def finish(self, records: Sequence[Any]) -> Files:
        images, annotations = list[Record](), list[Record]()
        for image_id, (image, objects) in enumerate(records, 1):
            images.append(image | {"id": image_id})
            numbered = enumerate(objects, len(annotations) + 1)
            annotations += [found | {"id": n, "image_id": image_id} for n, found in numbered]
        plain = {"info": {}, "categories": list(map(self._category, self.categories))}
        name, document = (self.as_read and self.header) or ("annotations.json", plain)
        content = json.dumps(document | {"images": images, "annotations": annotations})
        return {f"labels/{name}": content}
