"""Model files. Ours are safetensors with a JSON header, so that loading one runs no code."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from gapkit.data.labels.truth import MASKS
from gapkit.data.limits import check_size
from gapkit.errors import BadFile, GapkitError
from gapkit.models.evaluator import Evaluator, Model, State, find_evaluator, installed

VERSION = 1
FILE_NAME = "model.safetensors"


def checkpoint_bytes(
    state: State, evaluator: str, task: str, classes: list[str], size: int, tile: bool = False
) -> bytes:
    header = {"version": VERSION, "evaluator": evaluator, "task": task, "classes": classes}
    return save(
        state[1],
        {"gapkit": json.dumps(header | {"size": size, "tile": tile, "settings": state[0]})},
    )


@dataclass(frozen=True)
class Loaded:
    model: Model
    task: str
    classes: list[str]
    size: int | None  # the long side that it was trained at, where that is known


def _our_header(path: Path) -> dict[str, Any] | None:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("gapkit", "null"))
    except (SafetensorError, ValueError) as error:
        raise BadFile(path, "not a model, or a truncated one") from error
    if header and (version := header.get("version")) != VERSION:
        raise BadFile(path, f"model version {version}; this gapkit reads version {VERSION}")
    return header


def _is_ultralytics(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        pickles = [name for name in archive.namelist() if name.endswith("data.pkl")]
        return any(b"ultralytics" in archive.read(name) for name in pickles)


class Checkpoint:
    """What kind of model a file holds, found without importing torch."""

    def __init__(self, path: Path, evaluator: str | Evaluator | None) -> None:
        self.path = path = path / FILE_NAME if path.is_dir() else path
        if not path.is_file():
            raise BadFile(path, "no such file")
        self.named, self.evaluator = evaluator, None
        pickled = zipfile.is_zipfile(path) and path.suffix != ".safetensors"
        self.header = None if pickled else _our_header(path)
        self.is_ultralytics = pickled and _is_ultralytics(path)
        if self.header:
            # Only an installed name is taken from the file, never a path to code.
            if not evaluator and (name := self.header.get("evaluator")) not in installed():
                raise BadFile(path, f"it needs the evaluator '{name}'; give it with --evaluator")
            self.evaluator = find_evaluator(evaluator or self.header["evaluator"])
        self.needs_own_process = self.is_ultralytics or bool(
            self.evaluator and self.evaluator.needs_own_process
        )

    def _load(self, device: str, size: int | None, confidence: float) -> Loaded:
        if self.header and self.evaluator:
            classes, state = self.header["classes"], (self.header["settings"], load_file(self.path))
            check_size(self.header["size"])
            model = self.evaluator.restore(state, classes, device)
            return Loaded(model, self.evaluator.task, classes, size or self.header["size"])
        if self.is_ultralytics:
            from gapkit.models.networks.yolo import UsersYolo

            yolo = UsersYolo(self.path, device, size, confidence)
            return Loaded(yolo, yolo.task, yolo.classes, yolo.size)
        from gapkit.models.networks.users_smp import UsersSegmenter

        segmenter = UsersSegmenter(self.path, str(self.named) if self.named else None, device)
        return Loaded(segmenter, MASKS, segmenter.classes, size)

    def load(self, device: str, size: int | None, confidence: float) -> Loaded:
        try:
            return self._load(device, size, confidence)
        except GapkitError:
            raise
        # Each library fails on a damaged or foreign file in its own way.
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:120]}"
            raise BadFile(self.path, f"not a model that gapkit can run ({cause})") from error
