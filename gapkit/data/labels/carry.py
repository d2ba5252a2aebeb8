"""Carrying a folder's labels, in whatever formats it has them, to resized copies of its images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gapkit.data.folders import ImageFolder, Sample
from gapkit.data.images import Size
from gapkit.data.labels import masks, pairing, voc, yolo
from gapkit.data.labels.coco import CocoFile, Record
from gapkit.data.names import SPLITS


@dataclass
class Carried:
    """One sample's labels: files by their path in the output, and COCO annotations."""

    files: dict[str, bytes | str] = field(default_factory=dict)
    coco: dict[CocoFile, list[Record]] = field(default_factory=dict)


class Labels:
    """Reads every YOLO and COCO label at once, so that a bad one stops a job before it starts."""

    def __init__(self, folder: ImageFolder) -> None:
        self.folder = folder
        paths = [path for sample in folder.samples for path in sample.labels]
        texts = [path for path in paths if path.suffix.lower() == ".txt"]
        self.rows = {path: yolo.read_rows(path) for path in texts if not masks.is_label_map(path)}
        self.dataset = yolo.read_dataset(folder.other_files) if self.rows else {}
        self.coco, self.class_masks = pairing.coco_files(folder), pairing.class_masks(folder)
        paths += [path for files in self.class_masks.values() for _, path in files]
        self.class_lists = [p for p in folder.other_files if p.name.lower() in yolo.CLASS_LISTS]
        self.sources = [*paths, *(coco.path for coco in self.coco), *self.class_lists]

    def _resized(
        self, path: Path, source: Size, size: Size, image: str
    ) -> tuple[str, str, bytes | str | None]:
        """The folder, suffix and content of one label file's copy."""
        if path in self.rows:
            return "labels", ".txt", yolo.as_text(self.rows[path])
        if path.suffix.lower() == ".xml":
            return "labels", ".xml", voc.resized_voc(path, source, size, PurePosixPath(image).name)
        if path.suffix.lower() == ".txt":
            return "masks", ".txt", masks.resized_label_map(path, size)
        return "masks", *masks.resized_mask(path, size)

    def carry(self, sample: Sample, source: Size, size: Size, images: Sequence[str]) -> Carried:
        """The labels for `images`, the copies of `sample`. Safe to call from many threads."""
        carried, taken = Carried(), Counter[tuple[str, str]]()
        own = [("", path) for path in sorted(sample.labels, key=pairing.is_instances)]
        for category, path in own + self.class_masks.get(sample.name, []):
            folder, suffix, content = self._resized(path, source, size, images[0])
            if content is None:
                continue
            folder += f"/{category}" if category else ""
            taken[folder, suffix] += 1
            folder += f"_{taken[folder, suffix]}" if taken[folder, suffix] > 1 else ""
            for image in images:
                if suffix == ".xml":  # It names its image.
                    content = self._resized(path, source, size, image)[2] or content
                carried.files[f"{folder}/{PurePosixPath(image).with_suffix(suffix)}"] = content
        for coco in self.coco:
            if sample.name in coco.records:
                carried.coco[coco] = coco.resized(sample, source, size)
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
