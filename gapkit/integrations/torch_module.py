"""A recipe as a torch module, for whole batches on any device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Labels
from gapkit.augment.batches import apply_cameras, paint_batch
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pixels import linear_from_srgb
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.scene import Scene
from gapkit.errors import GapkitError
from gapkit.integrations.labels import class_numbers, is_per_box
from gapkit.integrations.sample import as_levels, class_indices, laid_out, random_keys
from gapkit.runs.devices import on_device
from gapkit.runs.files import PathLike

Target = Tensor | Mapping[str, Any]  # one image's mask, or its boxes as torchvision's models take


class RecipeModule(nn.Module):
    """A recipe as a module, for batches on any device.

    It maps (B, 3, H, W) renders to float sRGB in 0..1 of the same shape. The input is uint8 or
    floats in 0..1, or linear floats if the recipe is for those. Each image draws its own camera
    and parameters from torch's generator. The recipe's size is not applied.

    A scene moves objects, so it needs their labels: `module(images, labels)` returns both. They are
    (B, H, W) class masks, or a dict for each image with `boxes` (corners in pixels), `labels` and
    perhaps `masks`. The pixels stay on their device. Gradients pass only through the cameras.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.
        scene: False applies the cameras alone, which move no pixel and need no labels.
        classes: The class names, in the order of your class numbers. They are needed only if the
            recipe recolours some classes and not others, or each in its own way.

    Raises:
        GapkitError: When it is called without labels, if there is a scene to apply.

    Example:
        >>> import torch
        >>> brighter = gapkit.Camera.from_dict({"stages": {"exposure": {"stops": 1}}})
        >>> module = gapkit.RecipeModule(gapkit.Recipe({"brighter": brighter}))
        >>> middle_grey = torch.full((2, 3, 8, 8), 118, dtype=torch.uint8)
        >>> (module(middle_grey) * 255).round().unique().tolist()
        [162.0]
    """

    def __init__(
        self, recipe: PathLike | Recipe, scene: bool = True, classes: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.recipe, self.classes = Recipe.load(recipe), list(classes)
        # A camera's `without_labels` is never drawn, so its scenes do not count.
        self._drawn = self.recipe.with_cameras(lambda c: replace(c, without_labels=None))
        self.scene = scene and bool(self._drawn.scenes)

    def _laid_out(
        self, pixels: Tensor, target: Target, scene: Scene, key: str
    ) -> tuple[Tensor, Labels, Target]:
        """Return one frame, the labels to paint it by, and its moved target."""
        if isinstance(target, Tensor):
            result, labels = laid_out(pixels, Boxes.of(), mask := target.cpu().numpy(), scene, key)
            return result.pixels, labels, on_device(result.moved(mask), target.device)
        corners, classes = target["boxes"], class_numbers(target["labels"], self.classes)
        result, labels = laid_out(
            pixels, Boxes.of(corners.cpu().numpy(), classes), None, scene, key
        )
        moved = {k: v[result.origins] if is_per_box(k) else v for k, v in target.items()}
        moved["boxes"] = boxes = on_device(result.corners.astype("float32"), corners.device)
        if "area" in target:
            moved["area"] = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        if (masks := target.get("masks")) is not None:
            planes = result.masks(masks.cpu().numpy(), len(corners))
            moved["masks"] = on_device(planes, masks.device)
        return result.pixels, labels, moved

    def _with_scenes(
        self, images: Tensor, targets: Any, cameras: list[Camera], keys: list[str]
    ) -> tuple[Tensor, Any]:
        if targets is None:
            raise GapkitError(
                "the recipe has a scene, which moves objects: call the module with their labels, "
                "or make it with scene=False for the cameras alone"
            )
        is_masks = isinstance(targets, Tensor)
        if len(targets) != len(images) or (is_masks and targets.shape[1:] != images.shape[2:]):
            raise ValueError(f"expected (B, H, W) masks or B dicts, for {tuple(images.shape)}")
        index_of = class_indices(self._drawn, self.classes).get
        pixels = images.detach().permute(0, 2, 3, 1)
        if pixels.is_floating_point():
            pixels = pixels.float() if self.recipe.linear else as_levels(pixels)
        scenes = [camera.scene_for(key) for camera, key in zip(cameras, keys, strict=True)]
        frames, labels, moved = zip(
            *map(self._laid_out, pixels, targets, scenes, keys), strict=True
        )
        pixels = paint_batch(torch.stack(frames), labels, cameras, keys, index_of)
        return pixels.permute(0, 3, 1, 2), torch.stack(moved) if is_masks else list(moved)

    def forward(self, images: Tensor, labels: Any = None) -> Any:
        linear = self.recipe.linear
        is_uint8 = images.dtype == torch.uint8
        if images.ndim != 4 or not (images.is_floating_point() or (is_uint8 and not linear)):
            wanted = "linear floats" if linear else "uint8 or floats"
            raise ValueError(
                f"expected (B, 3, H, W) {wanted}, got {images.dtype} {tuple(images.shape)}"
            )
        keys = random_keys(len(images))
        cameras = [self.recipe.camera_for(key) for key in keys]
        with torch.autocast(images.device.type, enabled=False):
            if self.scene:
                images, labels = self._with_scenes(images, labels, cameras, keys)
            values = (images.float() if images.is_floating_point() else images / 255).contiguous()
            srgb = apply_cameras(values if linear else linear_from_srgb(values), cameras, keys)
        return srgb if labels is None else (srgb, labels)
