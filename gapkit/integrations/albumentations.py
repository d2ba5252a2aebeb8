"""A recipe as an Albumentations transform. It can be called alone without that library."""

import os
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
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

# `Compose` gives its box settings and its seed only to subclasses of its own transforms.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
_Base: Any = (
    import_module("albumentations").DualTransform if find_spec("albumentations") else object
)


class RecipeAugmentation(_Base):
    """A recipe as an Albumentations transform, alone or inside `A.Compose`.

    Call it with `image`, an (H, W, 3) RGB array, and any of `bboxes`, `mask` and `masks`. It
    returns a dict with the same keys, at the recipe's size. A scene may repeat or drop boxes, and
    their labels follow them. Keypoints are refused. Random draws come from torch's generator,
    or from the `seed` of a `Compose` that has one.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.
        classes: The class names, in the order of your class numbers. They are needed only if the
            recipe recolours some classes and not others, or each in its own way.
        format: The format of `bboxes`: `pascal_voc`, `coco`, `yolo` or `albumentations`. Inside
            a `Compose`, its `bbox_params` set this and `label_fields`.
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
        super().__init__(**{} if _Base is object else {"p": 1})
        self._transform_sample, self.classes = SampleTransform(recipe, classes), list(classes)
        self.format, self.label_fields = format, label_fields

    @property
    def _box_processor(self) -> Any:
        """That of the enclosing `Compose`, which normalises the boxes and appends their labels."""
        return getattr(self, "processors", {}).get("bboxes")

    def _classes_in(self, rows: Any) -> Any:
        """Each box's class, from the columns after its corners."""
        if (
            len(rows)
            and self._box_processor
            and (fields := self._box_processor.params.label_fields)
        ):
            codes = rows[:, -len(fields)]
            return self._box_processor.label_manager.restore_field("bboxes", fields[0], codes)
        return [row[4] if len(row) > 4 else 0 for row in rows]

    def _converted(self, boxes: np.ndarray, pixels: np.ndarray, back: bool) -> np.ndarray:
        """Convert boxes from `format` to corners in pixels, or `back`."""
        layout, normalised = FORMATS["albumentations" if self._box_processor else self.format]
        unit = np.tile(size_of(pixels), 2) if normalised else 1
        scaled = boxes / unit if back else boxes * unit
        if layout == "xyxy":
            return scaled
        from torchvision.ops import box_convert

        layouts = ("xyxy", layout) if back else (layout, "xyxy")
        return box_convert(torch.from_numpy(scaled), *layouts).numpy()

    def __call__(
        self, *, image: np.ndarray, force_apply: bool = False, **sample: Any
    ) -> dict[str, Any]:
        if others := getattr(self, "_additional_targets", {}).keys() & sample:
            raise TypeError(f"a recipe carries no additional targets, such as {min(others)}")
        if len(sample.get("keypoints", ())):
            raise TypeError("a recipe carries boxes and masks, but no keypoints")
        rows = sample.get("bboxes", [])
        fields = [key for key in self.label_fields if key in sample]
        others = (key for key in sample if is_per_box(key) and key not in (*fields, "area"))
        fields += [
            key for key in others if is_values(sample[key]) and len(sample[key]) == len(rows)
        ]
        given = sample[fields[0]] if fields else self._classes_in(rows)
        numbers = class_numbers(given, self.classes)
        corners = np.array([row[:4] for row in rows], float).reshape(-1, 4)
        boxes = Boxes.of(self._converted(corners, image, back=False), numbers[: len(rows)])
        is_seeded = getattr(self, "seed", None) is not None
        key = str(self.random_generator.integers(2**62)) if is_seeded else None
        result = self._transform_sample(image, boxes, sample.get("mask"), key)
        pixels = result.pixels / np.float32(255) if image.dtype.kind == "f" else result.pixels
        if "bboxes" in sample:
            moved = self._converted(result.corners, pixels, back=True).tolist()
            pairs = zip(moved, result.origins, strict=True)
            sample["bboxes"] = [(*box, *rows[origin][4:]) for box, origin in pairs]
            if self._box_processor:
                sample["bboxes"] = np.reshape(sample["bboxes"], (-1, rows.shape[-1] or 4)).astype(
                    "f"
                )
            sample |= {name: [sample[name][n] for n in result.origins] for name in fields}
        if "mask" in sample:
            sample["mask"] = result.moved(sample["mask"])
        if "masks" in sample:
            sample["masks"] = result.masks(np.asarray(sample["masks"]), len(boxes))
        return {"image": pixels} | sample
