"""Writing a model's boxes or masks for a folder of images."""

import json
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gapkit import __version__
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.images import bits_in_use, load_image
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.formats.images.discovery import IMAGE_SUFFIXES, Sample
from gapkit.formats.images.reading import holds_linear, upright_size
from gapkit.formats.labels.class_lists import class_list_text
from gapkit.formats.limits import DEFAULT_SIZE, check_size
from gapkit.formats.names import only_images
from gapkit.models.checkpoint import Checkpoint, LoadedModel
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
from gapkit.runs.outputs import count_files, write_output
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD
from gapkit.tasks.registry import find_task

MAX_DEFAULT_SIZE = 2048  # for a model whose training size is unknown
FINISHED = ".finished"  # a file for each image, from which an interrupted call resumes


@dataclass(frozen=True)
class Predicted:
    """What `predict` wrote.

    Attributes:
        out: The folder of predictions.
        task: `boxes` or `masks`.
        classes: The names of the classes that the model can predict.
        images: The number of images that have predictions.
        skipped: A line for each image that could not be read, with the cause.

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


@dataclass(frozen=True)
class _PredictionJob:
    checkpoint: Checkpoint
    samples: list[Sample]
    root: Path  # file names in `detections.json` are relative to it
    size: int | None
    confidence: float
    device: str
    tile: bool

    def _write(self, loaded: LoadedModel, stage: Path, sample: Sample) -> None:
        from gapkit.models.inference import input_size, predict_image

        if (finished := stage / FINISHED / f"{sample.name}.json").exists():
            return
        size = upright_size(sample.path)
        working = loaded.size or min(max(size), MAX_DEFAULT_SIZE)
        side = None if self.tile else input_size(loaded.model, working)
        model = Tiled(loaded.model, loaded.size or DEFAULT_SIZE) if self.tile else loaded.model
        predicted = predict_image(model, load_image(sample, side, cached=False), size)
        task, (classes, listed) = find_task(loaded.task), loaded.numbering
        encoded = task.encode(predicted, sample.name, size, classes, listed, self.confidence)
        for name, content in encoded.files.items():
            atomic_write(stage / name, content)
        file_name = sample.path.relative_to(self.root).as_posix()
        record = {"file_name": file_name, "width": size[0], "height": size[1]}
        atomic_write(finished, json.dumps(record | {"predicted": encoded.record}))

    def run(self, stage: Path, progress: Progress) -> dict:
        from gapkit.models.networks.network import Network
        from gapkit.runs.devices import one_thread_per_worker, pick_device

        loaded = self.checkpoint.load(str(pick_device(self.device)), self.size, self.confidence)
        if self.tile and isinstance(loaded.model, Network):
            loaded.model.drop_detail()
        write = catch_bad_file(partial(self._write, loaded, stage))
        track = partial(progress.track, "predicting", total=len(self.samples))
        if isinstance(loaded.model, Network) and not self.checkpoint.needs_own_process:
            with one_thread_per_worker(loaded.model.device):
                results = list(track(parallel_map(write, self.samples)))
        else:  # Other models may not be thread-safe.
            results = list(track(map(write, self.samples)))
        skipped = [str(result) for result in results if isinstance(result, BadFile)]
        if len(skipped) == len(self.samples):
            raise GapkitError(f"no image could be read; {skipped[0]}")
        for line in skipped:
            progress.say(f"skipped {line}")
        done = [sample for sample, bad in zip(self.samples, results, strict=True) if not bad]
        records = (json.loads((stage / FINISHED / f"{s.name}.json").read_bytes()) for s in done)
        listed = loaded.numbering[1]
        for name, content in find_task(loaded.task).prediction_files(records, listed).items():
            atomic_write(stage / name, content)
        atomic_write(stage / "classes.txt", class_list_text(listed))
        shutil.rmtree(stage / FINISHED)
        return {
            "task": loaded.task,
            "classes": loaded.classes,
            "images": len(done),
            "skipped": skipped,
        }


def predict(
    model: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    confidence: float = CONFIDENCE_THRESHOLD,
    size: int | None = None,
    tile: bool | None = None,
    evaluator: str | Evaluator | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Predicted:
    """Write a model's boxes or masks for each image, at the image's full size.

    Boxes go to `labels/` (YOLO) and `detections.json` (COCO), and masks to `masks/`. They carry the
    class numbers and colours of the training data. An interrupted call resumes.

    Args:
        model: What `train` wrote or its run folder, or a checkpoint of ultralytics or
            segmentation-models-pytorch (smp).
        images: A folder of images, or one image.
        out: A new or empty folder. It appears only when it is complete.
        confidence: The minimum confidence of a box in `labels/`, and of an object in the mask of
            an ultralytics model. `detections.json` keeps low-confidence boxes too, for scoring.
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
    check_between("confidence", confidence, 0, 1)
    if size is not None:
        check_size(size)
    checkpoint, source, out = Checkpoint(model, evaluator), as_path(images), as_path(out)
    if source.is_file() and source.suffix.lower() in IMAGE_SUFFIXES:
        sample = Sample(source, source.stem, holds_linear(source))
        samples, root = [replace(sample, bits=bits_in_use([sample]))], source.parent
        check_outside(out, [])
    else:
        dataset = Dataset.open(images)
        samples, root = dataset.samples, dataset.root
        check_outside(out, dataset.read_only)
        dataset.describe(progress, with_labels=False)
        # If `images/` holds every image, names are relative to it, as is usual in COCO files.
        subfolders = {root / sample.path.relative_to(root).parts[0] for sample in samples}
        if len(subfolders) == 1 and only_images((folder := subfolders.pop()).name):
            root = folder if folder.is_dir() else root
    tile = bool(checkpoint.stored and checkpoint.stored.tile) if tile is None else tile
    states = file_states(sample.path for sample in samples)
    identity = fingerprint(__version__, checkpoint.identity(), size, confidence, states, tile)
    job = _PredictionJob(checkpoint, samples, root, size, confidence, device, tile)

    def write(stage: Path) -> dict:
        if not checkpoint.needs_own_process:
            return job.run(stage, progress)
        with ChildProcess() as child:
            return child.call(job.run, stage, progress=progress)

    def is_complete(facts: dict) -> bool:
        return count_files(out / find_task(facts["task"]).prediction_folder) == facts["images"]

    return Predicted(out, **write_output(out, identity, write, is_complete))
