"""The stages that work on sRGB values, where white is 1, as a camera's image processor does.

With `auto` at 1, a stage first normalises each image to a standard level, as a camera does with
dull and harsh scenes. The gain is bounded, so that a blank frame is not blown up. `meter` holds the
pixels that a stage measures.
"""

import torch
from torch import Tensor

from gapkit.augment.camera.filters import gaussian_blur
from gapkit.augment.camera.pixels import hsv_saturation, image_mean, image_rms, luma, power

STANDARD_BRIGHTNESS, STANDARD_CONTRAST = 0.45, 0.2
STANDARD_SATURATION, STANDARD_DETAIL = 0.3, 0.04
MAX_AUTO_GAIN = 4


def _auto_gain(standard: float, level: Tensor, auto: Tensor) -> Tensor:
    return power((standard / level).clamp(1 / MAX_AUTO_GAIN, MAX_AUTO_GAIN), auto)


def brightness(srgb: Tensor, meter: Tensor, offset: Tensor, auto: Tensor | None = None) -> Tensor:
    if auto is not None:
        offset = offset + auto * (STANDARD_BRIGHTNESS - image_mean(luma(meter.clamp(0, 1))))
    return srgb + offset


def contrast(srgb: Tensor, meter: Tensor, gain: Tensor, auto: Tensor | None = None) -> Tensor:
    """Stretch about the image's own mean."""
    mean = image_mean(grey := luma(meter.clamp(0, 1)))
    if auto is not None:
        gain = gain * _auto_gain(STANDARD_CONTRAST, image_rms(grey - mean), auto)
    return (srgb * gain).add_(mean * (1 - gain))


def gamma(srgb: Tensor, exponent: Tensor) -> Tensor:
    return power(srgb, exponent)


def saturation(srgb: Tensor, meter: Tensor, gain: Tensor, auto: Tensor | None = None) -> Tensor:
    if auto is not None:
        level = image_mean(hsv_saturation(meter.clamp(0, 1), darkest=0.02)) + 1e-4
        gain = gain * _auto_gain(STANDARD_SATURATION, level, auto)
    return torch.lerp(luma(srgb), srgb, gain)


def unsharp_mask(
    srgb: Tensor, amount: Tensor, sigma_px: Tensor, max_sigma_px: float, auto: Tensor | None = None
) -> Tensor:
    """Sharpen the luma alone, which leaves no coloured fringes."""
    grey = luma(srgb).clamp(0, 1)
    detail = grey - gaussian_blur(grey, sigma_px, max_sigma_px)
    if auto is not None:
        amount = (1 + amount) * _auto_gain(STANDARD_DETAIL, image_rms(detail), auto) - 1
    return torch.addcmul(srgb, detail, amount)
