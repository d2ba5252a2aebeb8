"""A recipe's cameras as a torch module, for whole batches on any device."""

import torch
from torch import Tensor, nn

from gapkit.augment.camera.pipeline import apply_camera_batch
from gapkit.augment.camera.pixels import linear_from_srgb
from gapkit.augment.recipe import Recipe
from gapkit.augment.stages import KeyedRandom
from gapkit.runs.files import PathLike


def fresh_key() -> str:
    """From torch's generator, which a data loader seeds anew in each worker and epoch."""
    return str(int(torch.randint(2**62, ())))


class RecipeModule(nn.Module):
    """(B, 3, H, W) renders to sRGB from 0 to 1. It moves no pixel, so it sets no scene.

    It takes uint8, or floats: from 0 to 1, or linear light if the recipe is for that.
    """

    def __init__(self, recipe: PathLike | Recipe) -> None:
        super().__init__()
        self.recipe = Recipe.load(recipe)

    def forward(self, images: Tensor) -> Tensor:
        linear = self.recipe.linear
        if images.ndim != 4 or not (
            images.is_floating_point() or (images.dtype == torch.uint8 and not linear)
        ):
            wanted = "linear floats" if linear else "uint8 or floats"
            raise ValueError(
                f"expected (B, 3, H, W) {wanted}, got {images.dtype} {tuple(images.shape)}"
            )
        with torch.autocast(images.device.type, enabled=False):
            values = images.float() if images.is_floating_point() else images / 255
            light, keys = (
                values if linear else linear_from_srgb(values),
                [fresh_key() for _ in images],
            )
            cameras, shown = [self.recipe.camera_for(key) for key in keys], torch.empty_like(light)
            for camera in {id(camera): camera for camera in cameras}.values():
                own = [n for n, one in enumerate(cameras) if one == camera]
                shown[own] = apply_camera_batch(
                    light[own], camera, KeyedRandom([keys[n] for n in own])
                )
        return shown
