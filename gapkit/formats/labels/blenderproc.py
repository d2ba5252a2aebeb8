"""The segmentation maps in BlenderProc's HDF5 files. Its COCO output is read as COCO."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from gapkit.annotations.annotation import Annotation, Instance
from gapkit.annotations.categories import NO_OBJECT, Category
from gapkit.annotations.geometry import Size, nearest, size_of
from gapkit.annotations.masks import MaskLayer
from gapkit.annotations.outlines import RunLength
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images import hdf5
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import decoding
from gapkit.formats.labels.base import Images, InstanceReader, LabelSet, ListedMaskReader, parsing
from gapkit.formats.labels.coco import blender_name
from gapkit.formats.text import parse_json
from gapkit.runs.files import file_digest
from gapkit.runs.progress import Progress

INSTANCE_MAP, ATTRIBUTES = "instance_segmaps", "instance_attribute_maps"
CLASS_MAPS = ("category_id_segmaps", "class_segmaps")


def _containers(files: DatasetFiles) -> dict[Sample, set[str]]:
    """The names of the arrays in each."""
    samples = (sample for sample, file in files.images.items() if file.suffix in hdf5.SUFFIXES)
    return {sample: hdf5.array_names(sample.path) for sample in samples}


@dataclass(frozen=True)
class _Map:
    path: Path
    name: str

    def read(self, size: Size | None = None) -> np.ndarray:
        with decoding(self.path):
            values = hdf5.read_array(self.path, self.name).astype(np.int32)
        return nearest(values, size or size_of(values))

    def identity(self) -> Any:
        return file_digest(self.path), self.name


class BlenderProcObjects(InstanceReader):
    """Category 0 is the background. A class is named after its objects."""

    format = "blenderproc"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        found = _containers(files).items()
        self.sources = {
            sample.name: held for sample, held in found if {INSTANCE_MAP, ATTRIBUTES} <= held
        }
        self.object_names = defaultdict[int, list[str]](list)

    def annotation(self, source: set[str], sample: Sample, size: Size) -> Annotation:
        path, instances = sample.path, []
        values = _Map(path, INSTANCE_MAP).read()
        classes = next((_Map(path, name).read() for name in CLASS_MAPS if name in source), None)
        with decoding(path), parsing(path):
            text = bytes(hdf5.read_array(path, ATTRIBUTES)).decode()
            attributes = {int(found["idx"]): found for found in parse_json(text, path)}
            present, ranks = np.unique(values, return_inverse=True)
            for value, place in zip(
                present.tolist(), scipy.ndimage.find_objects(ranks + 1), strict=True
            ):
                patch, found = values[place] == value, attributes.get(value, {})
                mapped = bool(value) if classes is None else classes[place][patch][0]
                if number := int(found.get("category_id", mapped)):
                    self.object_names[number] += [found["name"]] if "name" in found else []
                    bitmap = RunLength.from_patch(
                        patch, place[1].start, place[0].start, size_of(values)
                    )
                    instances.append(
                        Instance.outlined(Category(None, number, coco_id=number), bitmap)
                    )
        return Annotation(instances)

    def read(self, images: Images, progress: Progress) -> LabelSet:
        self.object_names.clear()
        labels = super().read(images, progress)
        by_id = {
            number: Category(blender_name(names) if names else str(number), index, coco_id=number)
            for index, (number, names) in enumerate(sorted(self.object_names.items()))
        }
        renamed = {category: by_id[category.coco_id or 0] for category in labels.categories}
        annotations = {
            name: found.relabelled(renamed) for name, found in labels.annotations.items()
        }
        return replace(labels, categories=[*by_id.values()], annotations=annotations, ordered=True)


class BlenderProcMasks(ListedMaskReader):
    """For files that have a map of classes, but none of instances."""

    format = "blenderproc"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        for sample, held in _containers(files).items():
            if not {INSTANCE_MAP, ATTRIBUTES} <= held and (maps := held.intersection(CLASS_MAPS)):
                self.sources[sample.name] = _Map(sample.path, min(maps))

    def layer(self, source: _Map, sample: Sample, size: Size) -> MaskLayer:
        values = np.unique(source.read()).tolist()
        return MaskLayer(source, {v: Category(None, v) if v else NO_OBJECT for v in values})
