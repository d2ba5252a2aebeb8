"""A model that is loaded once, and called on arrays, PIL images or files."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from gapkit.annotations.categories import names_by_index
from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import size_of
from gapkit.deployment.sources import image_item, single_image
from gapkit.errors import GapkitError, check_between
from gapkit.formats.images.reading import as_rgb, decoding
from gapkit.formats.limits import check_pixel_count, check_size
from gapkit.models.checkpoint import Checkpoint, LoadedModel
from gapkit.models.evaluator import Evaluator
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.parallel import parallel_map
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD
from gapkit.tasks.registry import find_task

_in_this_child: list[LoadedModel] = []


def _load_in_child(checkpoint: Checkpoint, options: tuple, _: Progress) -> LoadedModel:
    _in_this_child.append(loaded := checkpoint.load(*options))
    return replace(loaded, model=None)  # type: ignore[arg-type]


def _predict_in_child(picture: np.ndarray, _: Progress) -> Labels:
    if not _in_this_child:
        raise GapkitError("the model's process has died; load the model again")
    return _in_this_child[0].model.predict(picture)


class _InChildProcess:
    """A model whose library must not be imported into the caller's process."""

    def __init__(self) -> None:
        self.child = ChildProcess()
        weakref.finalize(self, self.child.close)

    def predict(self, picture: np.ndarray) -> Labels:
        return self.child.call(_predict_in_child, picture, progress=SILENT)


def _checked_array(pixels: np.ndarray) -> np.ndarray:
    shape = f"shape {pixels.shape}"
    bands = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or bands not in (1, 3, 4) or not pixels.size:
        raise GapkitError(f"expected an image of shape (H, W, 3), with channels last; got {shape}")
    if pixels.dtype not in (np.uint8, np.uint16):
        # Floats may run to 1 or to 255, or be linear light, and each reads differently.
        raise GapkitError(f"expected uint8 RGB from 0 to 255, got {pixels.dtype} of {shape}")
    check_pixel_count(Path("the array"), *size_of(pixels))
    return np.ascontiguousarray(as_rgb(Path("the array"), pixels))


def _pixels_of(image: Any) -> np.ndarray:
    if isinstance(image, Image.Image):
        with decoding(Path(getattr(image, "filename", "") or "the PIL image")):
            image = ImageOps.exif_transpose(image)
            if not image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits.
                image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif not hasattr(image, "__array__"):
        kinds = "an array, a PIL image, a path or a list of them"
        raise GapkitError(f"expected {kinds}, got {type(image).__name__}")
    return _checked_array(np.asarray(image.cpu() if hasattr(image, "cpu") else image))


class Predictor:
    """A loaded model, as `load_model` returns it. Call it, or its `predict`, on images.

    Args:
        checkpoint: The model's file.
        confidence: The minimum confidence of an object.
        size: The working size, or None for that of its training.
        tile: Whether to predict on tiles, or None for as it was trained.
        device: The torch device's name, or `auto`.

    Attributes:
        task: `boxes` or `masks`.
        classes: The class names, by the numbers that predictions carry: those of the training
            data, as in the `classes.txt` that `predict` writes.

    Example:
        >>> model = gapkit.load_model("model")
        >>> model.task, model.classes
        ('boxes', ['fruit'])
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        confidence: float,
        size: int | None,
        tile: bool | None,
        device: str,
    ) -> None:
        from gapkit.models.inference import Inference
        from gapkit.models.networks.network import Network
        from gapkit.models.networks.onnx_runtime import with_onnx_runtime
        from gapkit.runs.devices import pick_device

        check_between("confidence", confidence, 0, 1)
        if size is not None:
            check_size(size)
        options = str(pick_device(device)), size, confidence
        if checkpoint.needs_own_process:
            model = _InChildProcess()
            loaded = model.child.call(_load_in_child, checkpoint, options, progress=SILENT)
            self.loaded = replace(loaded, model=model)
        else:
            self.loaded = checkpoint.load(*options)
        tile = bool(checkpoint.stored and checkpoint.stored.tile) if tile is None else tile
        self._network = self.loaded.model if isinstance(self.loaded.model, Network) else None
        if tile and self._network:
            self._network.drop_detail()
        fastest = with_onnx_runtime(self._network) if self._network else self.loaded.model
        self.inference = Inference(fastest, self.loaded.size, tile)
        self.task, self.confidence = self.loaded.task, confidence
        self.classes = names_by_index(self.loaded.numbering[1])

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Map a function that runs the model: on threads, if the model is known to allow it."""
        from gapkit.runs.devices import one_thread_per_worker

        if self._network:
            with one_thread_per_worker(self._network.device):
                yield from parallel_map(function, items)
        else:
            yield from map(function, items)

    def _predict_one(self, image: Any, confidence: float) -> Labels:
        if isinstance(image, str | os.PathLike):
            item = image_item(single_image(as_path(image)))
            pixels, size = item.read(self.inference.side_to_read)
        else:
            size = size_of(pixels := _pixels_of(image))
        task, numbers = find_task(self.task), [c.index for c in self.loaded.numbering[0]]
        predicted = task.confident(self.inference.on_pixels(pixels, size), confidence)
        return task.renumbered(predicted, numbers)

    def predict(self, images: Any, confidence: float | None = None) -> Any:
        """Predict on one image or on a batch.

        Args:
            images: An (H, W, 3) uint8 RGB array of any size, a PIL image or an image file's path;
                or a list of these, or an (N, H, W, 3) array. OpenCV reads BGR: convert it first.
            confidence: The minimum confidence of a box. By default that given to `load_model`.

        Returns:
            `Boxes` in the image's own pixels, or (H, W) uint8 classes. For a batch, a list of them.

        Raises:
            GapkitError: If an image cannot be read, or has another shape or type.

        Example:
            >>> import numpy as np
            >>> model = gapkit.load_model("model")
            >>> batch = model.predict(np.zeros((2, 48, 64, 3), np.uint8))
            >>> [type(boxes).__name__ for boxes in batch]
            ['Boxes', 'Boxes']
        """
        confidence = self.confidence if confidence is None else confidence
        check_between("confidence", confidence, 0, 1)
        if isinstance(images, list | tuple | Iterator) or getattr(images, "ndim", 0) == 4:
            return list(self.map(lambda image: self._predict_one(image, confidence), images))
        return self._predict_one(images, confidence)

    __call__ = predict


def load_model(
    model: PathLike,
    *,
    confidence: float = CONFIDENCE_THRESHOLD,
    size: int | None = None,
    tile: bool | None = None,
    evaluator: str | Evaluator | None = None,
    device: str = "auto",
) -> Predictor:
    """Load a model once, to call it on arrays, PIL images or image files.

    Args:
        model: What `train` wrote or its run folder, or a checkpoint of ultralytics or
            segmentation-models-pytorch (smp).
        confidence: The minimum confidence of a box. At 0 every box is kept, as AP needs.
        size: The working size, as a long side in pixels. By default that of its training.
        tile: Predict on tiles of `size` at native resolution. By default as the model was trained.
        evaluator: For bare smp weights, the network, such as `unet:resnet34`. For a model of
            your own evaluator that is not installed, `FILE.py:CLASS` or an `Evaluator`.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU if there is one.

    Returns:
        The model, whose `predict` gives `Boxes` or (H, W) classes.

    Raises:
        GapkitError: If the file is missing, damaged, or cannot be loaded safely.

    Example:
        >>> model = gapkit.load_model("model", confidence=0)
        >>> boxes = model.predict("renders/images/000.png")
        >>> boxes.corners.shape[1], model.classes[boxes.classes[0]]
        (4, 'fruit')
    """
    return Predictor(Checkpoint(model, evaluator), confidence, size, tile, device)
