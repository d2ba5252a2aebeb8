"""Model files. gapkit's are safetensors with a JSON header, so loading one runs no code."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from gapkit.annotations.categories import Category, name_key
from gapkit.datasets.duplicates import ImageSignature, parse_signatures
from gapkit.errors import BadFile, GapkitError, first_line
from gapkit.formats.limits import check_size
from gapkit.formats.text import parse_json, within
from gapkit.models.evaluator import Evaluator, Model, State, find_evaluator, installed
from gapkit.runs.files import PathLike, as_path, file_digest, fingerprint
from gapkit.tasks.registry import find_task
from gapkit.tasks.segmentation import MASKS

VERSION = 1
FILE_NAME = "model.safetensors"


def checkpoint_bytes(
    state: State,
    evaluator: str,
    task: str,
    classes: list[str],
    size: int,
    tile: bool = False,
    trained_on: Iterable[ImageSignature] = (),
    categories: Iterable[Category] = (),
) -> bytes:
    header = {"version": VERSION, "evaluator": evaluator, "task": task, "classes": classes}
    header |= {"size": size, "tile": tile, "settings": state[0]}
    header["categories"] = list(map(asdict, categories))
    # File names are left out, as models get shared.
    header["trained_on"] = sorted({str(replace(image, path=Path())) for image in trained_on})
    return save(state[1], {"gapkit": json.dumps(header)})


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a damaged or foreign file into `BadFile`."""
    try:
        yield
    except GapkitError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise BadFile(path, f"not a model that gapkit can run ({cause})") from error


def model_file(path: PathLike) -> Path:
    """Return the model file, given that file or its run folder."""
    path = as_path(path)
    if not (path := path / FILE_NAME if path.is_dir() else path).is_file():
        raise BadFile(path, "no such file")
    return path


@dataclass(frozen=True)
class StoredModel:
    """The header of a model that `train` wrote."""

    path: Path
    evaluator: str
    task: str
    classes: list[str]
    size: int
    tile: bool
    settings: dict[str, Any]
    trained_on: list[ImageSignature]  # the real images, which no test set may hold
    categories: list[Category]  # the user's class list, by which predictions are numbered

    @classmethod
    def read(cls, path: Path) -> StoredModel | None:
        """Read the header, or return None if the file is not a gapkit model."""
        try:
            with safe_open(path, "numpy") as file:
                text = (file.metadata() or {}).get("gapkit")
        except SafetensorError as error:
            if path.suffix == ".safetensors":
                raise BadFile(path, f"truncated or corrupt ({first_line(error)})") from error
            return None
        if not text:
            return None
        with restoring(path):
            header = parse_json(text, path)
            if (version := header.get("version")) != VERSION:
                raise BadFile(path, f"model version {version}; this gapkit reads version {VERSION}")
            with within(path):
                check_size(header["size"])
                trained_on = parse_signatures(header.get("trained_on", []))
            categories = [Category(**fields) for fields in header.get("categories", [])]
            facts = {
                key: header[key] for key in ("evaluator", "task", "classes", "size", "settings")
            }
            return cls(
                path,
                tile=bool(header.get("tile")),
                trained_on=trained_on,
                categories=categories,
                **facts,
            )

    def state(self) -> State:
        return self.settings, load_file(self.path)

    def installed_evaluator(self) -> str:
        """Return the evaluator's name if it is installed. A file may never name code to run."""
        if self.evaluator not in installed():
            advice = "give it with --evaluator"
            raise BadFile(self.path, f"it needs the evaluator '{self.evaluator}'; {advice}")
        return self.evaluator

    def sources_of(self, classes: Sequence[str]) -> list[int | None]:
        """Return this model's index for each class name, or None. Single classes always match."""
        first = find_task(self.task).first_object
        if len(classes) == len(self.classes) == first + 1:
            return list(range(first + 1))
        known = {name_key(name): index for index, name in enumerate(self.classes) if index >= first}
        return [*range(first), *(known.get(name_key(name)) for name in classes[first:])]


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    task: str
    classes: list[str]
    size: int | None  # the long side that it was trained at, where that is known
    categories: Sequence[Category] = ()

    @cached_property
    def numbering(self) -> tuple[list[Category], list[Category]]:
        """Return the model's classes with the user's numbers, and the user's whole class list."""
        task = find_task(self.task)
        listed = list(self.categories) or [
            Category(name, index, background=index < task.first_object)
            for index, name in enumerate(self.classes)
        ]
        numbered = list(dict.fromkeys(task.numbering(listed).values()))
        by_name = {category.name: category for category in numbered if not category.background}
        backgrounds = [category for category in numbered if category.background][
            : task.first_object
        ]
        objects = [by_name[name] for name in self.classes[task.first_object :]]
        return [*backgrounds, *objects], sorted(numbered, key=lambda category: category.index or 0)


def _is_ultralytics(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        pickles = [name for name in archive.namelist() if name.endswith("data.pkl")]
        return any(b"ultralytics" in archive.read(name) for name in pickles)


class Checkpoint:
    """A model file of any supported kind, identified without importing torch."""

    def __init__(self, path: PathLike, evaluator: str | Evaluator | None) -> None:
        self.path = path = model_file(path)
        self.named, self.stored = evaluator, StoredModel.read(path)
        pickled = zipfile.is_zipfile(path) and path.suffix != ".safetensors"
        self.is_ultralytics = pickled and _is_ultralytics(path)
        self.evaluator = self.stored and find_evaluator(
            evaluator or self.stored.installed_evaluator()
        )
        self.needs_own_process = self.is_ultralytics or bool(
            self.evaluator and self.evaluator.needs_own_process
        )

    def identity(self) -> str:
        """Return a hash of the weights, and of the evaluator or config that runs them."""
        files = [self.path, *([] if self.stored else self.path.parent.glob("config.json"))]
        runner = self.evaluator.identity() if self.evaluator else str(self.named)
        return fingerprint(list(map(file_digest, files)), runner)

    def _load(self, device: str, size: int | None, confidence: float) -> LoadedModel:
        if (stored := self.stored) and self.evaluator:
            model = self.evaluator.restore(stored.state(), stored.classes, device)
            return LoadedModel(
                model, self.evaluator.task, stored.classes, size or stored.size, stored.categories
            )
        if self.is_ultralytics:
            from gapkit.models.networks.yolo import UsersYolo

            yolo = UsersYolo(self.path, device, size, confidence)
            return LoadedModel(yolo, yolo.task, yolo.classes, yolo.size)
        from gapkit.models.networks.users_smp import UsersSegmenter

        segmenter = UsersSegmenter(self.path, str(self.named) if self.named else None, device)
        return LoadedModel(segmenter, MASKS, segmenter.classes, size)

    def load(self, device: str, size: int | None, confidence: float) -> LoadedModel:
        with restoring(self.path):
            return self._load(device, size, confidence)
