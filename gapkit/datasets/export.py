"""Writing the labels of a new dataset, for `apply` and `convert`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import Category
from gapkit.annotations.placement import Placement
from gapkit.datasets.declared_splits import dataset_yaml
from gapkit.datasets.labels import DatasetLabels, combined
from gapkit.errors import BadFile, GapkitError, unknown
from gapkit.formats.labels.base import (
    INSTANCES,
    MASK_LAYERS,
    AnnotationWriter,
    BadLabel,
    Files,
    LabelSet,
)
from gapkit.formats.labels.registry import WRITERS
from gapkit.formats.names import split_of
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.tasks.registry import find_task

# What the labels of a format that gapkit only reads are written as: it holds all of them.
LOSSLESS = {INSTANCES: "coco", MASK_LAYERS: "masks"}


def label_format(name: str) -> str:
    if (plain := {"mask": "masks"}.get(name.lower(), name.lower())) not in WRITERS:
        raise unknown("label format", name, WRITERS)
    return plain


def instances_from_masks(masks: LabelSet, progress: Progress) -> LabelSet:
    """Objects count from 0, where a mask's classes count from 1."""
    objects = [category for category in masks.categories if not category.background]
    places = {name: n for n, name in enumerate(dict.fromkeys(map(str, objects)))}
    renamed = {
        c: Category(c.name or (str(c) if len(places) > 1 else None), places[str(c)])
        for c in objects
    }
    found = parallel_map(Annotation.with_instances_from_masks, masks.annotations.values())
    traced = progress.track("finding objects", found, len(masks.annotations))
    annotations = {
        n: found.relabelled(renamed) for n, found in zip(masks.annotations, traced, strict=True)
    }
    categories = list(dict.fromkeys(renamed.values()))
    return LabelSet(masks.format, INSTANCES, categories, annotations, masks.errors, masks.ordered)


def _converted(
    labels: DatasetLabels, name: str, task: str | None, progress: Progress
) -> tuple[LabelSet, AnnotationWriter]:
    """The labels that suit a format best, and their writer."""
    writer, task = WRITERS[name], task and find_task(task).name
    masks, objects = labels.of_kind(MASK_LAYERS), labels.of_kind(INSTANCES)
    outlined = labels.of_kind(INSTANCES, lambda found: found.is_outlined)
    if writer.kind == MASK_LAYERS:
        # Without a header, its values are numbered anew in a palette image.
        chosen = replace(masks, header=None) if masks else outlined
    elif task == "masks":
        chosen = outlined or (masks and instances_from_masks(masks, progress))
    elif objects:
        covers = outlined and outlined.annotations.keys() >= objects.annotations.keys()
        chosen = outlined if covers and name == "coco" else objects
    else:
        chosen, task = (
            masks and instances_from_masks(masks, progress),
            task or ("masks" if name == "yolo" else None),
        )
    if not chosen:
        raise GapkitError(
            "masks need outlines or masks to be drawn from, and these labels have boxes"
        )
    return chosen, writer(chosen, task)


@dataclass(frozen=True)
class Written:
    """One image of the output."""

    name: str  # its path under `images/`
    split: str | None
    records: dict[int, Any]  # from each writer that gave it labels


class LabelExport:
    """Writes each label set in the format that it came in, or all of them in one `format`."""

    def __init__(
        self, labels: DatasetLabels, format: str | None, task: str | None, progress: Progress
    ) -> None:
        self.writers: list[tuple[LabelSet, AnnotationWriter]] = []
        if format and labels.sets:
            self.writers.append(_converted(labels, format, task, progress))
        elif not format:
            others = [found for found in labels.sets if found.format not in WRITERS]
            merged = (
                combined([found for found in others if found.kind == kind]) for kind in LOSSLESS
            )
            for found in [
                *(found for found in labels.sets if found not in others),
                *filter(None, merged),
            ]:
                writer = WRITERS.get(found.format) or WRITERS[LOSSLESS[found.kind]]
                self.writers.append((found, writer(found)))
        self.losses = [loss for _, writer in self.writers for loss in writer.losses]
        self.bad: dict[str, BadFile] = {}  # the images whose labels do not fit them, by name
        self.by_image = defaultdict[str, list[int]](list)
        for place, (found, _) in enumerate(self.writers):
            self.bad |= found.errors
            for name in found.annotations:
                self.by_image[name].append(place)
        for error in self.bad.values():
            if not isinstance(error, BadLabel):
                raise error

    def write(
        self, out: Path, parts: Sequence[tuple[str, Placement]], image: str, split: str | None
    ) -> Written:
        """The labels of `image`, into which the named images were pasted. It changes no state."""
        records, size = {}, parts[0][1].frame
        for place in self.by_image.get(parts[0][0], ()):
            labels, writer = self.writers[place]
            annotation = Annotation.composed([(labels.annotations[name], at) for name, at in parts])
            encoded = writer.encode(annotation, image, size)
            records[place] = encoded.record
            for path, content in encoded.files.items():
                atomic_write(out / path, content)
        return Written(image, split, records)

    def finish(self, out: Path, images: Iterable[Written]) -> None:
        """Writes the files of the whole set."""
        images, records, files = list(images), defaultdict(list), Files()
        settings: dict[str, Any] = {}
        for image in images:
            for place, record in image.records.items():
                records[place].append(record)
        for place, (_, writer) in enumerate(self.writers):
            settings |= writer.dataset_settings()
            for name, content in writer.finish(records[place]).items():
                path, taken = Path(name), files.setdefault(name, content)
                if taken != content:  # A class list also counts from inside the labels' folder.
                    inner = "masks" if writer.kind == MASK_LAYERS else "labels"
                    files[f"{inner}/{f'{place}_' * (path.suffix == '.json')}{path.name}"] = content
        in_folders = all(
            (image.split or "train") == (split_of(image.name.split("/")[:-1]) or "train")
            for image in images
        )
        if settings or not in_folders:
            labelled = [image.name for image in images if image.records or not settings]
            files |= dataset_yaml({image.name: image.split for image in images}, labelled, settings)
        for name, content in files.items():
            atomic_write(out / name, content)
