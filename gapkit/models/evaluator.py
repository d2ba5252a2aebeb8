"""The plug-in interface for models: how they are trained, saved and run."""

from __future__ import annotations  # so that `inspect.signature` needs no `Course`

import runpy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import cloudpickle
import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.errors import GapkitError, unknown
from gapkit.runs.files import file_digest, fingerprint
from gapkit.tasks.detection import BOXES
from gapkit.tasks.registry import find_task

if TYPE_CHECKING:
    from gapkit.training.course import Course

GROUP = "gapkit.evaluators"

State = tuple[dict[str, Any], dict[str, np.ndarray]]  # settings that JSON can hold, and weights


class Model(Protocol):
    def predict(self, picture: np.ndarray) -> Boxes | np.ndarray:
        """Map (H, W, 3) uint8 RGB to boxes in its pixels, (H, W) classes or (C, H, W) scores."""


class Evaluator(ABC):
    """A kind of model, for `evaluate`, `train` and `predict`. Subclass it and write `fit`.

    It is pickled to the process that trains it, so it should hold no network.

    Args:
        variant: What follows the colon in `--evaluator NAME:VARIANT`, such as a backbone.
        weights: The `--pretrained` file, if one was given.

    Attributes:
        task: `boxes` (the default) or `masks`.
        steps: The default number of steps in an episode of `evaluate`.
        batch_size: The default batch size in an episode.
        final_steps: The default number of steps in `train`.
        final_batch_size: The default batch size in `train`.
        learning_rate: The default learning rate.
        version: Increase it when a change makes stored episodes stale.
        needs_own_process: Whether `predict` must run the model in a child process too.

    Example:
        >>> class WholeImage(gapkit.Evaluator):
        ...     def fit(self, course):
        ...         yield self
        ...
        ...     def predict(self, picture):
        ...         height, width, _ = picture.shape
        ...         return gapkit.Boxes.of([[0, 0, width, height]], [0], [1.0])
        >>> options = {"arms": ["real"], "shots": 1, "episodes": 1, "size": 64}
        >>> result = gapkit.evaluate("renders", "photographs", evaluator=WholeImage(), **options)
        >>> [(row["evaluator"], row["map50"]) for row in result.episodes]
        [('WholeImage', 0.0)]
    """

    task: str = BOXES
    steps, batch_size = 300, 8
    final_steps, final_batch_size = 3000, 8
    learning_rate = 1e-3
    version = 1
    needs_own_process = False
    built_in = False  # whether it trains in gapkit's loop, which has a teacher and sets the budget
    min_final_factor = 1.0  # on a built-in one's `final_steps`, where real labels are few

    def __init__(self, variant: str = "", weights: Path | None = None) -> None:
        self.variant, self.weights = variant, weights

    @property
    def name(self) -> str:
        """The name of its entry point, or else of its class."""
        target = f"{type(self).__module__}:{type(self).__name__}"
        names = (name for name, point in installed().items() if point.value == target)
        return next(names, type(self).__name__)

    @property
    def label(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name

    def identity(self) -> str:
        """Return a hash of its settings, its weights and, unless it is built in, its code."""
        files = [self.weights, Path(self.variant).expanduser()]
        if not type(self).__module__.startswith("gapkit."):
            files.append(Path(type(self).fit.__code__.co_filename))
        digests = [file_digest(path) for path in files if path and path.is_file()]
        settings = {k: v for k, v in vars(self).items() if k not in ("variant", "weights")}
        # A subclass may hold anything that can be pickled.
        pickled = cloudpickle.dumps(settings).hex() if settings else None
        return fingerprint(self.label, self.version, pickled, digests)

    @abstractmethod
    def fit(self, course: Course) -> Iterator[Model]:
        """Train a model on `course.batches()`. If `course.steps` is 0, yield it untrained.

        Args:
            course: The batches, the classes, the schedule and the device.

        Yields:
            The model at each of `course.checkpoints`, or once at the end. Each is used before the
            next is requested. Its `predict(picture)` takes (H, W, 3) uint8 RGB, and returns
            `Boxes` in those pixels, (H, W) classes or (C, H, W) scores.
        """

    def for_inference(self, model: Any) -> Model:
        """Return a model from `fit` as `restore` would give it, so that both score alike."""
        return model

    def state(self, model: Any) -> State:
        """Return what `train` saves. `evaluate` does not need it.

        Args:
            model: A model that `fit` yielded.

        Returns:
            A dict of settings that JSON can hold, and a dict of named NumPy arrays.
        """
        raise GapkitError(f"{type(self).__name__} cannot save a model: it has no state()")

    def restore(self, state: State, classes: list[str], device: str) -> Model:
        """Rebuild a saved model for `predict`.

        Args:
            state: What `state` returned. It comes from a file, so never execute any of it.
            classes: The model's class names, by index.
            device: The torch device to run on.

        Returns:
            A model with `predict(picture)`, like those that `fit` yields.
        """
        raise GapkitError(f"{type(self).__name__} cannot load a model: it has no restore()")


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=GROUP)}


def find_evaluator(named: str | Evaluator, weights: Path | None = None) -> Evaluator:
    """Return the evaluator for `NAME`, `NAME:VARIANT` or `FILE.py:CLASS`, or copy an instance."""
    if isinstance(named, Evaluator):
        chosen = copy(named)
        chosen.weights = weights or named.weights
        return chosen
    file, is_script, rest = named.partition(".py:")
    name, _, variant = (rest if is_script else named).partition(":")
    if is_script:
        if not (path := Path(f"{file}.py").expanduser()).is_file():
            raise GapkitError(f"{path}: no such file")
        known = {
            key: value
            for key, value in runpy.run_path(str(path)).items()
            if isinstance(value, type) and issubclass(value, Evaluator) and value is not Evaluator
        }
        if name not in known:
            raise unknown(f"evaluator in {path}", name, known)
        return known[name](variant, weights)
    points = installed()
    if name.lower() not in points and name.lower().startswith("yolo"):
        name, variant = "yolo", named
    if name.lower() not in points:
        raise unknown("evaluator", name, points)
    return points[name.lower()].load()(variant, weights)


def task_of_evaluators(evaluators: Sequence[Evaluator], task: str | None) -> str | None:
    """Return the task that the evaluators share, or without any, the one that was asked for."""
    if len(tasks := {evaluator.task for evaluator in evaluators}) > 1:
        raise GapkitError("evaluators for boxes and for masks cannot be compared in one run")
    if task and tasks - {find_task(task).name}:
        raise GapkitError(f"the task is {task}, but {evaluators[0].name} predicts {tasks.pop()}")
    return next(iter(tasks), task)
