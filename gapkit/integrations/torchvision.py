"""A recipe as a transform of one sample, in the manner of torchvision and of Albumentations."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import v2

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import size_of
from gapkit.augment.recipe import Recipe
from gapkit.errors import unknown
from gapkit.integrations.sample import SampleTransform, TransformedSample
from gapkit.runs.files import PathLike

XYXY = tv_tensors.BoundingBoxFormat.XYXY
# Whether a box is a corner and sides, a centre and sides or two corners, and whether in shares.
FORMATS = {"pascal_voc": ("xyxy", False), "albumentations": ("xyxy", True)}
FORMATS |= {"coco": ("xywh", False), "yolo": ("cxcywh", True)}
PER_BOX = {"classes", "category_id", "category_ids", "iscrowd", "area"}  # beside keys with `label`


def _is_per_box(key: object) -> bool:
    return isinstance(key, str) and ("label" in key.lower() or key.lower() in PER_BOX)


def _is_plain_list(item: object) -> bool:
    return isinstance(item, list | tuple) and all(isinstance(v, str | Number) for v in item)


def _is_values(item: object) -> bool:
    return _is_plain_list(item) or (type(item) in (Tensor, np.ndarray) and item.ndim > 0)  # type: ignore[attr-defined]


def _class_numbers(labels: Any, classes: Sequence[str]) -> list[int]:
    """Only recolouring needs them. Names are looked up, and rows of scores give their largest."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    return [
        (classes.index(label) if classes else 0)
        if isinstance(label, str)
        else int(np.argmax(label) if np.size(label) > 1 else np.ravel(label)[0])
        for label in values
    ]


def _masks(taken: TransformedSample, masks: np.ndarray, boxes: int) -> np.ndarray:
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
        self._shoot, self.classes = SampleTransform(recipe, classes, camera), list(classes)
        self.labels_getter = labels_getter

    def _per_box(self, sample: Any, names: list[str], items: list, count: int) -> list[int]:
        """The places of the items that hold a value for each box, with the class labels first."""
        if callable(self.labels_getter):
            chosen = self.labels_getter(sample)
            chosen = [chosen] if _is_values(chosen) else chosen or []
            required = found = [n for one in chosen for n, item in enumerate(items) if item is one]
        elif self.labels_getter:
            found = [
                n
                for n, (name, item) in enumerate(zip(names, items, strict=True))
                if _is_values(item) and (_is_per_box(name) or (not name and np.ndim(item) < 3))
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
        leaves, arrangement = tree_flatten_with_path(sample, _is_plain_list)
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
            numbers = _class_numbers(next(labels, [0] * len(corners)), self.classes)
            boxes = Boxes.of(corners.numpy(), numbers)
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
            elif n in per_box and names[n] == "area":
                items[n] = (corners[:, 2:] - corners[:, :2]).prod(1)
            elif n in per_box and _is_plain_list(item):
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


class RecipeAugmentation:
    """Called with `image`, and any of `bboxes`, `mask` and `masks`. It gives back the same keys.

    Each of `label_fields`, and any other key with `label` in it, has a value for each box.
    The first, or else a fifth column, is the class.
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
        self._shoot, self.classes = SampleTransform(recipe, classes), list(classes)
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
        others = (key for key in sample if _is_per_box(key) and key not in (*fields, "area"))
        fields += [
            key for key in others if _is_values(sample[key]) and len(sample[key]) == len(rows)
        ]
        given = sample[fields[0]] if fields else [row[4] if len(row) > 4 else 0 for row in rows]
        numbers = _class_numbers(given, self.classes)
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
