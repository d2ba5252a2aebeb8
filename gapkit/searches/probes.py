"""Probes: quick models, trained on renders alone, that predict on the searched photographs."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import to_display
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import WholeImages, load_frame
from gapkit.models.builtin import Detector, Segmenter, freeze_first_stages
from gapkit.models.evaluator import Evaluator
from gapkit.runs.cluster import distributed_map, on_cluster
from gapkit.runs.devices import prepare_to_train
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import worker_count
from gapkit.runs.processes import ChildProcess, process_map
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.base import Task
from gapkit.training.course import Course

MAX_PROCESSES = 6  # one for each candidate

Predictions = list[Labels]  # for each image, in its pixels at the working size


class QuickDetector(Detector):
    """The default detector, on smaller objects and crops, for a quarter of its cost."""

    steps, target_px, two_stage_target_px, crop_cells = 400, 44, 44, 9


class QuickSegmenter(Segmenter):
    steps, frozen_stages = 220, 3

    def _from_backbone(self, course: Course) -> Any:
        network = super()._from_backbone(course)
        freeze_first_stages(network.model.encoder.model, self.frozen_stages)
        return network


QUICK = {model.task: model for model in (QuickDetector, QuickSegmenter)}


def _load_tiles(examples: Sequence[Example], size: int) -> None:
    """Cache the tiles image by image, so that each image is decoded once."""
    for _, tiles in groupby(examples, lambda example: example.sample.path):
        whole: WholeImages = {}
        for tile in (tile for tile in tiles if tile.sample.window):
            load_frame(tile, size, whole)


@dataclass(frozen=True)
class Probe:
    evaluator: Evaluator
    course: Course
    photographs: Sequence[Example]

    def predict(self, model: Any, photograph: Example) -> Labels:
        frame = load_frame(photograph, self.course.size)
        predicted = model.predict(to_display(frame.pixels))
        return self.course.renders[0].task.rescale(predicted, frame.size, frame.size)

    def run(self, _: Progress) -> Predictions:
        # One thread, so that no result depends on the number of cores.
        device = prepare_to_train(self.course.device, 1)
        loaders = worker_count() // MAX_PROCESSES if device.type == "cuda" else 0
        course = replace(self.course, device=str(device), loaders=loaders)
        _load_tiles([*course.renders, *self.photographs], course.size)
        [model] = self.evaluator.fit(course)
        return [self.predict(model, photograph) for photograph in self.photographs]


class ProbeRunner:
    """Runs probes in child processes or on the cluster, and keeps their predictions in `folder`."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder, self.progress, self._stack = folder, progress, ExitStack()
        count = min(worker_count(), MAX_PROCESSES)
        self._children = [self._stack.enter_context(ChildProcess()) for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _finished(self, probes: Mapping[str, Probe]) -> Iterator[tuple[str, Predictions]]:
        if on_cluster():
            device = next(iter(probes.values())).course.device
            yield from distributed_map(
                lambda name: (name, probes[name].run(SILENT)), probes, device=device
            )
            return

        def run(child: ChildProcess, name: str) -> Predictions:
            return child.call(probes[name].run, progress=SILENT)

        for name, result in filter(None, process_map(run, probes, self._children)):
            if isinstance(result, Exception):
                raise result
            yield name, result

    def _load(self, name: str, task: Task) -> Predictions:
        with np.load(self.folder / f"{name}.npz") as file:
            return [task.from_array(file[key]) for key in file]

    def run(self, title: str, probes: Mapping[str, Probe]) -> dict[str, Predictions]:
        """Return each probe's predictions. Its name is that of its file, so it must be unique."""
        task = next(iter(probes.values())).course.renders[0].task
        todo = {n: probe for n, probe in probes.items() if not (self.folder / f"{n}.npz").exists()}
        finished = self._finished(todo) if todo else iter(())
        for name, predictions in self.progress.track(title, finished, len(todo)):
            np.savez_compressed(content := io.BytesIO(), *map(task.to_array, predictions))
            atomic_write(self.folder / f"{name}.npz", content.getvalue())
        return {name: self._load(name, task) for name in probes}


@dataclass(frozen=True)
class Probes:
    """The probes of one domain. They share a seed, so that they differ only in their recipes."""

    runner: ProbeRunner
    prefix: str  # of their files
    compositor: SceneCompositor
    budget: float  # their steps, over the evaluators' own
    seed: int
    device: str

    @property
    def size(self) -> int:
        return self.compositor.size

    def course(self, evaluator: Evaluator, camera: Camera | None) -> Course:
        renders, classes = self.compositor.renders, list(self.compositor.classes)
        recipe = Recipe({"": camera}, self.size, renders[0].sample.linear) if camera else None
        steps = math.ceil(self.budget * evaluator.steps)
        schedule = steps, evaluator.batch_size, evaluator.learning_rate
        options: dict[str, Any] = {"seed": self.seed, "device": self.device}
        return Course(classes, renders, (), recipe, self.size, *schedule, **options)

    def run(self, title: str, probes: Mapping[str, Probe]) -> dict[str, Predictions]:
        found = self.runner.run(title, {self.prefix + name: p for name, p in probes.items()})
        return dict(zip(probes, found.values(), strict=True))

    def predictions(
        self, title: str, cameras: Mapping[str, Camera], photographs: Sequence[Example]
    ) -> dict[str, Predictions]:
        """Train the task's quick model through each camera, and predict on the photographs."""
        model = QUICK[self.compositor.renders[0].task.name]()
        probes = {n: Probe(model, self.course(model, c), photographs) for n, c in cameras.items()}
        return self.run(title, probes)
