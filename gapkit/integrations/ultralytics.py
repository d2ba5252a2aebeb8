"""A recipe inside an ultralytics detection trainer. Importing this imports ultralytics."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ultralytics.data.dataset import YOLODataset
from ultralytics.models.yolo.detect import DetectionTrainer

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import name_key
from gapkit.annotations.geometry import working_size
from gapkit.augment.camera.camera import plain_camera
from gapkit.augment.fitting import render_frame
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import read_examples
from gapkit.errors import GapkitError, unknown
from gapkit.formats.text import within
from gapkit.integrations.sample import random_keys
from gapkit.runs.files import PathLike, as_path, enclosing
from gapkit.tasks.detection import BOXES

BUFFER_SIZE = 256  # the recent images from which ultralytics' mosaic augmentation draws


def _numbers(classes: Sequence[str], names: Mapping[int, str]) -> np.ndarray:
    """Map each class to its index in `data.yaml`. A single class matches whatever its name."""
    if len(classes) == len(names) == 1:
        return np.zeros(1, int)
    known = {str(n): n for n in names} | {name_key(name): n for n, name in names.items()}
    if unmatched := [name for name in classes if name_key(name) not in known]:
        raise unknown("class", unmatched[0], names.values())
    return np.array([known[name_key(name)] for name in classes], int)


class RecipeDataset(YOLODataset):
    """Reads the training folders as gapkit does, so EXR works and no cache is left in them."""

    def __init__(self, recipe: Recipe, renders: Sequence[Path], **options: Any) -> None:
        self.recipe, self.renders = recipe, renders
        super().__init__(**options)

    def get_img_files(self, img_path: str | list[str]) -> list[str]:
        self.sources: list[tuple[Any, SceneCompositor, Recipe | None, np.ndarray]] = []
        for path in map(Path, [img_path] if isinstance(img_path, str) else img_path):
            rendered = not self.renders or bool(enclosing(path, self.renders))
            dataset = self.recipe.renders(path) if rendered else Dataset.open(path)
            found = read_examples([[dataset]], BOXES)
            with within(path):
                numbers = _numbers(found.classes, self.data["names"])
            compositor = SceneCompositor(found.examples[0][0], found.classes, self.recipe.size)
            recipe = self.recipe.for_classes(found) if rendered else None
            self.sources += [
                (example, compositor, recipe, numbers) for example in compositor.renders
            ]
        if not any(recipe for _, _, recipe, _ in self.sources):
            raise GapkitError(f"none of the training folders lies in {self.renders[0]}")
        return [str(example.sample.path) for example, *_ in self.sources]

    def _label(self, index: int, boxes: Boxes) -> dict[str, Any]:
        """The label dict that ultralytics expects, from boxes normalised to 0..1."""
        (example, _, _, numbers), boxes = self.sources[index], boxes[boxes.scores > 0]
        centred = np.hstack([boxes.centres, boxes.sides])
        return {
            "im_file": str(example.sample.path),
            "cls": numbers[boxes.classes].astype(np.float32)[:, None],
            "bboxes": centred.astype(np.float32),
            "segments": [],
            "keypoints": None,
            "normalized": True,
            "bbox_format": "xywh",
        }

    def get_labels(self) -> list[dict]:
        return [
            self._label(n, example.truth) | {"shape": example.size[::-1]}
            for n, (example, *_) in enumerate(self.sources)
        ]

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        (example, compositor, recipe, _), [key] = self.sources[index], random_keys(1)
        camera = recipe.camera_for(key) if recipe else plain_camera(example.sample.linear)
        frame = render_frame(compositor, example, camera, key)
        picture = cv2.resize(frame.pixels[..., ::-1], working_size(frame.size, np.max(self.imgsz)))
        self.buffer[:] = [*self.buffer[-BUFFER_SIZE:], index]
        shapes = dict.fromkeys(("ori_shape", "resized_shape"), picture.shape[:2])
        label = self._label(index, frame.boxes.moved(1 / np.array(frame.size)))
        return self.update_labels_info(label | shapes | {"img": picture, "ratio_pad": (1, 1)})


def yolo_trainer(recipe: PathLike | Recipe, renders: PathLike | Sequence[PathLike] = ()) -> type:
    """Make an ultralytics detection trainer that augments renders with a recipe as it trains.

    Pass the result as `YOLO(...).train(trainer=...)`. Renders may be EXR. Validation is unchanged.
    Training with `classes`, `single_cls`, `rect` or `fraction` is refused.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.
        renders: One or more folders. Training folders inside them go through the recipe, and the
            others are taken as real. By default every training folder holds renders.

    Returns:
        A subclass of ultralytics' `DetectionTrainer`.

    Raises:
        GapkitError: If the recipe is for tiles. Train on what `apply` writes instead.

    Example:
        >>> from ultralytics.models.yolo.detect import DetectionTrainer
        >>> trainer = gapkit.yolo_trainer("recipe.yaml", renders="renders")
        >>> issubclass(trainer, DetectionTrainer)
        True
    """
    if (loaded := Recipe.load(recipe)).tile:
        raise GapkitError("ultralytics trains on whole files; `apply` writes this recipe's tiles")
    folders = list(map(as_path, [renders] if isinstance(renders, str | os.PathLike) else renders))

    class RecipeTrainer(DetectionTrainer):
        def build_dataset(
            self, img_path: str, mode: str = "train", batch: int | None = None
        ) -> Any:
            if mode != "train":
                return super().build_dataset(img_path, mode, batch)
            args = self.args
            if args.classes or args.single_cls or args.rect or args.fraction != 1:
                raise GapkitError(
                    "a recipe cannot be combined with classes, single_cls, rect or fraction"
                )
            options = {"imgsz": args.imgsz, "batch_size": batch, "hyp": args, "data": self.data}
            return RecipeDataset(loaded, folders, img_path=img_path, augment=True, **options)

    return RecipeTrainer
