"""A recipe's cameras as a torch module, for whole batches on any device."""

import torch
from torch import Tensor, nn

from gapkit.augment.camera.pipeline import apply_camera_batch
from gapkit.augment.camera.pixels import linear_from_srgb
from gapkit.augment.recipe import Recipe
from gapkit.augment.stages import KeyedRandom
from gapkit.runs.files import PathLike


def random_key() -> str:
    """A key from torch's generator, which a data loader reseeds in each worker and epoch."""
    return str(int(torch.randint(2**62, ())))


class RecipeModule(nn.Module):
    """A recipe's cameras as a differentiable module, for batches on any device.

    It maps (B, 3, H, W) renders to float sRGB in 0..1 of the same shape. The input is uint8 or
    floats in 0..1, or linear floats if the recipe is for those. Each image draws its own camera
    and parameters from torch's generator. No pixel moves, so labels stay valid, but the recipe's
    size and scenes are not applied: `RecipeTransform` does that.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.

    Example:
        >>> import torch
        >>> brighter = gapkit.Camera.from_dict({"stages": {"exposure": {"stops": 1}}})
        >>> module = gapkit.RecipeModule(gapkit.Recipe({"brighter": brighter}))
        >>> middle_grey = torch.full((2, 3, 8, 8), 118, dtype=torch.uint8)
        >>> (module(middle_grey) * 255).round().unique().tolist()
        [162.0]
    """

    def __init__(self, recipe: PathLike | Recipe) -> None:
        super().__init__()
        self.recipe = Recipe.load(recipe)

    def forward(self, images: Tensor) -> Tensor:
        linear = self.recipe.linear
        is_uint8 = images.dtype == torch.uint8
        if images.ndim != 4 or not (images.is_floating_point() or (is_uint8 and not linear)):
            wanted = "linear floats" if linear else "uint8 or floats"
            raise ValueError(
                f"expected (B, 3, H, W) {wanted}, got {images.dtype} {tuple(images.shape)}"
            )
        with torch.autocast(images.device.type, enabled=False):
            values = images.float() if images.is_floating_point() else images / 255
            light = values if linear else linear_from_srgb(values)
            keys = [random_key() for _ in images]
            cameras, srgb = [self.recipe.camera_for(key) for key in keys], torch.empty_like(light)
            for camera in {id(camera): camera for camera in cameras}.values():
                indices = [n for n, drawn in enumerate(cameras) if drawn is camera]
                random = KeyedRandom([keys[n] for n in indices])
                srgb[indices] = apply_camera_batch(light[indices], camera, random)
        return srgb
