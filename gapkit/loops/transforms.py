"""A recipe as a transform of one sample, in the manner of torchvision and of Albumentations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import v2

from gapkit.augment.recipe import Recipe
from gapkit.data.labels.truth import Boxes
from gapkit.data.resizing import size_of
from gapkit.errors import unknown
from gapkit.loops.shooting import Shooter, Taken
from gapkit.runs.files import PathLike

XYXY = tv_tensors.BoundingBoxFormat.XYXY
# Whether a box is a corner and sides, a centre and sides or two corners, and whether in shares.
FORMATS = {"pascal_voc": ("xyxy", False), "albumentations": ("xyxy", True)}
FORMATS |= {"coco": ("xywh", False), "yolo": ("cxcywh", True)}
PER_BOX = {"labels", "label", "classes", "iscrowd", "area"}


def _masks(taken: Taken, masks: np.ndarray, boxes: int) -> np.ndarray:
    """One for each box follows its box. Others are planes of the whole frame."""
    if masks.ndim == 2:
        return taken.laid(masks)
    if boxes and len(masks) == boxes:
        pairs = zip(taken.origins, taken.tile_of, strict=True)
        planes = [taken.laid(masks[origin], [taken.tiles[tile]]) for origin, tile in pairs]
    else:
        planes = list(map(taken.laid, masks))
    return np.array(planes, masks.dtype).reshape(-1, *taken.pixels.shape[:2])


class RecipeTransform(v2.Transform):
    """For an image with `BoundingBoxes`, `labels` and `Mask`s, in any arrangement.

    With `camera=False` it only sets the scene, for a `RecipeModule` to finish on the GPU.
    """

    def __init__(
        self, recipe: PathLike | Recipe, classes: Sequence[str] = (), camera: bool = True
    ) -> None:
        super().__init__()
        self._shoot = Shooter(recipe, classes, camera)

    def forward(self, *inputs: Any) -> Any:
        leaves, arrangement = tree_flatten_with_path(inputs if len(inputs) > 1 else inputs[0])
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
            n for n in places(Tensor) if type(items[n]) is Tensor
        ]
        image, boxes, masks = items[at], Boxes.of(), places(tv_tensors.Mask)
        for n in places(tv_tensors.BoundingBoxes):
            corners = v2.functional.convert_bounding_box_format(items[n], new_format=XYXY)
            named = (
                one
                for name, one in zip(names, items, strict=True)
                if name in ("labels", "label", "classes")
            )
            boxes = Boxes.of(corners.numpy(), next(named, np.zeros(len(corners))))
        planes = (items[n].numpy().squeeze() for n in masks)
        pixels = (
            np.asarray(image.convert("RGB"))
            if isinstance(image, Image.Image)
            else image.permute(1, 2, 0).numpy()
        )
        taken = self._shoot(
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
                items[n] = tv_tensors.Mask(_masks(taken, item.numpy(), len(boxes)))
            elif names[n] == "area" and len(boxes):
                items[n] = (corners[:, 2:] - corners[:, :2]).prod(1)
            elif names[n] in PER_BOX and isinstance(item, Tensor) and len(boxes):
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


class RecipeAugmentation:
    """Called with `image`, and any of `bboxes`, `mask` and `masks`. It gives back the same keys.

    Each of `label_fields` has a value for each box. The first, or else a fifth column,
    is the class.
    """

    def __init__(
        self,
        recipe: PathLike | Recipe,
        classes: Sequence[str] = (),
        format: str = "pascal_voc",
        label_fields: Sequence[str] = ("labels", "class_labels", "category_ids"),
    ) -> None:
        if format not in FORMATS:
            raise unknown("box format", format, FORMATS)
        self._shoot, self.classes = Shooter(recipe, classes), list(classes)
        self.format, self.label_fields = format, label_fields

    def _converted(self, boxes: np.ndarray, pixels: np.ndarray, back: bool) -> np.ndarray:
        from torchvision.ops import box_convert

        layout, in_shares = FORMATS[self.format]
        unit = np.tile(size_of(pixels), 2) if in_shares else 1
        scaled = torch.from_numpy(boxes / unit if back else boxes * unit)
        return box_convert(scaled, *(("xyxy", layout) if back else (layout, "xyxy"))).numpy()

    def __call__(self, *, image: np.ndarray, **sample: Any) -> dict[str, Any]:
        if len(sample.get("keypoints", ())):
            raise TypeError("a recipe carries boxes and masks, but no keypoints")
        rows, fields = sample.get("bboxes", []), [one for one in self.label_fields if one in sample]
        given = sample[fields[0]] if fields else [row[4] if len(row) > 4 else 0 for row in rows]
        numbers = [
            (self.classes.index(c) if self.classes else 0) if isinstance(c, str) else c
            for c in given
        ]
        corners = np.array([row[:4] for row in rows], float).reshape(-1, 4)
        boxes = Boxes.of(self._converted(corners, image, back=False), numbers[: len(rows)])
        taken = self._shoot(image, boxes, sample.get("mask"))
        shown = taken.pixels / np.float32(255) if image.dtype.kind == "f" else taken.pixels
        if "bboxes" in sample:
            pairs = zip(
                self._converted(taken.corners, shown, back=True).tolist(),
                taken.origins,
                strict=True,
            )
            sample["bboxes"] = [(*box, *rows[origin][4:]) for box, origin in pairs]
            sample |= {name: [sample[name][n] for n in taken.origins] for name in fields}
        if "mask" in sample:
            sample["mask"] = taken.laid(sample["mask"])
        if "masks" in sample:
            sample["masks"] = _masks(taken, np.asarray(sample["masks"]), len(boxes))
        return {"image": shown} | sample
