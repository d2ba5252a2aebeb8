"""A recipe as a torchvision v2 transform."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import v2

from gapkit.annotations.boxes import Boxes
from gapkit.augment.recipe import Recipe
from gapkit.integrations.labels import class_numbers, is_per_box, is_plain_list, is_values
from gapkit.integrations.sample import SampleTransform
from gapkit.runs.files import PathLike

XYXY = tv_tensors.BoundingBoxFormat.XYXY


class RecipeTransform(v2.Transform):
    """For an image with `BoundingBoxes`, `labels` and `Mask`s, in any arrangement.

    Labels are found by torchvision's rule: under `labels`, else under a key with `label` in it,
    else as a bare tensor. `labels_getter` takes the place of that rule, as it does in
    `SanitizeBoundingBoxes`.

    With `camera=False` it only sets the scene, for a `RecipeModule` to finish on the GPU.
    """

    def __init__(
        self,
        recipe: PathLike | Recipe,
        classes: Sequence[str] = (),
        camera: bool = True,
        labels_getter: Callable[[Any], Any] | str | None = "default",
    ) -> None:
        super().__init__()
        if isinstance(labels_getter, str) and labels_getter != "default":
            raise ValueError(f"labels_getter is 'default', a callable or None, got {labels_getter}")
        self._transform_sample, self.classes = (
            SampleTransform(recipe, classes, camera),
            list(classes),
        )
        self.labels_getter = labels_getter

    def _per_box(self, sample: Any, names: list[str], items: list, count: int) -> list[int]:
        """The places of the items that hold a value for each box, with the class labels first."""
        if callable(self.labels_getter):
            chosen = self.labels_getter(sample)
            chosen = [chosen] if is_values(chosen) else chosen or []
            required = found = [n for one in chosen for n, item in enumerate(items) if item is one]
        elif self.labels_getter:
            found = [
                n
                for n, (name, item) in enumerate(zip(names, items, strict=True))
                if is_values(item) and (is_per_box(name) or (not name and np.ndim(item) < 3))
            ]
            required = [n for n in found if names[n].lower() == "labels"]
            found.sort(key=lambda n: (n not in required, "label" not in names[n].lower(), n))
        else:
            return []
        for n in (n for n in required if len(items[n]) != count):
            raise ValueError(f"{count} boxes have {len(items[n])} labels")
        return [n for n in found if len(items[n]) == count]

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        leaves, arrangement = tree_flatten_with_path(sample, is_plain_list)
        names, items = (
            [str(getattr(path[-1], "key", "")) if path else "" for path, _ in leaves],
            [one for _, one in leaves],
        )

        def places(kind: Any) -> list[int]:
            return [n for n, item in enumerate(items) if isinstance(item, kind)]

        if len(places(tv_tensors.BoundingBoxes)) > 1 or any(
            type(one).__name__ == "KeyPoints" for one in items
        ):
            raise TypeError("a recipe carries one set of boxes, and masks, but no keypoints")
        [at, *_] = places(tv_tensors.Image | Image.Image) or [
            n for n in places(Tensor) if type(items[n]) is Tensor and items[n].ndim == 3
        ]
        image, boxes, masks, per_box = items[at], Boxes.of(), places(tv_tensors.Mask), []
        for n in places(tv_tensors.BoundingBoxes):
            corners = v2.functional.convert_bounding_box_format(items[n], new_format=XYXY)
            per_box = self._per_box(sample, names, items, len(corners))
            labels = (items[n] for n in per_box if names[n] not in ("area", "iscrowd"))
            numbers = class_numbers(next(labels, [0] * len(corners)), self.classes)
            boxes = Boxes.of(corners.numpy(), numbers)
        planes = (items[n].numpy().squeeze() for n in masks)
        pixels = (
            np.asarray(image.convert("RGB"))
            if isinstance(image, Image.Image)
            else image.permute(1, 2, 0).numpy()
        )
        taken = self._transform_sample(
            np.ascontiguousarray(pixels),
            boxes,
            next((one for one in planes if one.ndim == 2), None),
        )
        corners = torch.from_numpy(taken.corners).float()
        for n, item in enumerate(items):
            if n == at:
                items[n] = self._image(taken.pixels, item)
            elif isinstance(item, tv_tensors.BoundingBoxes):
                moved = tv_tensors.BoundingBoxes(
                    corners, format=XYXY, canvas_size=taken.pixels.shape[:2]
                )
                items[n] = v2.functional.convert_bounding_box_format(moved, new_format=item.format)
            elif n in masks:
                items[n] = tv_tensors.Mask(taken.masks(item.numpy(), len(boxes)))
            elif n in per_box and names[n] == "area":
                items[n] = (corners[:, 2:] - corners[:, :2]).prod(1)
            elif n in per_box and is_plain_list(item):
                items[n] = type(item)(item[origin] for origin in taken.origins)
            elif n in per_box:
                items[n] = item[taken.origins]
        return tree_unflatten(items, arrangement)

    @staticmethod
    def _image(pixels: np.ndarray, like: Any) -> Any:
        if isinstance(like, Image.Image):
            return Image.fromarray(pixels)
        tensor = torch.tensor(pixels).permute(2, 0, 1)
        tensor = (
            tensor / 255 if like.is_floating_point() and tensor.dtype == torch.uint8 else tensor
        )
        return tv_tensors.Image(tensor) if isinstance(like, tv_tensors.Image) else tensor
