"""Applying a recipe to a single render and its labels, with no other render to fill the frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import name_key
from gapkit.annotations.frame import Frame, Labels
from gapkit.annotations.geometry import Window, cut, nearest, size_of, windows, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.augment.recipe import Recipe
from gapkit.augment.stages import KeyedRandom
from gapkit.errors import GapkitError, unknown
from gapkit.formats.images.resizing import is_linear, resize
from gapkit.runs.files import PathLike
from gapkit.tasks.detection import Detection

DETECTION = Detection()


def random_key() -> str:
    """A key from torch's generator, which a data loader reseeds in each worker and epoch."""
    return str(int(torch.randint(2**62, ())))


@dataclass(frozen=True)
class TransformedSample:
    pixels: np.ndarray  # uint8, at the recipe's size
    corners: np.ndarray
    origins: np.ndarray  # for each output box, the index of its input box
    placements: list[Placement]  # of the copies of the render that fill the frame
    copies: np.ndarray  # for each output box, the index of its placement
    window: Window | None  # the tile that was cut from a large render

    def moved(self, mask: np.ndarray, placements: Sequence[Placement] = ()) -> np.ndarray:
        """Transform a mask in the same way as the image."""
        canvas = np.zeros((*self.pixels.shape[:2], *mask.shape[2:]), mask.dtype)
        cropped = cut(mask, self.window)
        for placement in placements or self.placements:
            placement.paste(cropped, canvas)
        return canvas

    def masks(self, masks: np.ndarray, boxes: int) -> np.ndarray:
        """Transform a stack of masks. If there is one for each box, they follow their boxes."""
        if masks.ndim == 2:
            return self.moved(masks)
        if boxes and len(masks) == boxes:
            pairs = zip(self.origins, self.copies, strict=True)
            planes = [self.moved(masks[origin], [self.placements[copy]]) for origin, copy in pairs]
        else:
            planes = list(map(self.moved, masks))
        return np.array(planes, masks.dtype).reshape(-1, *self.pixels.shape[:2])


class SampleTransform:
    """The core of both transforms. `classes` names the class indices, if there are several."""

    def __init__(
        self, recipe: PathLike | Recipe, classes: Sequence[str] = (), camera: bool = True
    ) -> None:
        self.recipe, self.camera = Recipe.load(recipe), camera
        names = {name for scene in self.recipe.scenes for name in scene.classes}
        if len(names) > 1 and not classes:
            raise GapkitError(f"the recipe recolours {', '.join(sorted(names))}; give `classes`")
        known = {str(n): n for n in range(len(classes))}
        known |= {name_key(name): n for n, name in enumerate(classes)}
        self.indices = {name: known.get(name_key(name)) for name in names}
        for name in (name for name in names if self.indices[name] is None and len(classes) > 1):
            raise unknown("class in the recipe", name, classes)

    def _checked(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.ndim != 3 or pixels.shape[2] != 3:
            raise ValueError(f"expected an RGB image, got one of shape {pixels.shape}")
        if self.recipe.linear and not is_linear(pixels):
            raise ValueError(f"the recipe is for linear light as floats, got {pixels.dtype}")
        if self.recipe.linear or not is_linear(pixels):
            return pixels
        if pixels.max() > 1.001 or pixels.min() < 0:
            raise ValueError("a float image must run from 0 to 1; normalise after the recipe")
        return (pixels * 255).round().astype(np.uint8)

    def __call__(
        self,
        pixels: np.ndarray,
        boxes: Boxes,
        mask: np.ndarray | None = None,
        key: str | None = None,
    ) -> TransformedSample:
        """Copies of the render fill the frame. Recolouring uses `boxes`, or else `mask`."""
        pixels, key, window, classes = (
            self._checked(pixels),
            key or random_key(),
            None,
            boxes.classes,
        )
        # Put each box's index in place of its class, to trace it through crops and copies.
        boxes = replace(boxes, classes=np.arange(count := len(boxes)))
        if self.recipe.tile and (tiles := windows(size_of(pixels), self.recipe.size)):
            window = tiles[int(KeyedRandom([key]).uniform("window")[0] * len(tiles))]
            pixels, boxes = cut(pixels, window), DETECTION.crop(boxes, window)
        source, camera = size_of(pixels), self.recipe.camera_for(key)
        size, scene = working_size(source, self.recipe.size), camera.scene_for(key)
        pixels = resize(pixels.astype(np.float32) if is_linear(pixels) else pixels, size)
        boxes, placements = boxes.moved(np.divide(size, source)), scene.layout(size, key)
        labels: Labels = replace(boxes, classes=classes[boxes.classes])
        if scene.needs_labels and not count and mask is not None and mask.ndim == 2:
            labels = nearest(cut(mask, window), size)
        parts = [(Frame(pixels, labels), placement) for placement in placements]
        pixels = scene.compose(parts, key, self.indices.get).pixels
        copies = [
            (replace(boxes, classes=boxes.classes + n * count), placement)
            for n, placement in enumerate(placements)
        ]
        moved = DETECTION.compose(copies)
        kept = moved[moved.scores > 0]
        copy_of, origins = np.divmod(kept.classes, max(count, 1))
        if self.camera:
            pixels = apply_camera(pixels, camera, key, torch.device("cpu"))
        return TransformedSample(
            np.array(pixels), kept.corners, origins, placements, copy_of, window
        )
