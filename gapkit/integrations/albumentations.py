"""A recipe as a transform with the calling convention of Albumentations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import size_of
from gapkit.augment.recipe import Recipe
from gapkit.errors import unknown
from gapkit.integrations.labels import class_numbers, is_per_box, is_values
from gapkit.integrations.sample import SampleTransform
from gapkit.runs.files import PathLike

# Each format's layout in torchvision's terms, and whether its coordinates are normalised to 0..1.
FORMATS = {"pascal_voc": ("xyxy", False), "albumentations": ("xyxy", True)}
FORMATS |= {"coco": ("xywh", False), "yolo": ("cxcywh", True)}


class RecipeAugmentation:
    """A recipe as a transform that is called as those of Albumentations are.

    Call it with `image`, an (H, W, 3) RGB array, and any of `bboxes`, `mask` and `masks`. It
    returns a dict with the same keys, at the recipe's size. A scene may repeat or drop boxes, and
    their labels follow them. Keypoints are refused. Random draws come from torch's generator.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.
        classes: The class names, in the order of your class numbers. They are needed only if the
            recipe recolours some classes and not others, or each in its own way.
        format: The format of `bboxes`: `pascal_voc`, `coco`, `yolo` or `albumentations`.
        label_fields: The keys that hold a value for each box. So does any other key with `label`
            in it. The first that is given is the class, or else a fifth column of `bboxes` is.

    Raises:
        GapkitError: If the format is unknown, or `classes` lacks one that the recipe recolours.

    Example:
        >>> import numpy as np
        >>> augment = gapkit.RecipeAugmentation(gapkit.Recipe(size=64))
        >>> image = np.zeros((96, 128, 3), np.uint8)
        >>> sample = augment(image=image, bboxes=[(20, 10, 60, 50)], labels=["fruit"])
        >>> sample["image"].shape, sample["bboxes"], sample["labels"]
        ((48, 64, 3), [(10.0, 5.0, 30.0, 25.0)], ['fruit'])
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
        self._transform_sample, self.classes = SampleTransform(recipe, classes), list(classes)
        self.format, self.label_fields = format, label_fields

    def _converted(self, boxes: np.ndarray, pixels: np.ndarray, back: bool) -> np.ndarray:
        """Convert boxes from `format` to corners in pixels, or `back`."""
        from torchvision.ops import box_convert

        layout, normalised = FORMATS[self.format]
        unit = np.tile(size_of(pixels), 2) if normalised else 1
        scaled = torch.from_numpy(boxes / unit if back else boxes * unit)
        return box_convert(scaled, *(("xyxy", layout) if back else (layout, "xyxy"))).numpy()

    def __call__(self, *, image: np.ndarray, **sample: Any) -> dict[str, Any]:
        if len(sample.get("keypoints", ())):
            raise TypeError("a recipe carries boxes and masks, but no keypoints")
        rows = sample.get("bboxes", [])
        fields = [key for key in self.label_fields if key in sample]
        others = (key for key in sample if is_per_box(key) and key not in (*fields, "area"))
        fields += [
            key for key in others if is_values(sample[key]) and len(sample[key]) == len(rows)
        ]
        given = sample[fields[0]] if fields else [row[4] if len(row) > 4 else 0 for row in rows]
        numbers = class_numbers(given, self.classes)
        corners = np.array([row[:4] for row in rows], float).reshape(-1, 4)
        boxes = Boxes.of(self._converted(corners, image, back=False), numbers[: len(rows)])
        result = self._transform_sample(image, boxes, sample.get("mask"))
        pixels = result.pixels / np.float32(255) if image.dtype.kind == "f" else result.pixels
        if "bboxes" in sample:
            moved = self._converted(result.corners, pixels, back=True).tolist()
            pairs = zip(moved, result.origins, strict=True)
            sample["bboxes"] = [(*box, *rows[origin][4:]) for box, origin in pairs]
            sample |= {name: [sample[name][n] for n in result.origins] for name in fields}
        if "mask" in sample:
            sample["mask"] = result.moved(sample["mask"])
        if "masks" in sample:
            sample["masks"] = result.masks(np.asarray(sample["masks"]), len(boxes))
        return {"image": pixels} | sample
