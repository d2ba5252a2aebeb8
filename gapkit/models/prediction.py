"""Writing a model's boxes or masks for a folder of images."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from gapkit import __version__
from gapkit.annotations.boxes import BOXES, Boxes
from gapkit.annotations.geometry import Size
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.formats.files import IMAGE_SUFFIXES, Sample, find_images
from gapkit.formats.images.reading import holds_linear, read_image, upright_size
from gapkit.formats.labels import yolo
from gapkit.formats.labels.palettes import mask_png
from gapkit.formats.limits import DEFAULT_SIZE, check_size
from gapkit.models.checkpoint import Checkpoint, Loaded
from gapkit.models.evaluator import Evaluator
from gapkit.models.tiles import Tiled
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    file_states,
    fingerprint,
)
from gapkit.runs.outputs import read_receipt, staged, write_receipt
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.metrics import CONFIDENT

LARGEST_UNKNOWN_SIZE = 2048
FINISHED = ".finished"  # a file for each image, from which an interrupted call resumes


@dataclass(frozen=True)
class Predicted:
    out: Path
    task: str
    classes: list[str]
    images: int
    skipped: list[str]

    def to_dict(self) -> dict:
        return vars(self) | {"out": str(self.out)}


def _yolo_text(boxes: Boxes, size: Size) -> str:
    shares = boxes.moved(1 / np.array(size))
    rows = np.column_stack([shares.corners[:, :2] + shares.sides / 2, shares.sides, shares.scores])
    return yolo.as_text(zip(boxes.classes.tolist(), rows.round(6).tolist(), strict=True))


def _coco_text(records: Iterable[dict], classes: Sequence[str]) -> Iterator[str]:
    """An image at a time, as the faint boxes of thousands would fill the memory."""
    images, ids, separator = [], count(1), ""
    yield '{"annotations": ['
    for image_id, record in enumerate(records, 1):
        annotations = [
            {"id": next(ids), "image_id": image_id, "category_id": int(category) + 1}
            | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0, "score": score}
            for category, score, *box in record.pop("boxes")
        ]
        images.append(record | {"id": image_id})
        if annotations:
            yield separator + json.dumps(annotations)[1:-1]
            separator = ", "
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    yield f'], "images": {json.dumps(images)}, "categories": {json.dumps(categories)}}}'


@dataclass(frozen=True)
class _Job:
    checkpoint: Checkpoint
    samples: list[Sample]
    size: int | None
    confidence: float
    device: str
    tile: bool

    def _write(self, loaded: Loaded, stage: Path, sample: Sample) -> None:
        from gapkit.models.inference import predict_image

        if (finished := stage / FINISHED / f"{sample.name}.json").exists():
            return
        size = upright_size(sample.path)
        side = None if self.tile else loaded.size or min(max(size), LARGEST_UNKNOWN_SIZE)
        model = Tiled(loaded.model, loaded.size or DEFAULT_SIZE) if self.tile else loaded.model
        found, rows = predict_image(model, read_image(sample.path, side), size), []
        if isinstance(found, Boxes):
            text = _yolo_text(found[found.scores >= self.confidence], size)
            atomic_write(stage / "labels" / f"{sample.name}.txt", text)
            columns = [found.classes, found.scores, found.corners[:, :2], found.sides]
            rows = np.column_stack(columns).round(5).tolist()
        else:
            atomic_write(
                stage / "masks" / f"{sample.name}.png",
                mask_png(found, dict(enumerate(loaded.classes))),
            )
        name = sample.name + sample.path.suffix
        record = {"file_name": name, "width": size[0], "height": size[1], "boxes": rows}
        atomic_write(finished, json.dumps(record))

    def run(self, stage: Path, progress: Progress) -> Predicted:
        from gapkit.runs.devices import one_thread_a_worker, pick_device
        from gapkit.training.loop import Network

        loaded = self.checkpoint.load(str(pick_device(self.device)), self.size, self.confidence)
        write = catch_bad_file(partial(self._write, loaded, stage))
        if isinstance(loaded.model, Network) and not self.checkpoint.needs_own_process:
            with one_thread_a_worker(loaded.model.device):
                results = list(
                    progress.track(
                        "predicting", parallel_map(write, self.samples), len(self.samples)
                    )
                )
        else:  # Other models may keep state between calls.
            results = list(
                progress.track("predicting", map(write, self.samples), len(self.samples))
            )
        skipped = [str(result) for result in results if isinstance(result, BadFile)]
        if len(skipped) == len(self.samples):
            raise GapkitError(f"no image could be read; {skipped[0]}")
        for line in skipped:
            progress.say(f"skipped {line}")
        done = [sample for sample, bad in zip(self.samples, results, strict=True) if not bad]
        if loaded.task == BOXES:
            paths = (stage / FINISHED / f"{sample.name}.json" for sample in done)
            records = (json.loads(path.read_bytes()) for path in paths)
            atomic_write(stage / "detections.json", _coco_text(records, loaded.classes))
        atomic_write(
            stage / "classes.txt", "".join(f"{' '.join(n.split())}\n" for n in loaded.classes)
        )
        shutil.rmtree(stage / FINISHED)
        return Predicted(stage, loaded.task, loaded.classes, len(done), skipped)


def _finished(out: Path, job: str) -> Predicted | None:
    """The result of this very job, if `out` still holds it."""
    if receipt := read_receipt(out, job):
        files = (out / ("labels" if receipt["task"] == BOXES else "masks")).rglob("*")
        if sum(map(Path.is_file, files)) == receipt["images"]:
            return Predicted(out, **receipt)
    return None


def predict(
    model: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    confidence: float = CONFIDENT,
    size: int | None = None,
    tile: bool | None = None,
    evaluator: str | Evaluator | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Predicted:
    """Write boxes or masks to `out`, a new or empty folder, at the images' own size.

    `model` is what `train` wrote, or a checkpoint of ultralytics or segmentation-models-pytorch.
    Left out, `tile` is as the model was trained.
    """
    check_between("confidence", confidence, 0, 1)
    if size is not None:
        check_size(size)
    checkpoint, source, out = Checkpoint(model, evaluator), as_path(images), as_path(out)
    if source.is_file() and source.suffix.lower() in IMAGE_SUFFIXES:
        samples, read_only = [Sample(source, source.stem, holds_linear(source))], []
    else:
        folder = find_images(images, prefer_linear=False)
        samples, read_only = folder.samples, folder.read_only
    check_outside(out, read_only)
    tile = bool(checkpoint.stored and checkpoint.stored.tile) if tile is None else tile
    states = file_states(sample.path for sample in samples)
    identity = fingerprint(__version__, checkpoint.identity(), size, confidence, states, tile)
    if finished := _finished(out, identity):
        return finished
    job = _Job(checkpoint, samples, size, confidence, device, tile)
    with staged(out, identity) as stage, ChildProcess() as worker:
        if checkpoint.needs_own_process:
            result = worker.call(job.run, stage, progress=progress)
        else:
            result = job.run(stage, progress)
        receipt = {key: value for key, value in result.to_dict().items() if key != "out"}
        write_receipt(stage, identity, receipt)
    return replace(result, out=out)
