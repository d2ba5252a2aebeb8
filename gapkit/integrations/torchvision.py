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
    """A recipe as a torchvision v2 transform.

    It takes an image with any of `BoundingBoxes`, labels and `Mask`s, in any nesting, and returns
    them in that nesting at the recipe's size. A scene may repeat or drop boxes, and their labels,
    `iscrowd` and `area` follow them. Keypoints are refused. Normalise after it, not before.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.
        classes: The class names, in the order of your class numbers. They are needed only if the
            recipe recolours some classes and not others, or each in its own way.
        camera: False applies only the resizing and the scene, so that a `RecipeModule` can apply
            the camera on the GPU.
        labels_getter: As in `SanitizeBoundingBoxes`: a function from the sample to its per-box
            values, or None if it has none. `default` looks under `labels`, then under any key
            with `label` in it, then for a bare tensor.

    Raises:
        GapkitError: If `classes` lacks one that the recipe recolours.

    Example:
        >>> import torch
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> transform = gapkit.RecipeTransform(gapkit.Recipe(size=64))
        >>> boxes = BoundingBoxes([[20, 10, 60, 50]], format="XYXY", canvas_size=(96, 128))
        >>> image, boxes = transform(torch.zeros(3, 96, 128, dtype=torch.uint8), boxes)
        >>> tuple(image.shape), boxes.tolist()
        ((3, 48, 64), [[10.0, 5.0, 30.0, 25.0]])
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
        self._transform_sample = SampleTransform(recipe, classes, camera)
        self.classes, self.labels_getter = list(classes), labels_getter

    def _per_box(self, sample: Any, names: list[str], items: list, count: int) -> list[int]:
        """The indices of the items that hold a value for each box, with the class labels first."""
        if callable(self.labels_getter):
            chosen = self.labels_getter(sample)
            chosen = [chosen] if is_values(chosen) else chosen or []
            required = found = [
                n for values in chosen for n, item in enumerate(items) if item is values
            ]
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
        names = [str(getattr(path[-1], "key", "")) if path else "" for path, _ in leaves]
        items = [item for _, item in leaves]

        def indices_of(kind: Any) -> list[int]:
            return [n for n, item in enumerate(items) if isinstance(item, kind)]

        has_keypoints = any(type(item).__name__ == "KeyPoints" for item in items)
        if has_keypoints or len(indices_of(tv_tensors.BoundingBoxes)) > 1:
            raise TypeError("a recipe carries one set of boxes, and masks, but no keypoints")
        [image_index, *_] = indices_of(tv_tensors.Image | Image.Image) or [
            n for n in indices_of(Tensor) if type(items[n]) is Tensor and items[n].ndim == 3
        ]
        image, masks = items[image_index], indices_of(tv_tensors.Mask)
        boxes, per_box = Boxes.of(), []
        for n in indices_of(tv_tensors.BoundingBoxes):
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
        mask = next((plane for plane in planes if plane.ndim == 2), None)
        result = self._transform_sample(np.ascontiguousarray(pixels), boxes, mask)
        corners = torch.from_numpy(result.corners).float()
        for n, item in enumerate(items):
            if n == image_index:
                items[n] = self._image(result.pixels, item)
            elif isinstance(item, tv_tensors.BoundingBoxes):
                moved = tv_tensors.BoundingBoxes(
                    corners, format=XYXY, canvas_size=result.pixels.shape[:2]
                )
                items[n] = v2.functional.convert_bounding_box_format(moved, new_format=item.format)
            elif n in masks:
                items[n] = tv_tensors.Mask(result.masks(item.numpy(), len(boxes)))
            elif n in per_box and names[n] == "area":
                items[n] = (corners[:, 2:] - corners[:, :2]).prod(1)
            elif n in per_box and is_plain_list(item):
                items[n] = type(item)(item[origin] for origin in result.origins)
            elif n in per_box:
                items[n] = item[result.origins]
        return tree_unflatten(items, arrangement)

    @staticmethod
    def _image(pixels: np.ndarray, like: Any) -> Any:
        if isinstance(like, Image.Image):
            return Image.fromarray(pixels)
        tensor = torch.tensor(pixels).permute(2, 0, 1)
        if like.is_floating_point() and tensor.dtype == torch.uint8:
            tensor = tensor / 255
        return tv_tensors.Image(tensor) if isinstance(like, tv_tensors.Image) else tensor
