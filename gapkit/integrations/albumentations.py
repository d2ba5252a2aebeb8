"""A recipe as a transform that is called as those of Albumentations are."""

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

# Whether a box is a corner and sides, a centre and sides or two corners, and whether in shares.
FORMATS = {"pascal_voc": ("xyxy", False), "albumentations": ("xyxy", True)}
FORMATS |= {"coco": ("xywh", False), "yolo": ("cxcywh", True)}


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
        self._transform_sample, self.classes = SampleTransform(recipe, classes), list(classes)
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
        others = (key for key in sample if is_per_box(key) and key not in (*fields, "area"))
        fields += [
            key for key in others if is_values(sample[key]) and len(sample[key]) == len(rows)
        ]
        given = sample[fields[0]] if fields else [row[4] if len(row) > 4 else 0 for row in rows]
        numbers = class_numbers(given, self.classes)
        corners = np.array([row[:4] for row in rows], float).reshape(-1, 4)
        boxes = Boxes.of(self._converted(corners, image, back=False), numbers[: len(rows)])
        taken = self._transform_sample(image, boxes, sample.get("mask"))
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
            sample["mask"] = taken.moved(sample["mask"])
        if "masks" in sample:
            sample["masks"] = taken.masks(np.asarray(sample["masks"]), len(boxes))
        return {"image": shown} | sample
