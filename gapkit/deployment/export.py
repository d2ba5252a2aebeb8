"""Exporting a model to ONNX, or a YOLO to an ultralytics checkpoint."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Labels
from gapkit.datasets.images import load_image
from gapkit.datasets.sampling import spaced
from gapkit.deployment.export_check import agreement, random_pictures
from gapkit.deployment.predictor import Predictor
from gapkit.deployment.sources import Source
from gapkit.errors import BadFile, GapkitError, first_line, unknown
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.resizing import resize
from gapkit.models.checkpoint import Checkpoint, StoredModel, model_file
from gapkit.models.evaluator import find_evaluator, installed
from gapkit.runs.files import PathLike, as_path, atomic_write
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.registry import find_task

FORMATS = {"onnx": "onnx", "pt": "pt", "ultralytics": "pt"}
MIN_AGREEMENT = {"boxes": 0.9, "pixels": 0.99}
MAX_CHECKED = 16  # of the user's images

Run = Callable[[np.ndarray], Labels]


@dataclass(frozen=True)
class Exported:
    """What `export` wrote, and how well it agrees with gapkit.

    Attributes:
        out: The exported file.
        format: `onnx` or `pt`.
        task: `boxes` or `masks`.
        classes: The class names, by the numbers that the exported model gives.
        compared: The number of boxes or pixels that were compared.
        unit: `boxes` or `pixels`.
        agreement: The share of them that both have: a pixel's class, or a box to an IoU of 0.9
            and a confidence of 0.02. It is 1 if neither finds a box.

    Example:
        >>> exported = gapkit.export("model", "model.onnx")
        >>> exported.format, exported.classes, exported.agreement > 0.9
        ('onnx', ['fruit'], True)
    """

    out: Path
    format: str
    task: str
    classes: list[str]
    compared: int
    unit: str
    agreement: float

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return vars(self) | {"out": str(self.out)}


def _session(content: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _check_trace(network: Any, traced: Any) -> None:
    """Compare raw outputs at other sizes than it was traced at, as no box may be found."""
    import torch

    session = _session(traced.SerializeToString())
    [declared] = session.get_inputs()
    unit = getattr(network, "side_multiple", 1)
    for numbers in ((3, 0, 3, 5), (1, 0, 8, 2)):
        pairs = zip(declared.shape, numbers, strict=True)
        images = torch.rand([side if isinstance(side, int) else n * unit for side, n in pairs])
        with torch.no_grad():
            ours = network.outputs(images)[0].flatten().sort().values
        theirs = torch.tensor(session.run(None, {declared.name: images.numpy()})[0])
        torch.testing.assert_close(theirs.flatten().sort().values, ours, rtol=0.01, atol=0.01)


def _to_onnx(model: Predictor) -> tuple[bytes, Run]:
    from gapkit.deployment import onnx_graph

    parts = {}
    for name, network in onnx_graph.parts_of(model.loaded.model).items():  # type: ignore[arg-type]
        parts[name] = onnx_graph.traced(network)
        _check_trace(network, parts[name])
    session = _session(content := onnx_graph.whole_graph(model, parts).SerializeToString())

    def run(picture: np.ndarray) -> Labels:
        first, *rest = session.run(None, {"image": picture})
        return Boxes.of(first, *rest[::-1]) if rest else first

    return content, run


def _to_ultralytics(model: Predictor) -> tuple[bytes, Run]:
    from gapkit.models.networks.yolo import UsersYolo

    network: Any = model.loaded.model
    with TemporaryDirectory() as folder:
        network.save_for_ultralytics(path := Path(folder) / "model.pt", model.loaded.size)
        reloaded, content = UsersYolo(path, "cpu", None, 1), path.read_bytes()
    numbers = [category.index for category in model.loaded.numbering[0]]
    return content, lambda picture: find_task(model.task).renumbered(
        reloaded.predict(picture), numbers
    )


def _pictures(model: Predictor, format: str, samples: list[Sample]) -> Iterable[np.ndarray]:
    from gapkit.augment.camera.pipeline import to_display

    side = model.loaded.size or 0
    sizes = [(side * 3 // 2 + 1, side + 3), (side // 2, side * 3 // 4), (side, side)]
    pictures = chain(random_pictures(sizes), (to_display(load_image(sample)) for sample in samples))
    # ultralytics resizes and pads in its own way, so it is compared where neither is needed.
    return (resize(p, (side, side)) for p in pictures) if format == "pt" else pictures


def _export(
    checkpoint: Checkpoint, format: str, samples: list[Sample], progress: Progress
) -> tuple[bytes, dict]:
    """Runs in a child process, whose settings it changes."""
    os.environ["GAPKIT_PRECISION"] = "float32"
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    checkpoint.needs_own_process = False
    model, agreed, compared = Predictor(checkpoint, 0, None, None, "cpu"), 0, 0
    try:
        content, run = (_to_onnx if format == "onnx" else _to_ultralytics)(model)
    except (RuntimeError, AssertionError) as error:
        cause = f"its network does not export to {format} ({first_line(error)})"
        raise BadFile(checkpoint.path, cause) from error
    for picture in _pictures(model, format, samples):
        flags = agreement(model.predict(picture), run(picture))
        agreed, compared = agreed + int(flags.sum()), compared + len(flags)
    unit = "pixels" if find_task(model.task).pixel_exact else "boxes"
    if (share := agreed / compared if compared else 1.0) < MIN_AGREEMENT[unit]:
        cause = f"its export agrees with it on only {share:.0%} of {unit}, so nothing was written"
        raise BadFile(checkpoint.path, cause)
    classes = model.classes if format == "onnx" else model.loaded.classes
    facts = {"task": model.task, "classes": classes, "compared": compared, "unit": unit}
    return content, facts | {"agreement": share}


def _format(format: str | None, out: Path) -> str:
    named = (format or out.suffix or "onnx").lower().lstrip(".")
    if named not in FORMATS:
        raise unknown("format", named, FORMATS)
    if FORMATS.get(out.suffix[1:].lower(), FORMATS[named]) != FORMATS[named]:
        raise GapkitError(f"{out} has the suffix of another format than {named}")
    if FORMATS[named] == "onnx" and not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise GapkitError('ONNX needs an extra: pip install ".[onnx]" in gapkit\'s folder')
    return FORMATS[named]


def export(
    model: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    check: PathLike | None = None,
    progress: Progress = SILENT,
) -> Exported:
    """Write a model as one ONNX file, or a YOLO as an ultralytics checkpoint.

    The ONNX graph takes `image`, uint8 RGB of shape (H, W, 3) at any size. It gives `boxes`,
    `scores` and `classes`, or `mask`, and its metadata names the classes. Before the file is
    written, it is run on generated pictures and compared with gapkit.

    Args:
        model: What `train` wrote with a built-in evaluator, or its run folder.
        out: The file to write. It must not exist, unless it has the same content.
        format: `onnx` or `pt`. By default the suffix of `out`.
        check: A folder of images, or one image, to compare on as well. Up to 16 are used.
        progress: Receives progress and notes.

    Returns:
        The file, its classes, and its agreement with gapkit.

    Raises:
        GapkitError: If the model cannot be exported, or the export disagrees with gapkit.

    Example:
        >>> import numpy as np, onnxruntime
        >>> session = onnxruntime.InferenceSession(gapkit.export("model", "model.onnx").out)
        >>> boxes, scores, classes = session.run(None, {"image": np.zeros((48, 64, 3), np.uint8)})
        >>> boxes.shape[1]
        4
    """
    format, stored = (
        _format(format, out := as_path(out)),
        StoredModel.read(path := model_file(model)),
    )
    if out.is_dir():
        raise GapkitError(f"{out} is a folder; --out takes a file")
    if not (
        stored and stored.evaluator in installed() and find_evaluator(stored.evaluator).built_in
    ):
        raise BadFile(path, "not a whole model of one of gapkit's built-in evaluators")
    if format == "pt" and stored.evaluator != "yolo":
        raise BadFile(path, "only a YOLO exports to ultralytics; choose --format onnx")
    samples = spaced(Source(as_path(check), progress).samples, MAX_CHECKED) if check else []
    if check and not samples:
        raise GapkitError(f"{check}: --check takes images, not a video")
    with ChildProcess() as child:
        content, facts = child.call(
            _export, Checkpoint(path, None), format, samples, progress=progress
        )
    if out.exists() and out.read_bytes() != content:
        raise GapkitError(f"{out} holds another model; delete it, or choose another --out")
    atomic_write(out, content)
    return Exported(out, format, **facts)
