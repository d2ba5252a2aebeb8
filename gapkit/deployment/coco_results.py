"""Detections as COCO files, with the ids of the user's own annotation file where there is one."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from gapkit.annotations.categories import Category, name_key
from gapkit.datasets.dataset import Dataset
from gapkit.errors import BadFile
from gapkit.formats.labels.coco import CocoReader, coco_ids
from gapkit.runs.progress import Progress

DETECTIONS, RESULTS = "detections.json", "coco-results"

Records = Callable[[], Iterable[dict]]  # read again for each file, as they would fill the memory


@dataclass(frozen=True)
class Ids:
    images: Mapping[str, dict[str, Any]]  # COCO's records, by the image's name
    categories: Sequence[int | None]  # by the model's class index

    def results(self, record: dict) -> list[dict]:
        """One image's detections, in the frame that its COCO record states."""
        if not (image := self.images.get(record["name"])):
            return []
        scale = [
            float(image.get(side) or record[side]) / record[side] for side in ("width", "height")
        ]
        return [
            {"image_id": image["id"], "category_id": category, "score": score}
            | {"bbox": np.multiply(box, scale * 2).round(5).tolist()}
            for index, score, *box in record["predicted"]
            if (category := self.categories[int(index)]) is not None
        ]


def annotation_files(dataset: Dataset | None) -> list[CocoReader]:
    """The COCO files that name the dataset's images, other than predictions."""
    try:
        readers = dataset.contents.readers if dataset else []
    except BadFile:  # The dataset's summary has named the fault.
        return []
    return [reader for reader in readers if isinstance(reader, CocoReader) and not reader.predicted]


def _users_ids(reader: CocoReader, classes: Sequence[Category], progress: Progress) -> Ids:
    by_name = {name_key(str(category)): number for number, category in reader.by_id.items()}
    ids = [by_name.get(name_key(str(category))) for category in classes]
    if len(classes) == len(by_name) == 1:
        ids = [*by_name.values()]
    if lacking := [str(c) for c, number in zip(classes, ids, strict=True) if number is None]:
        progress.say(f"{reader.path} lacks {', '.join(lacking)}, which its results leave out")
    return Ids({name: image for name, (image, _) in reader.sources.items()}, ids)


def _json_list(parts: Iterable[list]) -> Iterator[str]:
    yield "["
    for number, part in enumerate(filter(None, parts)):
        yield ", " * bool(number) + json.dumps(part)[1:-1]
    yield "]"


def _dataset_text(records: Records, ids: Ids, categories: list[dict]) -> Iterator[str]:
    numbers, images = count(1), []

    def annotations(record: dict) -> list[dict]:
        image = {key: record[key] for key in ("file_name", "width", "height")}
        images.append(image | {"id": ids.images[record["name"]]["id"]})
        return [
            {"id": next(numbers), "area": round(row["bbox"][2] * row["bbox"][3], 2), "iscrowd": 0}
            | row
            for row in ids.results(record)
        ]

    yield '{"annotations": '
    yield from _json_list(map(annotations, records()))
    yield f', "images": {json.dumps(images)}, "categories": {json.dumps(categories)}}}'


def coco_files(
    records: Records,
    names: Sequence[str],
    numbering: tuple[list[Category], list[Category]],
    readers: Sequence[CocoReader],
    progress: Progress,
) -> dict[str, Iterator[str]]:
    """Return `detections.json`, and a list of results for each annotation file, by file name."""
    (classes, listed), users = numbering, [_users_ids(r, numbering[0], progress) for r in readers]
    if len(users) == 1 and None not in users[0].categories and users[0].images.keys() >= {*names}:
        own = Ids(
            {name: {"id": users[0].images[name]["id"]} for name in names}, users[0].categories
        )
        categories = {number: str(category) for number, category in readers[0].by_id.items()}
    else:
        images = {name: {"id": number} for number, name in enumerate(names, 1)}
        own = Ids(images, [coco_ids(listed)[category] for category in classes])
        categories = {number: str(category) for category, number in coco_ids(listed).items()}
    listing = [{"id": number, "name": name} for number, name in categories.items()]
    files = {DETECTIONS: _dataset_text(records, own, listing)}
    if len(users) < 2:
        return files | {f"{RESULTS}.json": _json_list(map([*users, own][0].results, records()))}
    for reader, ids in zip(readers, users, strict=True):
        path = reader.path.relative_to(reader.files.base).as_posix()
        files[f"{RESULTS}/{path}"] = _json_list(map(ids.results, records()))
    return files
