"""YOLO: ultralytics' networks and loss in gapkit's loop, so that its loader never sees the data.

Importing ultralytics patches cv2, PIL and torch, so this module is for child processes.
"""

import os
import re
from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from packaging.version import Version
from torch import Tensor

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import name_key
from gapkit.annotations.frame import Frame
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.text import read_text
from gapkit.models.networks.network import Network, with_outputs
from gapkit.runs.cache import folder as cache_folder
from gapkit.tasks.detection import BOXES
from gapkit.tasks.segmentation import MASKS

MIN_SCORE, NMS_IOU, MAX_CANDIDATES, MAX_BOXES = 0.005, 0.7, 30000, 1000
PADDING_GREY = 114 / 255
MIN_VERSION = "8.4.190"  # the oldest ultralytics in which safe loading and offline mode were tested


@cache
def _check_ultralytics() -> None:
    """Require a safe version. It is read from the source, as importing an old one goes online."""
    if not ((spec := find_spec("ultralytics")) and spec.origin):
        raise GapkitError('YOLO needs an extra: pip install ".[yolo]" in gapkit\'s folder')
    version = re.search(r"""__version__ = ["'](\d+(\.\d+)*)""", read_text(Path(spec.origin)))
    if not version or Version(version[1]) < Version(MIN_VERSION):
        installed = version[1] if version else "as installed"
        raise GapkitError(
            f"ultralytics {installed} may run code from a checkpoint "
            f"and go online; upgrade it to {MIN_VERSION} or later"
        )
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    os.environ.update(ULTRALYTICS_SAFE_LOAD="1", YOLO_CONFIG_DIR=str(cache_folder() / "yolo"))
    settings = import_module("ultralytics.utils")
    if getattr(settings, "ONLINE", True) or not getattr(settings, "SAFE_LOAD", False):
        raise GapkitError(
            "ultralytics is not offline with safe loading; it must not be imported before gapkit "
            "sets ULTRALYTICS_SAFE_LOAD and YOLO_OFFLINE"
        )


def _ultralytics(module: str) -> Any:
    """Import a module of ultralytics, offline (so without telemetry) and with safe loading."""
    _check_ultralytics()
    return import_module(f"ultralytics.{module}")


def _weights_file(source: str) -> Path:
    """Return the user's file, or download a published model once."""
    if (path := Path(source).expanduser()).is_file():
        return path
    downloads, name = _ultralytics("utils.downloads"), f"{source.removesuffix('.pt')}.pt"
    if name not in downloads.GITHUB_ASSETS_NAMES:
        raise GapkitError(f"{source}: no such file, and not the name of a YOLO model")
    try:
        return Path(downloads.attempt_download_asset(cache_folder() / "yolo" / name)).resolve(True)
    except OSError as error:
        advice = f"give its file, or train {Path(name).stem}.yaml from scratch"
        raise GapkitError(f"cannot fetch the weights {name}; {advice}") from error


def _read(path: Path) -> Any:
    try:
        return _ultralytics("nn.tasks").load_checkpoint(path)[0]
    except GapkitError:
        raise
    except Exception as error:  # Unpickling raises errors of many kinds.
        raise BadFile(path, f"not an ultralytics checkpoint ({type(error).__name__})") from error


def ignored_pixels(frame: Frame) -> np.ndarray:
    """Return an (H, W) mask of the pixels in an ignored box, such as a cut one, and in no other."""
    boxes, shape = frame.boxes, frame.pixels.shape
    return boxes[boxes.scores == 0].fill(shape) & ~boxes[boxes.scores > 0].fill(shape)


class Yolo(Network):
    def __init__(self, model: Any, classes: list[str]) -> None:
        super().__init__()
        self.model, self.settings = model, {"yaml": model.yaml}
        self.side_multiple = int(model.stride.max())
        model.args = _ultralytics("cfg").get_cfg()
        # A model as published predicts its original classes. Map them by name; -1 drops one.
        indices = {name_key(name): index for index, name in enumerate(classes)}
        keys = map(name_key, model.names.values())
        self.class_map = np.array([indices.get(key, -1) for key in keys])

    @classmethod
    def of(cls, yaml: dict | str, classes: list[str]) -> Yolo:
        if "TorchVision" in str(yaml):
            raise GapkitError("YOLO models with a TorchVision layer are not supported")
        tasks = _ultralytics("nn.tasks")
        try:
            model = tasks.DetectionModel(yaml, nc=len(classes), verbose=False)
        except FileNotFoundError as error:
            raise GapkitError(f"{yaml}: no such file, and not the name of a YOLO model") from error
        if type(model.model[-1]).__name__ not in ("Detect", "v10Detect"):
            raise GapkitError(f"{model.yaml.get('yaml_file')}: not a YOLO model for boxes alone")
        model.names = dict(enumerate(classes))
        return cls(model, classes)

    @classmethod
    def start_from(cls, source: str, classes: list[str], as_published: bool) -> Yolo:
        if "://" in source:
            raise GapkitError(f"{source}: give a file or a model's name, not a URL")
        if source.endswith((".yaml", ".yml")):
            return cls.of(source, classes)
        pretrained = _read(_weights_file(source))
        if as_published:
            return cls(pretrained, classes)
        network = cls.of(pretrained.yaml, classes)
        network.model.load(pretrained, verbose=False)
        given, head = pretrained.state_dict(), f"model.{len(network.model.model) - 1}."
        missing = [
            k for k in network.model.state_dict() if k not in given and not k.startswith(head)
        ]
        if missing:
            raise BadFile(Path(source), f"it lacks {missing[0]}; give an unfused checkpoint")
        return network

    def _class_branches(self) -> list[torch.nn.Sequential]:
        head = self.model.model[-1]
        return [*head.cv3, *(getattr(head, "one2one_cv3", None) or [])]

    def keep_classes(self, sources: Sequence[int | None]) -> None:
        for branch in self._class_branches():
            branch[-1] = with_outputs(branch[-1], sources)  # type: ignore[arg-type]
        head, count = self.model.model[-1], len(sources)
        head.no += count - head.nc
        head.nc = self.model.yaml["nc"] = count
        self.model.names, self.class_map = {n: str(n) for n in range(count)}, np.arange(count)

    def restored(self, arrays: dict[str, np.ndarray], device: str) -> Self:
        """Load saved weights, whose class branches are as wide as in the pretrained checkpoint."""
        last = f"model.model.{len(self.model.model) - 1}.cv3.0.2.weight"
        if (width := arrays[last].shape[1]) != self._class_branches()[0][-1].in_channels:
            donor = self.of(self.model.yaml, list(map(str, range(width))))
            self.model.load(donor.model, verbose=False)
        return super().restored(arrays, device)

    def to_device(self, device: str) -> Self:
        for layer in self.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 0.1  # The default, 0.03, lags behind in a short training run.
        return super().to_device(device)

    def loss(self, images: Tensor, frames: list[Frame]) -> Tensor:
        rows = []
        for index, frame in enumerate(frames):
            boxes = frame.boxes[frame.boxes.scores > 0].moved(1 / np.array(frame.size))
            centres = boxes.centres
            rows.append(
                np.column_stack([[index] * len(boxes), boxes.classes, centres, boxes.sides])
            )
        table = torch.from_numpy(np.concatenate(rows)).to(images)
        # YOLO's loss cannot ignore a region, so such regions are painted grey, like its padding.
        ignored = self.tensor([ignored_pixels(frame) for frame in frames])[:, None]
        batch = {
            "img": images.masked_fill(ignored, PADDING_GREY),
            "batch_idx": table[:, 0],
            "cls": table[:, 1:2],
            "bboxes": table[:, 2:],
        }
        return self.model.loss(batch)[0].sum() / len(frames)

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (C, boxes), of each box's own class alone, and corners (boxes, 4)."""
        head = self.model.model[-1]
        head.dynamic = True  # Its cached anchors would fit one image size.
        rows, indices = self.model(images)[0][0], torch.arange(head.nc)[:, None]
        if self.model.end2end:
            return rows[:, 4] * (rows[:, 5] == indices), rows[:, :4]
        (centres, sides), scores = rows[:4].T.split(2, 1), rows[4:]
        corners = torch.cat([centres - sides / 2, centres + sides / 2], 1)
        return scores * (scores.argmax(0) == indices), corners

    def save_for_ultralytics(self, path: Path, size: int) -> None:
        model = deepcopy(self.model).to(memory_format=torch.contiguous_format)
        model.args = arguments = {"task": "detect", "imgsz": size}
        torch.save({"model": model, "train_args": arguments, "epoch": -1}, path)

    @torch.inference_mode()
    def predict(self, picture: np.ndarray) -> Boxes:
        raw = self.model(self.images([picture], self.side_multiple))
        options = {"max_det": MAX_BOXES, "max_time_img": 60, "end2end": self.model.end2end}
        options["max_nms"] = MAX_CANDIDATES
        suppress = _ultralytics("utils.nms").non_max_suppression
        rows = suppress(raw, MIN_SCORE, NMS_IOU, nc=len(self.class_map), **options)[0].cpu().numpy()
        boxes = Boxes.of(rows[:, :4], self.class_map[rows[:, 5].astype(int)], rows[:, 4])
        return boxes[boxes.classes >= 0]


class UsersYolo:
    """A checkpoint that ultralytics trained, run as ultralytics runs it."""

    def __init__(self, path: Path, device: str, size: int | None, confidence: float) -> None:
        network = _read(path)
        self.model = _ultralytics("models").YOLO(path)
        if self.model.task not in ("detect", "pose", "segment"):
            raise BadFile(
                path, f"a YOLO model for the task '{self.model.task}' has no boxes or masks"
            )
        self.task = MASKS if self.model.task == "segment" else BOXES
        self.classes = ["background"] * (self.task == MASKS) + list(self.model.names.values())
        self.size = size or int(np.max(network.args["imgsz"]))
        min_score = confidence if self.task == MASKS else min(confidence, MIN_SCORE)
        self.options = {
            "device": device,
            "imgsz": self.size,
            "conf": min_score,
            "retina_masks": True,
        }

    def predict(self, picture: np.ndarray) -> Boxes | np.ndarray:
        [result] = self.model.predict(
            np.ascontiguousarray(picture[..., ::-1]), verbose=False, **self.options
        )
        boxes = result.boxes.cpu().numpy()
        if self.task == BOXES:
            return Boxes.of(boxes.xyxy, boxes.cls, boxes.conf)
        canvas = np.zeros(picture.shape[:2], np.uint8)
        for index in np.argsort(boxes.conf):
            canvas[result.masks.data[index].cpu().numpy() > 0] = boxes.cls[index] + 1
        return canvas
