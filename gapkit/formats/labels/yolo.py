"""YOLO text labels and class lists. Coordinates are shares of the frame, so they fit any size."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from gapkit.annotations.placement import Placement
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.text import number, read_text, read_yaml

Row = tuple[int, list[float]]

CLASS_LISTS = {"classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt"}
MAX_CLASSES = 100_000
# A box may hang over the edge, and a keypoint's visibility is 2; beyond that lie pixels.
MAX_SHARE = 2


def _cells(line: str) -> list[str]:
    """Commas separate the cells only where nothing else does; otherwise they are decimal."""
    line = line.split("#")[0].replace('"', " ")
    cells = [cell.strip(",") for cell in re.split(r"[\s;|]+", line) if cell.strip(",")]
    return cells if len(cells) >= 5 else line.replace(",", " ").replace(";", " ").split()


def _clipped_span(centre: float, extent: float) -> tuple[float, float]:
    if extent / 2 <= centre <= 1 - extent / 2:
        return centre, extent
    low, high = max(centre - extent / 2, 0), min(centre + extent / 2, 1)
    return (low + high) / 2, high - low


def _clipped_points(values: Iterable[float]) -> list[float]:
    return [min(max(value, 0), 1) for value in values]


def is_polygon(values: Sequence[float]) -> bool:
    """Whether a row's numbers are an outline, and not a box with or without keypoints."""
    extra = values[4:]
    has_keypoints = len(extra) % 3 == 0 and all(seen in (0, 1, 2) for seen in extra[2::3])
    return not has_keypoints and len(extra) > 1


def _row(cells: list[str]) -> Row | None:
    """A box, a box with keypoints or a polygon, clipped to the frame; None if nothing is left."""
    category, *values = map(number, cells)
    if not 0 <= category < MAX_CLASSES or category % 1:
        raise GapkitError(f"the class must be a whole number from 0, got {cells[0]}")
    if len(values) < 4:
        raise GapkitError("expected `class x y width height`, or a class and a polygon")
    if max(map(abs, values)) > MAX_SHARE:
        raise GapkitError("it looks like pixels; YOLO coordinates run from 0 to 1")
    if is_polygon(values):
        if len(values) % 2:
            raise GapkitError("a polygon needs an even number of coordinates")
        return int(category), _clipped_points(values)
    if min(values[2:4]) < 0:
        raise GapkitError("a box cannot have a negative width or height")
    (x, width), (y, height) = _clipped_span(*values[0:3:2]), _clipped_span(*values[1:4:2])
    keypoints = values[4:] if len(values) > 5 else []  # A lone sixth column is a confidence.
    return (int(category), [x, y, width, height, *keypoints]) if min(width, height) > 0 else None


def read_rows(path: Path, classes: Collection[int] = ()) -> list[Row]:
    """Where `classes` are given, a row of another class is an error."""
    rows: list[Row] = []
    lines = [(at, _cells(line)) for at, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [(at, cells) for at, cells in lines if cells]
    for at, cells in lines:
        # Titles and column names may stand above the rows.
        decimals = sum(bool(re.fullmatch(r"[-+]?\d*[.,]\d+", cell)) for cell in cells)
        is_heading = cells[0][0].isalpha() and not decimals and not cells[-1].isdecimal()
        if is_heading and not rows and (at != lines[-1][0] or "class" in cells[0].lower()):
            continue
        try:
            rows.extend(filter(None, [_row(cells)]))
            if classes and rows and rows[-1][0] not in classes:
                raise GapkitError(f"class {cells[0]} is not in the list of {len(classes)} classes")
        except GapkitError as error:
            raise BadFile(path, f"line {at}: {error}") from None
    return rows


def _ends(values: list[float]) -> list[float]:
    """Left, top, right and bottom."""
    if is_polygon(values):
        return [end(values[axis::2]) for end in (min, max) for axis in (0, 1)]
    x, y, width, height = values[:4]
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def tiled_rows(rows: list[Row], tile: Placement) -> list[Row]:
    if tile.is_whole:
        return rows
    ends = tile.points([_ends(values) for _, values in rows]).reshape(-1, 2, 2)
    low, high = (tile.clipped(ends) / tile.frame).swapaxes(0, 1)
    boxes, moved = np.hstack([(low + high) / 2, high - low]).round(6).tolist(), []
    for (category, values), box in compress(zip(rows, boxes, strict=True), tile.shows(ends)):
        if len(values) == 4:
            moved.append((category, box))
        elif is_polygon(values):
            shares = tile.clipped(tile.points(values)) / tile.frame
            moved.append((category, shares.ravel().round(6).tolist()))
        else:
            keypoints = tile.keypoints(values[4:], 1) / (*tile.frame, 1)
            moved.append((category, box + keypoints.ravel().round(6).tolist()))
    return moved


def as_text(rows: Iterable[Row]) -> str:
    return "".join(f"{c} {' '.join(f'{v:.9g}' for v in values)}\n" for c, values in rows)


def _listed_names(path: Path) -> dict[int, str]:
    """One name a line, or `<id> <name>` as Helios writes them."""
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    numbered = [found for line in lines if (found := re.fullmatch(r"(\d{1,5})[\s,;:]+(.+)", line))]
    if len(numbered) == len(lines):
        return {int(found[1]): found[2] for found in numbered}
    return dict(enumerate(lines))


def read_dataset(files: Sequence[Path]) -> dict:
    """`names`, and any keypoint layout, from a data set's YAML file or its class list."""
    for path in files:
        if path.suffix.lower() in (".yaml", ".yml") and "names" in read_text(path):
            data = read_yaml(path)
            if isinstance(data, dict) and isinstance(names := data.get("names"), list | dict):
                pairs = enumerate(names) if isinstance(names, list) else names.items()
                kept = {key: data[key] for key in ("kpt_shape", "flip_idx") if key in data}
                return kept | {"names": {int(number(key)): str(name) for key, name in pairs}}
    lists = [path for path in files if path.name.lower() in CLASS_LISTS]
    return {"names": _listed_names(lists[0]) if lists else {}}


def dataset_files(dataset: dict, used: set[int], splits: dict[str, str]) -> dict[str, str]:
    """`data.yaml`, and `classes.txt` where the source named its classes."""
    known = dataset["names"]
    names = [known.get(index, str(index)) for index in range(max([0, *used, *known]) + 1)]
    lines = [f"train: {json.dumps(splits.get('train', 'images'))}"]
    lines += [f"val: {json.dumps(splits.get('val', 'images'))}  # point this at real images"]
    entries = dataset | {"names": names}
    lines += [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items()]
    files = {"data.yaml": lines} | ({"classes.txt": names} if known else {})
    return {name: "\n".join(content) + "\n" for name, content in files.items()}
