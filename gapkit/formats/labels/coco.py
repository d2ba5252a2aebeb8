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
from pycocotools import mask as rle

from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement, scale_to
from gapkit.errors import BadFile
from gapkit.formats.files import Sample
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.names import splits_in
from gapkit.formats.text import parse_json, read_text

Record = dict[str, Any]


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _tiled_runs(runs: Record, tile: Placement) -> Record:
    if isinstance(runs["counts"], list):
        runs = rle.frPyObjects(runs, *runs["size"])
    mask = np.zeros(tile.frame[::-1], np.uint8, order="F")
    tile.lay(rle.decode(runs), mask)
    encoded = rle.encode(mask)
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def _listed(values: np.ndarray) -> list[float]:
    return values.round(3).ravel().tolist()


def _tiled(annotation: Record, drawn_on: Size, tile: Placement) -> Record | None:
    """None if the frame cuts most of it off."""

    def placed(values: Any) -> np.ndarray:
        return tile.points(np.reshape(np.array(values, float), (-1, 2)) / drawn_on)

    moved, extents, share = dict(annotation), [], np.prod(np.divide(tile.size, drawn_on))
    if box := annotation.get("bbox"):
        extents.append(ends := placed(np.array(box, float).reshape(2, 2).cumsum(0)))
        low, high = tile.clipped(ends)
        moved["bbox"] = _listed(np.array([low, high - low]))
        share *= (
            1 if tile.is_whole else (high - low).prod() / max(np.ptp(ends, axis=0).prod(), 1e-9)
        )
    if annotation.get("area") is not None:
        moved["area"] = round(float(annotation["area"]) * float(share), 3)
    if keypoints := annotation.get("keypoints"):
        moved["keypoints"] = _listed(tile.keypoints(np.array(keypoints, float), drawn_on))
        moved["keypoints"][2::3] = seen = [int(flag) for flag in moved["keypoints"][2::3]]
        moved |= {"num_keypoints": sum(map(bool, seen))} if "num_keypoints" in moved else {}
    if isinstance(outline := annotation.get("segmentation"), dict):
        moved["segmentation"] = _tiled_runs(outline, tile)
    elif outline:
        polygons = [placed(one) for one in (outline if isinstance(outline[0], list) else [outline])]
        extents.append(np.vstack(polygons))
        moved["segmentation"] = [_listed(tile.clipped(polygon)) for polygon in polygons]
    return moved if not extents or tile.shows(extents[0]) else None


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
                if isinstance(runs := annotation.get("segmentation"), dict):
                    check_pixel_count(path, *map(int, runs["size"][::-1]))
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
        document = parse_json(text, path)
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
            size = int(record.get("width") or source[0]), int(record.get("height") or source[1])
        check_pixel_count(self.path, *size)
        return size

    def tiled(self, sample: Sample, source: Size, tile: Placement) -> list[Record]:
        scale_to(source, drawn_on := self.drawn_on(sample, source), self.path)
        with self.checked():
            moved = (_tiled(one, drawn_on, tile) for one in self.annotations_of(sample))
            return list(filter(None, moved))

    def add(self, sample: Sample, file_name: str, size: Size, annotations: list[Record]) -> None:
        image_id = len(self.images) + 1
        changed = {"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]}
        self.images.append(self.records[sample.name] | changed)
        for one in annotations:
            self.annotations.append(one | {"id": len(self.annotations) + 1, "image_id": image_id})

    def as_text(self) -> str:
        return json.dumps(self.document | {"images": self.images, "annotations": self.annotations})
