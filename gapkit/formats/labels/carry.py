"""Carrying a folder's labels, in the formats that it has them in, to images made from it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement
from gapkit.formats.files import ImageFolder, Sample
from gapkit.formats.labels import masks, pairing, voc, yolo
from gapkit.formats.labels.coco import Record
from gapkit.formats.names import SPLITS


@dataclass
class Carried:
    """One sample's labels: files by their path in the output, and COCO annotations."""

    files: dict[str, bytes | str] = field(default_factory=dict)
    coco: dict[int, list[Record]] = field(default_factory=dict)  # by the file's place in `Labels`


class Labels:
    """Reads every YOLO and COCO label at once, so that a bad one stops a job before it starts."""

    def __init__(self, folder: ImageFolder, wanted: bool = True) -> None:
        if not wanted:
            bare = [replace(sample, labels=()) for sample in folder.samples]
            folder = replace(folder, samples=bare, other_files=[], unpaired=[])
        self.folder, self._own = folder, {sample.name: sample.labels for sample in folder.samples}
        paths = [path for sample in folder.samples for path in sample.labels]
        texts = [path for path in paths if path.suffix.lower() == ".txt"]
        self.rows = {path: yolo.read_rows(path) for path in texts if not masks.is_label_map(path)}
        self.dataset = yolo.read_dataset(folder.other_files) if self.rows else {}
        self.coco, self.class_masks = pairing.coco_files(folder), pairing.class_masks(folder)
        paths += [path for files in self.class_masks.values() for _, path in files]
        self.class_lists = [p for p in folder.other_files if p.name.lower() in yolo.CLASS_LISTS]
        self.sources = [*paths, *(coco.path for coco in self.coco), *self.class_lists]

    def _slots(self, sample: Sample) -> dict[tuple[str, str], Path]:
        """Each label file, under its folder in the output and its format."""
        slots, taken = {}, Counter[tuple[str, str]]()
        own = [("", path) for path in sorted(self._own[sample.name], key=pairing.is_instances)]
        for category, path in own + self.class_masks.get(sample.name, []):
            kind = {".txt": "map", ".xml": "voc"}.get(path.suffix.lower(), "mask")
            kind = "yolo" if path in self.rows else kind
            folder = "labels" if kind in ("yolo", "voc") else f"masks/{category}".rstrip("/")
            taken[folder, kind] += 1
            slots[folder + f"_{taken[folder, kind]}" * (taken[folder, kind] > 1), kind] = path
        return slots

    def _tiled(
        self, kind: str, parts: list[masks.Part], image: str
    ) -> tuple[str, bytes | str | None]:
        if kind == "yolo":
            rows = (
                row for path, _, tile in parts for row in yolo.tiled_rows(self.rows[path], tile)
            )
            return ".txt", yolo.as_text(rows)
        if kind == "voc":
            return ".xml", voc.tiled_voc(parts, PurePosixPath(image).name)
        return (".txt", masks.tiled_label_map(parts)) if kind == "map" else masks.tiled_mask(parts)

    def carry(self, tiles: Sequence[tuple[Sample, Size, Placement]], image: str) -> Carried:
        """The labels of `image`, which is made of these samples. Safe to call from many threads."""
        carried, slots = Carried(), defaultdict[tuple[str, str], list[masks.Part]](list)
        for sample, source, tile in tiles:
            for slot, path in self._slots(sample).items():
                slots[slot].append((path, source, tile))
        for (folder, kind), parts in slots.items():
            suffix, content = self._tiled(kind, parts, image)
            if content is not None:
                carried.files[f"{folder}/{PurePosixPath(image).with_suffix(suffix)}"] = content
        for place, coco in enumerate(self.coco):
            if all(sample.name in coco.records for sample, _, _ in tiles):
                carried.coco[place] = [one for tile in tiles for one in coco.tiled(*tile)]
        return carried

    def shared_files(self) -> dict[str, bytes | str]:
        """The files that speak for the whole set: class names, and COCO with all that was added."""
        files: dict[str, bytes | str] = {}
        if self.rows:
            used = {category for rows in self.rows.values() for category, _ in rows}
            tops = {sample.name.split("/")[0] for sample in self.folder.samples}
            splits = {SPLITS[t.lower()]: f"images/{t}" for t in sorted(tops) if t.lower() in SPLITS}
            files |= yolo.dataset_files(self.dataset, used, splits)
        elif self.class_lists:
            files["classes.txt"] = self.class_lists[0].read_bytes()
        names = Counter(coco.path.name for coco in self.coco)
        for number, coco in enumerate(self.coco, 1):
            prefix = f"{number}_{coco.path.parent.name}_" if names[coco.path.name] > 1 else ""
            files[f"labels/{prefix}{coco.path.name}"] = coco.as_text()
        return files
