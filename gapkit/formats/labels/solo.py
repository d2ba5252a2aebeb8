"""Unity Perception's SOLO: a `frame_data.json` for each step, which names its images and masks."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.masks import MaskLayer
from gapkit.annotations.outlines import Bitmap
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.labels.base import InstanceReader, ListedMaskReader, check_frame, parsing
from gapkit.formats.labels.mask_values import MaskFile, colour_of, packed
from gapkit.formats.text import read_json
from gapkit.runs.files import file_digest

BOXES_2D, KEYPOINTS = "BoundingBox2DAnnotation", "KeypointAnnotation"
INSTANCE_MASK, CLASS_MASK = "InstanceSegmentationAnnotation", "SemanticSegmentationAnnotation"
DEFINITIONS, FRAME_FILE = "annotation_definitions.json", ".frame_data.json"
Capture = tuple[Path, dict[str, dict]]  # its frame's file, and its annotations by type


def _type(record: dict) -> str:
    return record["@type"].rpartition(".")[2]


def _captures(files: DatasetFiles, *types: str) -> dict[str, Capture]:
    """By image, for those with any of these annotations."""
    frames = [path for path in files.others if path.name.endswith(FRAME_FILE)]
    images, found = {sample.path: sample.name for sample in files.images} if frames else {}, {}
    for path in frames:
        with parsing(path):
            for capture in read_json(path).get("captures", []):
                by_type = {
                    _type(record): record for record in reversed(capture.get("annotations", []))
                }
                kept = {name: by_type[name] for name in (*types, KEYPOINTS) if name in by_type}
                if (
                    image := images.get(path.parent / capture.get("filename", ""))
                ) and kept.keys() & types:
                    found[image] = path, kept
                    masks = (path.parent / r["filename"] for r in kept.values() if "filename" in r)
                    files.claimed |= {path, *masks}
    return found


@lru_cache(2)
def _values(path: Path, digest: str) -> np.ndarray:
    """Each object of an image asks for the same file in turn."""
    return MaskFile(path).read()


@dataclass(frozen=True, eq=False)
class _Region(Bitmap):
    """The pixels of one colour in an instance mask."""

    path: Path
    value: int

    def pixels(self) -> np.ndarray:
        return (_values(self.path, file_digest(self.path)) == self.value).view(np.uint8)

    def identity(self) -> Any:
        return file_digest(self.path), self.value


class SoloObjects(InstanceReader):
    format = "solo"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        self.sources, listed = _captures(files, BOXES_2D, INSTANCE_MASK), dict[str, int]()
        folders = dict.fromkeys(path.parent.parent for path, _ in self.sources.values())
        for path in filter(Path.is_file, (folder / DEFINITIONS for folder in folders)):
            files.claimed.add(path)
            with parsing(path):
                for definition in read_json(path)["annotationDefinitions"]:
                    spec = (
                        definition.get("spec", [])
                        if _type(definition) in (BOXES_2D, INSTANCE_MASK)
                        else []
                    )
                    listed |= {label["label_name"]: int(label["label_id"]) for label in spec}
        ordered = sorted(listed, key=listed.__getitem__)
        distinct = len({*listed.values()}) == len(listed)
        self.by_name = {
            name: Category(name, index, coco_id=listed[name] if distinct else None)
            for index, name in enumerate(ordered)
        }

    def declared(self) -> list[Category]:
        return list(self.by_name.values())

    def annotation(self, source: Capture, sample: Sample, size: Size) -> Annotation:
        (path, records), instances = source, []
        with parsing(path):
            masked = records.get(INSTANCE_MASK, {}).get("instances", [])
            mask = path.parent / records.get(INSTANCE_MASK, {}).get("filename", "")
            regions = {
                found["instanceId"]: _Region(mask, int(packed(found["color"][:3])))
                for found in (masked if mask.is_file() else [])
            }
            poses = {
                pose["instanceId"]: [
                    [*p.get("location", (0, 0)), p.get("state", 0)] for p in pose["keypoints"]
                ]
                for pose in records.get(KEYPOINTS, {}).get("values", [])
            }
            for found in records[BOXES_2D].get("values", []) if BOXES_2D in records else masked:
                category = self.by_name.get(found["labelName"]) or Category(found["labelName"])
                region, points = (
                    regions.get(found["instanceId"]),
                    np.array(poses.get(found["instanceId"], [[0] * 3])),
                )
                keypoints = points / (*size, 1) if points[:, 2].any() else None
                if "origin" in found:
                    corners = [*found["origin"], *np.add(found["origin"], found["dimension"])]
                    instances.append(
                        Instance(category, checked_box(corners, size), region, keypoints)
                    )
                elif region and (box := region.bounds()):
                    instances.append(Instance(category, box, region, keypoints))
        return Annotation(instances)


class SoloMasks(ListedMaskReader):
    format = "solo"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        self.sources = _captures(files, CLASS_MASK)
        folders = {path.parent for path in files.claimed if path.name.endswith(FRAME_FILE)}
        for file in files.unclaimed(".png") if folders else []:
            if file.path.parent in folders:
                files.passed_over[file.path] = "no annotation that gapkit reads names it"

    def layer(self, source: Capture, sample: Sample, size: Size) -> MaskLayer:
        path, records = source
        with parsing(path):
            mask, listed = (
                path.parent / records[CLASS_MASK]["filename"],
                records[CLASS_MASK].get("instances", []),
            )
            names = {int(packed(found["pixelValue"][:3])): found["labelName"] for found in listed}
        check_frame(size, upright_size(mask), mask)
        return MaskLayer(
            MaskFile(mask), {v: Category(name, None, colour_of(v)) for v, name in names.items()}
        )
