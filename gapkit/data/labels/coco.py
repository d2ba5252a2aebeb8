"""COCO annotation files: boxes, polygons, run-length masks and keypoints."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from gapkit.data.folders import Sample
from gapkit.data.images import Size
from gapkit.data.labels.frames import scale_to
from gapkit.data.names import splits_in
from gapkit.data.text import read_text
from gapkit.errors import BadFile

Record = dict[str, Any]


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _resized_runs(runs: Record, size: Size) -> Record:
    if isinstance(runs["counts"], list):
        runs = rle.frPyObjects(runs, *runs["size"])
    mask = Image.fromarray(rle.decode(runs)).resize(size, Image.Resampling.NEAREST)
    encoded = rle.encode(np.asfortranarray(mask))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def _scaled(values: list[float], factors: Sequence[float]) -> list[float]:
    return [round(float(v) * factors[i % len(factors)], 3) for i, v in enumerate(values)]


def _resized(annotation: Record, scale: tuple[float, float], size: Size) -> Record:
    resized = dict(annotation)
    if box := annotation.get("bbox"):
        corner, extent = np.reshape(_scaled(box, scale), (2, 2))
        low, high = np.clip([corner, corner + extent], 0, size)
        resized["bbox"] = np.round([*low, *(high - low)], 3).tolist()
    if annotation.get("area") is not None:
        resized["area"] = round(float(annotation["area"]) * scale[0] * scale[1], 3)
    if keypoints := annotation.get("keypoints"):
        resized["keypoints"] = _scaled(keypoints, (*scale, 1))
        resized["keypoints"][2::3] = keypoints[2::3]
    if isinstance(outline := annotation.get("segmentation"), dict):
        resized["segmentation"] = _resized_runs(outline, size)
    elif outline:
        polygons = outline if isinstance(outline[0], list) else [outline]
        resized["segmentation"] = [_scaled(polygon, scale) for polygon in polygons]
    return resized


class CocoFile:
    """One annotation file: which samples it describes, and what has been carried over so far."""

    def __init__(self, path: Path, document: Record, samples: Sequence[Sample]) -> None:
        self.path, self.document = path, document
        self.images: list[Record] = []
        self.annotations: list[Record] = []
        self.records: dict[str, Record] = {}
        self._by_image = defaultdict(list)
        by_stem = defaultdict(list)
        for sample in samples:
            by_stem[sample.path.stem.casefold()].append(sample)
        with self.checked():
            for annotation in document["annotations"]:
                self._by_image[str(annotation["image_id"])].append(annotation)
            best: dict[str, tuple[int, ...]] = {}
            for record in document["images"]:
                named = PurePosixPath(record["file_name"].replace("\\", "/").casefold())
                candidates = [s for s in by_stem[named.stem] if self._same_split(named, s)]
                fits = {sample.name: self._fit(named, sample) for sample in candidates}
                closest = [name for name, fit in fits.items() if fit == max(fits.values())]
                if len(closest) > 1:
                    raise BadFile(path, f"'{record['file_name']}' could be any of {closest}")
                for name in closest:
                    if fits[name] > best.get(name, ()):
                        self.records[name], best[name] = record, fits[name]

    @classmethod
    def read(cls, path: Path, samples: Sequence[Sample]) -> "CocoFile | None":
        """None if the file is some other JSON."""
        text = read_text(path)
        if '"images"' not in text and '"annotations"' not in text:
            return None
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            raise BadFile(path, f"line {error.lineno}: {error.msg}") from error
        is_coco = isinstance(document, dict) and {"images", "annotations"} <= document.keys()
        return cls(path, document, samples) if is_coco else None

    @contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise BadFile(self.path, f"a COCO record lacks {error}") from error
        except (TypeError, ValueError, AttributeError) as error:
            raise BadFile(self.path, f"a COCO record is malformed ({error})") from error

    def _same_split(self, named: PurePosixPath, sample: Sample) -> bool:
        """`instances_val.json` says nothing of `train/0001.jpg`, though it names a `0001.jpg`."""
        shared = _shared(self.path.parts, sample.path.parts)
        ours = splits_in(named.parts[-3:-1]) or splits_in(self.path.parts[shared:])
        theirs = splits_in(sample.path.parts[shared:-1])
        return not ours or not theirs or bool(ours & theirs)

    def _fit(self, named: PurePosixPath, sample: Sample) -> tuple[int, ...]:
        """Folders shared with the name, then with this file's path, then the suffix."""
        folders = [part.casefold() for part in sample.path.parent.parts]
        return (
            _shared(folders[::-1], named.parent.parts[::-1]),
            _shared(self.path.parts, sample.path.parts),
            named.suffix == sample.path.suffix.lower(),
        )

    def annotations_of(self, sample: Sample) -> list[Record]:
        with self.checked():
            return self._by_image[str(self.records[sample.name]["id"])]

    def drawn_on(self, sample: Sample, source: Size) -> Size:
        record = self.records[sample.name]
        with self.checked():
            return int(record.get("width") or source[0]), int(record.get("height") or source[1])

    def resized(self, sample: Sample, source: Size, size: Size) -> list[Record]:
        scale = scale_to(size, self.drawn_on(sample, source), self.path)
        with self.checked():
            return [_resized(one, scale, size) for one in self.annotations_of(sample)]

    def add(self, sample: Sample, file_name: str, size: Size, annotations: list[Record]) -> None:
        image_id = len(self.images) + 1
        changed = {"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]}
        self.images.append(self.records[sample.name] | changed)
        for one in annotations:
            self.annotations.append(one | {"id": len(self.annotations) + 1, "image_id": image_id})

    def as_text(self) -> str:
        return json.dumps(self.document | {"images": self.images, "annotations": self.annotations})
