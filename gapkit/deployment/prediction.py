"""Writing a model's boxes or masks, counts and overlays, for images or a video."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gapkit import __version__
from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size, size_of, working_size
from gapkit.datasets.export import label_format
from gapkit.deployment import coco_results
from gapkit.deployment.counts import COUNTS, Plots, count_tables, read_plots
from gapkit.deployment.label_sets import PredictedLabels
from gapkit.deployment.predictor import Predictor
from gapkit.deployment.sources import Item, Source
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import resize
from gapkit.formats.images.video import write_video
from gapkit.formats.labels.class_lists import class_list_text
from gapkit.models.checkpoint import Checkpoint
from gapkit.models.evaluator import Evaluator
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    file_states,
    fingerprint,
)
from gapkit.runs.outputs import count_files, write_output
from gapkit.runs.parallel import catch_bad_file
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD
from gapkit.tasks.registry import find_task

FINISHED = ".finished"  # a file for each image, from which an interrupted call resumes
OVERLAYS, OVERLAY_QUALITY = "overlays", 90
MIN_OVERLAY_PX, MAX_OVERLAY_PX = 640, 2048


@dataclass(frozen=True)
class Predicted:
    """What `predict` wrote.

    Attributes:
        out: The folder of predictions.
        task: `boxes` or `masks`.
        classes: The names of the classes that the model can predict.
        images: The number of images or video frames that have predictions.
        skipped: A line for each image that could not be read, and for a truncated video.

    Example:
        >>> predicted = gapkit.predict("model", "photographs", "predictions")
        >>> predicted.task, predicted.classes, predicted.images
        ('boxes', ['fruit'], 12)
    """

    out: Path
    task: str
    classes: list[str]
    images: int
    skipped: list[str]

    def to_dict(self) -> dict:
        """Convert the result for JSON.

        Returns:
            The fields as `--json` prints them.
        """
        return vars(self) | {"out": str(self.out)}


class _Writer:
    """Writes each item's files into `stage`, and then those of the whole source."""

    def __init__(
        self, model: Predictor, source: Source, stage: Path, overlays: bool, labels: str | None
    ) -> None:
        self.model, self.source, self.stage = model, source, stage
        self.task, (self.classes, self.listed) = find_task(model.task), model.loaded.numbering
        self.labels = labels and PredictedLabels(labels, self.task, self.classes, self.listed)
        # A video's overlays are joined at the end, as an MP4 file cannot be resumed.
        self.overlays = overlays and stage / (FINISHED if source.rate else OVERLAYS)

    def _overlay(self, item: Item, predicted: Labels, size: Size) -> bytes:
        from gapkit.augment.camera.pipeline import to_display

        side = int(np.clip(max(size), MIN_OVERLAY_PX, MAX_OVERLAY_PX))
        pixels, _ = item.read(lambda _: side)
        canvas = to_display(resize(pixels, working_size(size, side))).copy()
        shown = self.task.rescale(predicted, size, size_of(canvas))
        self.task.draw(canvas, shown, self.task.colours(self.classes), self.model.loaded.classes)
        return jpeg_bytes(canvas, OVERLAY_QUALITY)

    def write(self, item: Item) -> str:
        if (finished := self.stage / FINISHED / f"{item.name}.json").exists():
            return item.name
        task, inference, confidence = self.task, self.model.inference, self.model.confidence
        pixels, size = item.read(inference.side_to_read)
        confident = task.confident(predicted := inference.on_pixels(pixels, size), confidence)
        if self.labels:
            encoded = self.labels.encode(item, confident, size)
        else:
            encoded = task.encode(predicted, item.name, size, self.classes, self.listed, confidence)
        for name, content in encoded.files.items():
            atomic_write(self.stage / name, content)
        if self.overlays:
            atomic_write(self.overlays / f"{item.name}.jpg", self._overlay(item, confident, size))
        record: dict = {"name": item.name, "file_name": item.file_name, "columns": item.columns}
        record |= {"measured": task.measured(confident, len(self.classes)).round(6).tolist()}
        record |= {"width": size[0], "height": size[1], "predicted": encoded.record}
        atomic_write(finished, json.dumps(record))
        return item.name

    def finish(self, names: Sequence[str], plots: Plots, progress: Progress) -> None:
        def records() -> Iterator[dict]:
            return (json.loads((self.stage / FINISHED / f"{n}.json").read_bytes()) for n in names)

        files: dict = count_tables(records(), self.task, self.model.loaded.classes, plots)
        if self.labels:
            files |= self.labels.finish(record["predicted"] for record in records())
        else:
            files["classes.txt"] = class_list_text(self.listed)
        if not (self.labels or self.task.pixel_exact):
            readers = coco_results.annotation_files(self.source.dataset)
            numbering = self.model.loaded.numbering
            files |= coco_results.coco_files(records, names, numbering, readers, progress)
        for name, content in files.items():
            atomic_write(self.stage / name, content)
        if self.overlays and self.source.rate:
            pictures = (read_image(self.overlays / f"{name}.jpg") for name in names)
            path = self.stage / OVERLAYS / f"{self.source.path.stem}.mp4"
            write_video(path, progress.track("encoding", pictures, len(names)), self.source.rate)
        shutil.rmtree(self.stage / FINISHED)

    def run(self, plots: Plots, progress: Progress) -> dict:
        written = self.model.map(catch_bad_file(self.write), self.source)
        results = [*progress.track("predicting", written, self.source.count), *self.source.damage]
        skipped = [str(result) for result in results if isinstance(result, BadFile)]
        if not (names := [result for result in results if isinstance(result, str)]):
            raise GapkitError(f"no image could be read; {skipped[0]}")
        for line in skipped:
            progress.say(line if self.source.rate else f"skipped {line}")
        self.finish(names, plots, progress)
        classes = self.model.loaded.classes
        return {
            "task": self.task.name,
            "classes": classes,
            "images": len(names),
            "skipped": skipped,
        }


def predict(
    model: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    confidence: float = CONFIDENCE_THRESHOLD,
    overlays: bool = False,
    labels: str | None = None,
    metadata: PathLike | None = None,
    by: Sequence[str] = (),
    size: int | None = None,
    tile: bool | None = None,
    evaluator: str | Evaluator | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Predicted:
    """Write a model's boxes or masks for each image or video frame, at its full size.

    Boxes go to `labels/` (YOLO) and `detections.json` (COCO), and masks to `masks/`. They carry the
    class numbers and colours of the training data. `counts.csv` has each class's count or cover.
    An interrupted call resumes.

    Args:
        model: What `train` wrote or its run folder, or a checkpoint of ultralytics or
            segmentation-models-pytorch (smp).
        images: A folder of images, one image, or a video.
        out: A new or empty folder. It appears only when it is complete.
        confidence: The minimum confidence of a box, and of an object in the mask of an
            ultralytics model. The COCO results keep low-confidence boxes too, for scoring.
        overlays: Draw the predictions on the images, in `overlays/`.
        labels: Write a dataset to correct instead: the images, with labels in `coco` (for CVAT),
            `yolo` (for ultralytics), `voc` or `masks`.
        metadata: A CSV file with a row for each image, to sum the counts by plot.
        by: The columns of `metadata` that tell plots apart. By default `plot`.
        size: The working size, as a long side in pixels. By default that of its training, or for an
            smp checkpoint the image's own, up to 2048 pixels.
        tile: Predict on tiles of `size` at native resolution. By default as the model was trained.
        evaluator: For bare smp weights, the network, such as `unet:resnet34`. For a model of
            your own evaluator that is not installed, `FILE.py:CLASS` or an `Evaluator`.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The folder, the model's task and classes, and the images written and skipped.

    Raises:
        GapkitError: If the model cannot be loaded safely, no image can be read, or `out` holds
            other files.

    Example:
        >>> predicted = gapkit.predict("model", "photographs", "predictions")
        >>> len(list(predicted.out.glob("labels/*.txt")))
        12
    """
    checkpoint, out, labels = (
        Checkpoint(model, evaluator),
        as_path(out),
        labels and label_format(labels),
    )
    source = Source(as_path(images), progress)
    check_outside(out, source.dataset.read_only if source.dataset else [])
    plots = read_plots(metadata, by, source.samples)
    annotations = [reader.path for reader in coco_results.annotation_files(source.dataset)]
    settings = size, confidence, tile, overlays, labels, plots
    states = file_states(source.files + annotations)
    identity = fingerprint(__version__, checkpoint.identity(), settings, states)

    def write(stage: Path) -> dict:
        loaded = Predictor(checkpoint, confidence, size, tile, device)
        return _Writer(loaded, source, stage, overlays, labels).run(plots, progress)

    def is_complete(facts: dict) -> bool:
        folder = "images" if labels else find_task(facts["task"]).prediction_folder
        return count_files(out / folder) == facts["images"] and (out / COUNTS).exists()

    return Predicted(out, **write_output(out, identity, write, is_complete))
