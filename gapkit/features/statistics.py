"""The five image statistics. One differentiable form serves both the report and the fit."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gapkit.augment.camera.pixels import from_pictures, hsv_saturation, luma, straight_through

OVER_PIXELS = (1, 2, 3, 4)


def _second_difference(values: Tensor, dim: int) -> Tensor:
    length = values.shape[dim] - 2
    before, centre, after = (values.narrow(dim, start, length) for start in range(3))
    return (before + after).sub(centre, alpha=2)


def _spread(values: Tensor) -> Tensor:
    centred = values - values.mean(OVER_PIXELS, keepdim=True)
    return (centred.square().mean(OVER_PIXELS) + 1e-6).sqrt()


def statistics(tiles: Tensor) -> Tensor:
    """(B, 5) in 8-bit levels, from sRGB in 0..1 as (B, 3, tiles, H, W).

    Mean and standard deviation of luma, mean HSV saturation, the standard deviation of the
    Laplacian, and Immerkaer's (1996) noise estimate.
    """
    grey = luma(tiles) * 255
    grey = straight_through(grey, grey.detach().round())
    across, down = _second_difference(grey, -1), _second_difference(grey, -2)
    columns = [
        grey.mean(OVER_PIXELS),
        _spread(grey),
        hsv_saturation(tiles, darkest=1 / 255).mean(OVER_PIXELS) * 255,
        _spread(across[..., 1:-1, :] + down[..., 1:-1]),
        _second_difference(across, -2).abs().mean(OVER_PIXELS) * math.sqrt(math.pi / 2) / 6,
    ]
    return torch.stack(columns, dim=1)


def image_statistics(srgb: Tensor) -> Tensor:
    """(B, 5), from whole images as (B, 3, H, W)."""
    if min(srgb.shape[2:]) < 3:
        srgb = F.pad(srgb, (1, 1, 1, 1), mode="replicate")
    return statistics(srgb[:, :, None])


@torch.inference_mode()
def picture_statistics(picture: np.ndarray, device: torch.device) -> np.ndarray:
    """The five statistics of one uint8 image."""
    return image_statistics(from_pictures(picture[None], device))[0].cpu().numpy()
