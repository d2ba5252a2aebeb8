"""NVIDIA Omniverse Replicator's BasicWriter: boxes as NumPy arrays, and masks, with JSON names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.categories import NO_OBJECT, Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.masks import MaskLayer
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.labels.base import InstanceReader, ListedMaskReader, check_frame, parsing
from gapkit.formats.labels.mask_values import MaskFile, colour_of, packed
from gapkit.formats.text import read_json

# Each annotator, the one to prefer first, with the suffix of its file of names.
BOX_ANNOTATORS = {"bounding_box_2d_tight": "labels", "bounding_box_2d_loose": "labels"}
SEGMENTATIONS = {"semantic_segmentation": "labels", "instance_segmentation": "semantics_mapping"}
NO_CLASS = {"BACKGROUND", "UNLABELLED"}


def _frame_of(path: Path, annotator: str) -> tuple[Path, str, str] | None:
    """Its render product's folder and prefix, and its frame. An annotator may have a subfolder."""
    if found := re.fullmatch(rf"(.*){annotator}_([\d_]+)", path.stem):
        return path.parent.parent if path.parent.name == annotator else path.parent, *found.groups()  # type: ignore[return-value]
    return None


def _sources(files: DatasetFiles, annotators: dict[str, str], suffixes: Sequence[str]) -> dict:
    """For each image: its annotator, its data file and its file of names."""
    sources: dict[str, tuple[str, Path, Path]] = {}
    candidates = [file.path for file in files.unclaimed(*suffixes)]
    for annotator, names_suffix in annotators.items():
        named = [path for path in candidates if annotator in path.name]
        images = {_frame_of(s.path, "rgb"): s.name for s in files.images} if named else {}
        for path in named:
            frame = _frame_of(path, annotator)
            stem = path.stem.replace(annotator, f"{annotator}_{names_suffix}")
            names = path.with_name(f"{stem}.json")
            if not (frame and frame in images and names in files.others):
                continue
            if images[frame] in sources:
                reason = f"{sources[images[frame]][0]} is read in its place"
                files.passed_over |= dict.fromkeys([path, names], reason)
            else:
                sources[images[frame]] = annotator, path, names
                files.claimed |= {path, names}
    return sources


def _name(labels: Any) -> str:
    """An object with several labels has them all as its name: `cone,obstacle`."""
    return labels if isinstance(labels, str) else labels.get("class") or ",".join(labels.values())


class ReplicatorBoxes(InstanceReader):
    format = "replicator"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        self.sources = _sources(files, BOX_ANNOTATORS, [".npy"])
        self.by_name: dict[str, Category] = {}  # An id holds for one frame alone.
        for file in files.unclaimed(".json") if self.sources else []:
            if "_prim_paths_" in file.path.name:
                files.passed_over[file.path] = "the scene paths of the objects are not labels"

    def declared(self) -> list[Category]:
        return list(self.by_name.values())

    def annotation(self, source: tuple[str, Path, Path], sample: Sample, size: Size) -> Annotation:
        (_, path, names), by_id = source, {}
        with parsing(names):
            for number, labels in sorted((int(k), v) for k, v in read_json(names).items()):
                name = _name(labels)
                by_id[number] = self.by_name.setdefault(name, Category(name, len(self.by_name)))
        with parsing(path):
            rows = np.load(path)[["semanticId", "x_min", "y_min", "x_max", "y_max"]].tolist()
            # A box holds its last pixel. A loose one may lie off the frame.
            return Annotation(
                [
                    Instance(by_id[number], checked_box((left, top, right + 1, bottom + 1), size))
                    for number, left, top, right, bottom in rows
                    if 0 <= right >= left < size[0] and 0 <= bottom >= top < size[1]
                ]
            )


class ReplicatorMasks(ListedMaskReader):
    format = "replicator"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        self.sources = _sources(files, SEGMENTATIONS, [".png", ".npy"])

    def layer(self, source: tuple[str, Path, Path], sample: Sample, size: Size) -> MaskLayer:
        annotator, path, names = source
        per_instance, categories = annotator.startswith("instance"), {}
        if path.suffix == ".png":
            check_frame(size, upright_size(path), path)
        with parsing(names):
            for key, labels in read_json(names).items():
                numbers, name = list(map(int, re.findall(r"\d+", key))), _name(labels)
                value = int(packed(np.array(numbers[:3]))) if len(numbers) > 1 else numbers[0]
                colour = colour_of(value) if len(numbers) > 1 and not per_instance else None
                categories[value] = NO_OBJECT if name in NO_CLASS else Category(name, None, colour)
        return MaskLayer(MaskFile(path), categories, per_instance)
