"""What scene stages do to pixels, for NumPy arrays and for tensors on any device alike."""

from typing import Any

import cv2
import numpy as np
from array_api_compat import array_namespace

from gapkit.annotations.geometry import Size, size_of
from gapkit.augment.scene.stage import Pixels

GAMMA, MIDDLE_GREY = 2.2, 0.18


def is_float(pixels: Pixels) -> bool:
    return array_namespace(pixels).isdtype(pixels.dtype, "real floating")


def beside(pixels: Pixels, values: np.ndarray) -> Any:
    """`values` as the same kind of array as `pixels`, on the same device."""
    if isinstance(pixels, np.ndarray):
        return values
    from gapkit.runs.devices import on_device

    return on_device(values, pixels.device)


def white_level(pixels: Pixels) -> Any:
    """The value of white in each frame. In linear light, the mean is taken to be middle grey."""
    xp = array_namespace(pixels)
    if is_float(pixels):
        return (pixels[..., ::7, ::7, :].mean((-3, -2, -1)) / MIDDLE_GREY).clip(1e-12)
    full_scale = xp.iinfo(pixels.dtype).max
    return xp.full(pixels.shape[:-3], full_scale, dtype=xp.float32, device=pixels.device)


def display_levels(values: Pixels, white: Any) -> Pixels:
    """Gamma-encoded values, with white at 1."""
    return (values / white) ** (1 / GAMMA) if is_float(values) else values / white


def stored_values(levels: Pixels, white: Any, like: Pixels) -> Pixels:
    """The inverse of `display_levels`, clipped to what the type of `like` can hold."""
    linear = is_float(like)
    values = levels.clip(0) ** GAMMA * white if linear else (levels.clip(0, 1) * white).round()
    return array_namespace(like).astype(values, like.dtype)


def softened(planes: Any, side: int, sigma: float) -> Any:
    """(B, H, W) floats after a Gaussian blur."""
    if isinstance(planes, np.ndarray):
        return np.stack([cv2.GaussianBlur(plane, (side, side), sigma) for plane in planes])
    from torchvision.transforms.v2.functional import gaussian_blur

    return gaussian_blur(planes, [side, side], [sigma, sigma])


def _bilinear(pixels: Pixels, size: Size) -> Pixels:
    if isinstance(pixels, np.ndarray):
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    from torch.nn.functional import interpolate

    resized = interpolate(pixels.permute(2, 0, 1)[None].float(), size[::-1], mode="bilinear")
    return (resized if is_float(pixels) else resized.add_(0.5))[0].permute(1, 2, 0).to(pixels)


def zoomed(pixels: Pixels, size: Size) -> Pixels:
    """One frame at another size."""
    # Repeated halving is much faster than a general INTER_AREA, and the last step aliases little.
    while min(np.divide(size_of(pixels), size)) > 1.7:
        width, height = (side // 2 for side in size_of(pixels))
        pixels = _bilinear(pixels[: 2 * height, : 2 * width], (width, height))
    return _bilinear(pixels, size)
