"""Applying a recipe to a single render and its labels, with no other render to fill the frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from array_api_compat import array_namespace

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import name_key
from gapkit.annotations.frame import Frame, Labels
from gapkit.annotations.geometry import Window, cut, nearest, size_of, windows, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.scene import Scene, pasted
from gapkit.augment.scene.stage import Pixels
from gapkit.augment.stages import KeyedRandom
from gapkit.errors import GapkitError, unknown
from gapkit.formats.images.resizing import is_linear, resize
from gapkit.runs.devices import keep_freed_memory
from gapkit.runs.files import PathLike
from gapkit.tasks.detection import Detection

DETECTION = Detection()


def random_keys(count: int) -> list[str]:
    """Keys from torch's generator, which a data loader reseeds in each worker and epoch."""
    return list(map(str, torch.randint(2**62, (count,), device="cpu").tolist()))


def class_indices(recipe: Recipe, classes: Sequence[str]) -> dict[str, int | None]:
    """The index of each class that the recipe recolours, or None for all objects."""
    names = {name for scene in recipe.scenes for name in scene.classes}
    if len(names) > 1 and not classes:
        raise GapkitError(f"the recipe recolours {', '.join(sorted(names))}; give `classes`")
    known = {str(n): n for n in range(len(classes))}
    known |= {name_key(name): n for n, name in enumerate(classes)}
    indices = {name: known.get(name_key(name)) for name in names}
    for name in (name for name in names if indices[name] is None and len(classes) > 1):
        raise unknown("class in the recipe", name, classes)
    return indices


def as_levels(pixels: Pixels) -> Pixels:
    """Floats from 0 to 1 as uint8."""
    if pixels.max() > 1.001 or pixels.min() < 0:
        raise ValueError("a float image must run from 0 to 1; normalise after the recipe")
    xp = array_namespace(pixels)
    return xp.astype((pixels * 255).round(), xp.uint8)


@dataclass(frozen=True)
class TransformedSample:
    pixels: Pixels  # at the recipe's size
    corners: np.ndarray
    origins: np.ndarray  # for each output box, the index of its input box
    placements: list[Placement]  # of the copies of the render that fill the frame
    copies: np.ndarray  # for each output box, the index of its placement
    window: Window | None = None  # the tile that was cut from a large render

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


def laid_out(
    pixels: Pixels, boxes: Boxes, mask: np.ndarray | None, scene: Scene, key: str
) -> tuple[TransformedSample, Labels]:
    """Fill the frame with copies of the render. Also return the labels to paint by."""
    placements, count = scene.layout(size_of(pixels), key), len(boxes)
    # Each copy of a box has its own number in place of its class, which traces it.
    copies = [
        (replace(boxes, classes=np.arange(count) + n * count), placement)
        for n, placement in enumerate(placements)
    ]
    moved = DETECTION.compose(copies) if count else boxes
    copy_of, origins = np.divmod(moved.classes, max(count, 1))
    frame = Frame(pixels, Boxes.of() if mask is None else mask)
    frame, kept = pasted([(frame, placement) for placement in placements]), moved.scores > 0
    labels = replace(moved, classes=boxes.classes[origins]) if mask is None else frame.labels
    traced = moved.corners[kept], origins[kept], placements, copy_of[kept]
    return TransformedSample(frame.pixels, *traced), labels


class SampleTransform:
    """The core of both transforms. `classes` names the class indices, if there are several."""

    def __init__(
        self, recipe: PathLike | Recipe, classes: Sequence[str] = (), camera: bool = True
    ) -> None:
        self.recipe, self.camera = Recipe.load(recipe), camera
        self.indices = class_indices(self.recipe, classes)

    def _checked(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.ndim != 3 or pixels.shape[2] != 3:
            raise ValueError(f"expected an RGB image, got one of shape {pixels.shape}")
        if self.recipe.linear and not is_linear(pixels):
            raise ValueError(f"the recipe is for linear light as floats, got {pixels.dtype}")
        return as_levels(pixels) if is_linear(pixels) and not self.recipe.linear else pixels

    def __call__(
        self,
        pixels: np.ndarray,
        boxes: Boxes,
        mask: np.ndarray | None = None,
        key: str | None = None,
    ) -> TransformedSample:
        """Copies of the render fill the frame. Recolouring uses `boxes`, or else `mask`."""
        keep_freed_memory()
        given, key, window = pixels, key or random_keys(1)[0], None
        pixels, origins = self._checked(pixels), np.arange(len(boxes))
        mask = mask if not len(boxes) and mask is not None and mask.ndim == 2 else None
        if self.recipe.tile and (tiles := windows(size_of(pixels), self.recipe.size)):
            window = tiles[int(KeyedRandom([key]).uniform("window")[0] * len(tiles))]
            inside = DETECTION.crop(replace(boxes, classes=origins), window)
            pixels, origins = cut(pixels, window), inside.classes
            boxes = replace(inside, classes=boxes.classes[origins])
        source, camera = size_of(pixels), self.recipe.camera_for(key)
        size, scene = working_size(source, self.recipe.size), camera.scene_for(key)
        pixels = resize(pixels.astype(np.float32) if is_linear(pixels) else pixels, size)
        boxes = boxes if size == source else boxes.moved(np.divide(size, source))
        mask = nearest(cut(mask, window), size) if mask is not None and scene.needs_labels else None
        sample, labels = laid_out(pixels, boxes, mask, scene, key)
        [pixels] = scene.painted(sample.pixels[None], [labels], [key], self.indices.get)
        if self.camera:
            pixels = apply_camera(pixels, camera, key, torch.device("cpu"))
        pixels = pixels.copy() if np.may_share_memory(pixels, given) else pixels
        return replace(sample, pixels=pixels, origins=origins[sample.origins], window=window)
