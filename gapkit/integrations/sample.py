"""One render and its labels through a recipe, where no other render is at hand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gapkit.annotations.boxes import UNLABELLED, Boxes
from gapkit.annotations.frame import Frame, cut_boxes
from gapkit.annotations.geometry import Window, cut, extent, nearest, size_of, windows, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.augment.camera.registry import OBJECTS
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene import objects
from gapkit.augment.scene.compositor import joined, tiles_for
from gapkit.augment.stages import KeyedRandom
from gapkit.datasets.classes import plain
from gapkit.errors import GapkitError, unknown
from gapkit.formats.images.resizing import is_linear, resize
from gapkit.integrations.torch_module import fresh_key
from gapkit.runs.files import PathLike


@dataclass(frozen=True)
class TransformedSample:
    pixels: np.ndarray  # uint8, at the recipe's size
    corners: np.ndarray
    origins: np.ndarray  # of each box, its place among the given ones
    tiles: list[Placement]
    tile_of: np.ndarray  # each box
    window: Window | None  # the part of a large render that was taken

    def laid(self, mask: np.ndarray, tiles: Sequence[Placement] = ()) -> np.ndarray:
        canvas = np.zeros((*self.pixels.shape[:2], *mask.shape[2:]), mask.dtype)
        taken = cut(mask, self.window)
        for tile in tiles or self.tiles:
            tile.lay(taken, canvas)
        return canvas


class SampleTransform:
    """`classes` are the names of the class numbers. A recipe for one class needs none."""

    def __init__(
        self, recipe: PathLike | Recipe, classes: Sequence[str] = (), camera: bool = True
    ) -> None:
        self.recipe, self.camera = Recipe.load(recipe), camera
        names = {name for scene in self.recipe.scenes for name in scene.objects}
        if len(names) > 1 and not classes:
            raise GapkitError(f"the recipe recolours {', '.join(sorted(names))}; give `classes`")
        known = {str(n): n for n in range(len(classes))} | {
            plain(c): n for n, c in enumerate(classes)
        }
        self.numbers = {name: known.get(plain(name)) for name in names}
        for name in (name for name in names if self.numbers[name] is None and len(classes) > 1):
            raise unknown("class in the recipe", name, classes)

    def _recoloured(self, frame: Frame, name: str, settings: dict[str, float]) -> Frame:
        labels, number = frame.labels, self.numbers[name]
        if number is not None:
            return objects.recolour(frame, number, settings)
        if isinstance(labels, Boxes):
            every: Boxes | np.ndarray = replace(labels, classes=np.ones_like(labels.classes))
        else:
            every = (labels > 0) & (labels != UNLABELLED)
        return Frame(objects.recolour(Frame(frame.pixels, every), 1, settings).pixels, labels)

    def __call__(
        self, pixels: np.ndarray, boxes: Boxes, mask: np.ndarray | None = None
    ) -> TransformedSample:
        """The render also fills the frame around it. Objects are `boxes`, or else `mask`."""
        if pixels.ndim != 3 or pixels.shape[2] != 3:
            raise ValueError(f"expected an RGB image, got one of shape {pixels.shape}")
        if is_linear(pixels) and not self.recipe.linear:
            if pixels.max() > 1.001 or pixels.min() < 0:
                raise ValueError("a float image must run from 0 to 1; normalise after the recipe")
            pixels = (pixels * 255).round().astype(np.uint8)
        elif self.recipe.linear and not is_linear(pixels):
            raise ValueError(f"the recipe is for linear light as floats, got {pixels.dtype}")
        key, given, window = fresh_key(), np.arange(len(boxes)), None
        if self.recipe.tile and (own := windows(size_of(pixels), self.recipe.size)):
            window = own[int(KeyedRandom([key]).uniform("window")[0] * len(own))]
            shifted = replace(boxes, classes=given).moved(shift=np.negative(window[:2]))
            inside = cut_boxes(shifted, extent(window))
            given, boxes = inside.classes, replace(inside, classes=boxes.classes[inside.classes])
            pixels, mask = cut(pixels, window), None if mask is None else cut(mask, window)
        source = size_of(pixels)
        size, camera = working_size(source, self.recipe.size), self.recipe.camera_for(key)
        pixels = resize(pixels.astype(np.float32) if is_linear(pixels) else pixels, size)
        boxes, scene = boxes.moved(np.divide(size, source)), camera.scene_for(key)
        frame = Frame(pixels, boxes if len(boxes) or mask is None else nearest(mask, size))
        for name, stage in scene.objects.items():
            if settings := stage.draw(OBJECTS, f"{key}/objects"):
                frame = self._recoloured(frame, name, settings)
        # Each box goes in under a number of its own, by which it is known again.
        tiles, places = tiles_for(size, scene, key), np.arange(len(boxes))
        numbered = (replace(boxes, classes=places + n * len(boxes)) for n in range(len(tiles)))
        frame = joined(
            [(Frame(frame.pixels, own), tile) for own, tile in zip(numbered, tiles, strict=True)]
        )
        kept = frame.boxes[frame.boxes.scores > 0]
        tile_of, origins = np.divmod(kept.classes, max(len(boxes), 1))
        shown = (
            apply_camera(frame.pixels, camera, key, torch.device("cpu"))
            if self.camera
            else frame.pixels
        )
        return TransformedSample(shown, kept.corners, given[origins], tiles, tile_of, window)
