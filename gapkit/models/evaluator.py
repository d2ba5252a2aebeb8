"""The plug-in point for models: how one is trained, and how it answers."""

import runpy
from abc import ABC, abstractmethod
from collections.abc import Iterator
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

if TYPE_CHECKING:
    from gapkit.training.course import Course

GROUP = "gapkit.evaluators"

State = tuple[dict[str, Any], dict[str, np.ndarray]]  # settings that JSON can hold, and weights


class Model(Protocol):
    def predict(self, picture: np.ndarray) -> Boxes | np.ndarray:
        """For (H, W, 3) uint8: boxes in its pixels, (H, W) classes or (C, H, W) scores."""


class Evaluator(ABC):
    """A kind of model. It is pickled to the process that trains it, so it holds no network."""

    task: str = BOXES
    steps, batch_size = 300, 8  # of one episode
    final_steps, final_batch_size = 3000, 8  # of `train`
    learning_rate = 1e-3
    version = 1  # raise it when a change makes stored episodes stale
    needs_own_process = False

    def __init__(self, variant: str = "", weights: Path | None = None) -> None:
        """`variant` is what followed the colon in `--evaluator NAME:VARIANT`."""
        self.variant, self.weights = variant, weights

    @property
    def name(self) -> str:
        """That of its entry point, or else of its class."""
        own = f"{type(self).__module__}:{type(self).__name__}"
        return next(
            (n for n, point in installed().items() if point.value == own), type(self).__name__
        )

    @property
    def label(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name

    def identity(self) -> str:
        """Changes with its settings, its weights and, if it is not gapkit's own, its code."""
        files = [self.weights, Path(self.variant).expanduser()]
        if not type(self).__module__.startswith("gapkit."):
            files.append(Path(type(self).fit.__code__.co_filename))
        digests = [file_digest(path) for path in files if path and path.is_file()]
        settings = {k: v for k, v in vars(self).items() if k not in ("variant", "weights")}
        # A subclass may hold anything that can be pickled.
        pickled = cloudpickle.dumps(settings).hex() if settings else None
        return fingerprint(self.label, self.version, pickled, digests)

    @abstractmethod
    def fit(self, course: "Course") -> Iterator[Model]:
        """Train on `course.batches()`, and yield the model at each checkpoint, or once at the end.

        Each is used before the next is asked for. With `course.steps` at 0, yield it untrained.
        """

    def state(self, model: Any) -> State:
        """What `train` saves."""
        raise GapkitError(f"{type(self).__name__} cannot save a model: it has no state()")

    def restore(self, state: State, classes: list[str], device: str) -> Model:
        """The model that `predict` runs. `state` comes from a file, so nothing in it may be run."""
        raise GapkitError(f"{type(self).__name__} cannot load a model: it has no restore()")


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=GROUP)}


def find_evaluator(named: "str | Evaluator", weights: Path | None = None) -> Evaluator:
    """By `NAME`, `NAME:VARIANT` or `FILE.py:CLASS`."""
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
