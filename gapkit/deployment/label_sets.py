"""Predictions as a dataset, to correct in a labelling tool and then train on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gapkit.annotations.categories import Category
from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size
from gapkit.datasets.declared_splits import dataset_yaml
from gapkit.deployment.sources import Item
from gapkit.errors import GapkitError
from gapkit.formats.labels.base import INSTANCES, MASK_LAYERS, Encoded, Files, LabelSet
from gapkit.formats.labels.class_lists import class_list_text
from gapkit.formats.labels.registry import WRITERS
from gapkit.tasks.base import Task

CVAT_FILE = "annotations/instances_default.json"  # where CVAT looks in an archive


class PredictedLabels:
    """Writes confident predictions as plain labels, beside copies of their images."""

    def __init__(
        self, format: str, task: Task, classes: Sequence[Category], listed: Sequence[Category]
    ) -> None:
        self.task, self.classes, self.listed, self.writer = task, classes, listed, None
        if WRITERS[format].kind == INSTANCES:
            # Objects count from 0, where a mask's classes count from 1.
            objects = {
                c: replace(c, index=(c.index or 0) - task.first_object, name=str(c))
                for c in listed
                if not c.background
            }
            self.classes = [objects.get(category, category) for category in classes]
            labels = LabelSet("predictions", INSTANCES, [*objects.values()], {})
            self.writer = WRITERS[format](labels, task.name)
        elif task.label_kind != MASK_LAYERS:
            raise GapkitError("this model predicts boxes; choose --labels yolo, coco or voc")

    def encode(self, item: Item, predicted: Labels, size: Size) -> Encoded:
        suffix, content = item.file()
        image = item.name + suffix
        if self.writer:
            annotation = self.task.annotation(predicted, size, self.classes)
            encoded = self.writer.encode(annotation, image, size)
        else:
            encoded = self.task.encode(predicted, item.name, size, self.classes, self.listed, 0)
        return Encoded({f"images/{image}": content} | encoded.files, [image, encoded.record])

    def finish(self, records: Iterable[list]) -> Files:
        if not self.writer:
            return {"classes.txt": class_list_text(self.listed)}
        images, parts = zip(*records, strict=True)
        files = self.writer.finish(parts)
        if settings := self.writer.dataset_settings():
            files |= dataset_yaml(dict.fromkeys(images), images, settings)
        return {CVAT_FILE if name.endswith(".json") else name: file for name, file in files.items()}
