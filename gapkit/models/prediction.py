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
from gapkit.runs.outputs import count_files, write_output
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.metrics import CONFIDENT
from gapkit.tasks.registry import find_task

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


@dataclass(frozen=True)
class _Job:
    checkpoint: Checkpoint
    samples: list[Sample]
    root: Path  # that file names are given from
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
        from gapkit.runs.devices import one_thread_a_worker, pick_device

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
        sample = Sample(source, source.stem, holds_linear(source))
        samples, root = [replace(sample, bits=bits_in_use([sample]))], source.parent
        check_outside(out, [])
    else:
        dataset = Dataset.open(images)
        samples, root = dataset.samples, dataset.root
        check_outside(out, dataset.read_only)
        dataset.describe(progress, with_labels=False)
        # As in a COCO file beside `images/`, where that folder holds them all.
        tops = {root / sample.path.relative_to(root).parts[0] for sample in samples}
        root = next(
            (top for top in tops if len(tops) == 1 and only_images(top.name) and top.is_dir()), root
        )
    tile = bool(checkpoint.stored and checkpoint.stored.tile) if tile is None else tile
    states = file_states(sample.path for sample in samples)
    identity = fingerprint(__version__, checkpoint.identity(), size, confidence, states, tile)
    job = _Job(checkpoint, samples, root, size, confidence, device, tile)

    def write(stage: Path) -> dict:
        if not checkpoint.needs_own_process:
            return job.run(stage, progress)
        with ChildProcess() as child:
            return child.call(job.run, stage, progress=progress)

    def is_whole(facts: dict) -> bool:
        return count_files(out / find_task(facts["task"]).prediction_folder) == facts["images"]

    return Predicted(out, **write_output(out, identity, write, is_whole))
