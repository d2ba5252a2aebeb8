"""The stages that work on sRGB values, where white is 1, as a camera's image processor does.

With `auto` at 1, a stage first normalises each image to a standard level, as a camera does with
dull and harsh scenes. The gain is bounded, so that a blank frame is not blown up.
"""

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.filters import gaussian_blur
from gapkit.augment.camera.pixels import (
    from_pictures,
    hsv_saturation,
    image_mean,
    image_rms,
    luma,
    metered,
    power,
    straight_through,
    to_pictures,
)
from gapkit.formats.images.encoding import through_jpeg

STANDARD_BRIGHTNESS, STANDARD_CONTRAST = 0.45, 0.2
STANDARD_SATURATION, STANDARD_DETAIL = 0.3, 0.04
MAX_AUTO_GAIN = 4


def _auto_gain(standard: float, level: Tensor, auto: Tensor) -> Tensor:
    return power((standard / level).clamp(1 / MAX_AUTO_GAIN, MAX_AUTO_GAIN), auto)


def _visible(srgb: Tensor) -> Tensor:
    return metered(srgb).clamp(0, 1)


def brightness(srgb: Tensor, offset: Tensor, auto: Tensor) -> Tensor:
    shortfall = STANDARD_BRIGHTNESS - image_mean(luma(_visible(srgb)))
    return srgb + (offset + auto * shortfall)


def contrast(srgb: Tensor, gain: Tensor, auto: Tensor) -> Tensor:
    """Stretch about the image's own mean."""
    grey = luma(_visible(srgb))
    mean = image_mean(grey)
    gain = gain * _auto_gain(STANDARD_CONTRAST, image_rms(grey - mean), auto)
    return torch.addcmul(mean * (1 - gain), srgb, gain)


def gamma(srgb: Tensor, exponent: Tensor) -> Tensor:
    return power(srgb, exponent)


def saturation(srgb: Tensor, gain: Tensor, auto: Tensor) -> Tensor:
    level = image_mean(hsv_saturation(_visible(srgb), darkest=0.02)) + 1e-4
    gain = gain * _auto_gain(STANDARD_SATURATION, level, auto)
    return torch.addcmul(luma(srgb) * (1 - gain), srgb, gain)


def unsharp_mask(
    srgb: Tensor, amount: Tensor, sigma_px: Tensor, auto: Tensor, max_sigma_px: float
) -> Tensor:
    """Sharpen the luma alone, which leaves no coloured fringes."""
    grey = luma(srgb).clamp(0, 1)
    detail = grey - gaussian_blur(grey, sigma_px, max_sigma_px)
    boost = (1 + amount) * _auto_gain(STANDARD_DETAIL, image_rms(detail), auto)
    return torch.addcmul(srgb, detail, boost - 1)


def jpeg(srgb: Tensor, qualities: list[int | None]) -> Tensor:
    """Round to 8 bits, and compress the images that have a quality. Gradients pass straight."""
    if not any(qualities):
        return straight_through(srgb, (srgb.detach() * 255).round() / 255)
    pairs = zip(to_pictures(srgb), qualities, strict=True)
    pictures = [
        through_jpeg(picture, quality) if quality else picture for picture, quality in pairs
    ]
    return straight_through(srgb, from_pictures(np.stack(pictures), srgb.device))
