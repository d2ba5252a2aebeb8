"""YOLO text labels: boxes, polygons, rotated boxes and keypoints, from 0 to 1 across the image."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance
from gapkit.annotations.categories import Category, merge_categories, names_by_index
from gapkit.annotations.geometry import Size
from gapkit.annotations.outlines import Polygons, bridged
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.labels.base import (
    INSTANCES,
    AnnotationReader,
    AnnotationWriter,
    Encoded,
    Files,
    Images,
    LabelSet,
    label_path,
    parsing,
)
from gapkit.formats.labels.class_lists import MAX_INDEX, ClassList, ClassLists, class_list_text
from gapkit.formats.text import number, read_text
from gapkit.runs.progress import Progress

# A box may hang over the edge, and a keypoint's visibility is 2; beyond that lie pixels.
MAX_COORDINATE = 2
MIN_ROWS_FOR_KEYPOINTS = 4  # where nothing declares them, and the rows could be polygons too


class Row(NamedTuple):
    line: int
    class_index: int
    values: list[float]


class Meaning(NamedTuple):
    """What the numbers after a row's class are."""

    polygon: bool = False
    keypoint_size: int = 0  # 2 or 3 numbers for each keypoint, which follow a box
    confidence: bool = False  # whether one more number ends the row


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


def _row(line: int, cells: list[str]) -> Row:
    try:
        index, *values = numbers = list(map(float, cells))
        if not np.isfinite(sum(numbers)):
            raise ValueError
    except ValueError:
        index, *values = map(number, cells)
    if not 0 <= index < MAX_INDEX or index % 1:
        raise GapkitError(f"the class must be a whole number from 0, got {cells[0]}")
    if len(values) < 4:
        raise GapkitError("expected `class x y width height`, or a class and a polygon")
    if max(map(abs, values[:4] if len(values) == 5 else values)) > MAX_COORDINATE:
        raise GapkitError("it looks like pixels; YOLO coordinates run from 0 to 1")
    return Row(line, int(index), values)


def read_rows(path: Path) -> list[Row]:
    rows: list[Row] = []
    numbered = enumerate(read_text(path).splitlines(), 1)
    lines = [(at, cells) for at, line in numbered if (cells := _cells(line))]
    for at, cells in lines:
        # Titles and column names may stand above the rows.
        if not rows and cells[0][0].isalpha() and not cells[-1].isdecimal():
            decimals = any(re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in cells)
            if not decimals and (at != lines[-1][0] or "class" in cells[0].lower()):
                continue
        try:
            rows.append(_row(at, cells))
        except GapkitError as error:
            raise BadFile(path, f"line {at}: {error}") from None
    return rows


def _meaning(rows: Sequence[Row], lengths: set[int], keypoints: Sequence[int]) -> Meaning | str:
    """Of all of a set's rows of one length, or why they have none. `keypoints` is `kpt_shape`."""
    length = len(rows[0].values)
    if length == 5:
        last = [row.values[4] for row in rows]
        # ultralytics ends a tracked box with its track's number.
        if all(0 <= value <= 1 for value in last) or not any(value % 1 for value in last):
            return Meaning(confidence=True)
        return (
            "the sixth column could be a confidence or an angle; write rotated boxes as 4 corners"
        )
    if length == 4:
        return Meaning()
    if keypoints:
        if (spare := length - 4 - keypoints[0] * keypoints[1]) in (0, 1):
            return Meaning(keypoint_size=keypoints[1], confidence=bool(spare))
        return f"expected a box and the keypoints of `kpt_shape: {list(keypoints)}`"
    flags = {flag for row in rows for flag in row.values[6::3]}
    uniform = len(lengths) == 1 and len(rows) >= MIN_ROWS_FOR_KEYPOINTS
    if length % 3 == 1 and flags <= {0, 1, 2} and (length % 2 or 2 in flags or uniform):
        return Meaning(keypoint_size=3)
    if length % 2 and not all(other % 2 for other in lengths):
        return "a polygon needs an even number of coordinates"
    return Meaning(polygon=True, confidence=bool(length % 2))


def _instance(values: list[float], category: Category, meaning: Meaning | str) -> Instance | None:
    """Clipped to the frame; None if nothing is left."""
    if isinstance(meaning, str):
        raise GapkitError(meaning)
    values = values[:-1] if meaning.confidence else values
    if meaning.polygon:
        outline = Polygons([np.reshape(values, (-1, 2))]).clipped()
        return Instance.outlined(category, outline) if outline.rings else None
    if min(values[2:4]) < 0:
        raise GapkitError("a box cannot have a negative width or height")
    (x, width), (y, height) = _clipped_span(*values[0:3:2]), _clipped_span(*values[1:4:2])
    keypoints = (
        np.reshape(values[4:], (-1, meaning.keypoint_size)) if meaning.keypoint_size else None
    )
    if keypoints is not None and meaning.keypoint_size == 2:
        keypoints = np.column_stack([keypoints, 2 * (keypoints > 0).any(1)])
    box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Instance(category, box, None, keypoints) if min(width, height) > 0 else None


def _keypoint_shape(class_list: ClassList | None) -> list[int]:
    if not class_list or not (shape := class_list.settings.get("kpt_shape")):
        return []
    with parsing(class_list.path, "kpt_shape"):
        count, size = map(int, shape)
        if size not in (2, 3):
            raise GapkitError("a keypoint has 2 or 3 numbers")
    return [count, size]


class YoloReader(AnnotationReader):
    format = "yolo"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        candidates = defaultdict[Sample, list[Path]](list)
        for file in files.unclaimed(".txt"):
            for sample in files.pairing.owners.get(file.path, ()):
                candidates[sample].append(file.path)
        for file in files.unclaimed(".txt"):
            samples, _ = files.pairing.by_camera.get(file.path, ([], ""))
            candidates |= {sample: [file.path] for sample in samples if sample not in candidates}
        for sample, paths in candidates.items():
            self.sources[sample.name] = kept = self._usual(sample, paths) if paths[1:] else paths
            files.claimed.update(kept)
            for path in {*paths} - {*kept}:
                files.passed_over[path] = f"its image has other labels, in {kept[0].parent}"
        self.class_lists = ClassLists(files) if self.sources else None
        for paths in self.sources.values() if self.class_lists else []:
            self.class_lists.of(paths[0])  # type: ignore[union-attr]

    def _usual(self, sample: Sample, paths: list[Path]) -> list[Path]:
        """Of several files for one image, those where ultralytics or LabelImg would look."""
        folders = (path.relative_to(self.files.base).parts[:-1] for path in paths)
        in_labels = ([names.fold(part) for part in parts].count("labels") == 1 for parts in folders)
        pairs = zip(paths, in_labels, strict=True)
        return [
            path for path, usual in pairs if usual or path.parent == sample.path.parent
        ] or paths

    @staticmethod
    def _rows(paths: list[Path]) -> tuple[Path, list[Row]]:
        """Where several files remain, a model's predictions give way to labels."""
        read = [(path, read_rows(path)) for path in paths]
        sure = [pair for pair in read if not any(len(row.values) == 5 for row in pair[1])] or read
        for path, rows in sure[1:]:
            if [row[1:] for row in rows] != [row[1:] for row in sure[0][1]]:
                raise BadFile(path, f"{sure[0][0]} labels the same image otherwise; keep one")
        return sure[0]

    def read(self, images: Images, progress: Progress) -> LabelSet:
        assert self.class_lists
        groups, errors = defaultdict[ClassList | None, dict](dict), {}
        for name in progress.track_if_slow("reading labels", images, len(images)):
            try:
                path, rows = self._rows(self.sources[name])
                groups[self.class_lists.of(path)][name] = path, rows
            except BadFile as error:
                errors[name] = error
        annotations, categories, predicted = {}, list[Category](), False
        for class_list, files in groups.items():
            by_length = defaultdict(list)
            for row in (row for _, rows in files.values() for row in rows):
                by_length[len(row.values)].append(row)
            shape, lengths = _keypoint_shape(class_list), set(by_length)
            meanings = {n: _meaning(rows, lengths, shape) for n, rows in by_length.items()}
            predicted |= any(getattr(found, "confidence", False) for found in meanings.values())
            used = sorted({row.class_index for rows in by_length.values() for row in rows})
            known = (
                class_list.categories(used) if class_list else {n: Category(None, n) for n in used}
            )
            categories += known.values()
            renamed = merge_categories(categories)
            known = {index: renamed[category] for index, category in known.items()}
            for name, (path, rows) in files.items():
                try:
                    annotations[name] = Annotation(_instances(path, rows, known, meanings))
                except BadFile as error:
                    errors[name] = error
        merged = list(dict.fromkeys(merge_categories(categories).values()))
        settings = next((found.settings for found in groups if found), {})
        header = {key: settings[key] for key in ("kpt_shape", "flip_idx") if key in settings}
        return LabelSet(
            self.format, INSTANCES, merged, annotations, errors, True, predicted, header
        )


def _instances(
    path: Path, rows: list[Row], known: dict[int, Category], meanings: dict[int, Meaning | str]
) -> list[Instance]:
    found = []
    for line, index, values in rows:
        try:
            if index not in known:
                raise GapkitError(f"class {index} is not in the list of {len(known)} classes")
            found.append(_instance(values, known[index], meanings[len(values)]))
        except GapkitError as error:
            raise BadFile(path, f"line {line}: {error}") from None
    return list(filter(None, found))


def rows_text(rows: Iterable[tuple[int, Iterable[float]]]) -> str:
    return "".join(
        f"{index} {' '.join(f'{round(value, 8) + 0.0:.8g}' for value in values)}\n"
        for index, values in rows
    )


class YoloWriter(AnnotationWriter):
    """ultralytics takes one kind of row in a set, so a conversion settles on one."""

    def __init__(self, labels: LabelSet, task: str | None = None) -> None:
        super().__init__(labels, task)
        instances = labels.instances
        as_read = labels.format == "yolo" and not task
        traced = task == "masks" or all(isinstance(found.outline, Polygons) for found in instances)
        counts = {0 if found.keypoints is None else len(found.keypoints) for found in instances}
        posed = not task and len(counts) == 1 and 0 not in counts
        self.polygons = as_read or (traced and task != "boxes" and not posed)
        self.keypoints = as_read or posed
        self.settings = (
            {k: list(map(int, v)) for k, v in (labels.header or {}).items()} if as_read else {}
        )
        if posed:
            self.settings.setdefault("kpt_shape", [*counts, 3])
        self.note_losses(instances, ["outlines"] * self.polygons + ["keypoints"] * self.keypoints)
        if crowds := sum(instance.ignored for instance in instances):
            self.losses.append(f"{crowds} crowds or difficult objects are left out")

    def _values(self, instance: Instance) -> list[float]:
        if self.polygons and instance.outline:
            return bridged(instance.outline.polygons().rings).ravel().tolist()
        left, top, right, bottom = instance.box
        values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        if self.keypoints and instance.keypoints is not None:
            values += (
                instance.keypoints[:, : self.settings.get("kpt_shape", [3])[-1]].ravel().tolist()
            )
        return values

    def encode(self, annotation: Annotation, image: str, size: Size) -> Encoded:
        kept = (instance for instance in annotation.objects if not instance.ignored)
        rows = ((instance.category.index or 0, self._values(instance)) for instance in kept)
        return Encoded({label_path("labels", image, ".txt"): rows_text(rows)})

    def dataset_settings(self) -> dict[str, Any]:
        return self.settings | {"names": names_by_index(self.categories)}

    def finish(self, records: Sequence[Any]) -> Files:
        named = any(category.name for category in self.categories)
        return {"classes.txt": class_list_text(self.categories)} if named else {}
