"""Helpers for the stages. Images are float (B, 3, H, W), and parameters (B, 1, 1, 1)."""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from gapkit.runs.devices import on_device

BT601_LUMA = (0.299, 0.587, 0.114)
# Light kept above white until the last stage, or darkening would turn highlights a flat grey.
HEADROOM = 4
FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


def power(base: Tensor, exponent: Tensor | float) -> Tensor:
    """`base ** exponent`, with a finite gradient at 0, and three times as fast on a CPU."""
    return (base.clamp_min(1e-12).log2() * exponent).exp2_()


def linear_from_srgb(srgb: Tensor) -> Tensor:
    """Decode sRGB in 0..1 (IEC 61966-2-1): 0.461 gives 18% grey."""
    return torch.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)


def srgb_from_linear(linear: Tensor) -> Tensor:
    """Encode as sRGB (IEC 61966-2-1), with the curve extended past white up to `HEADROOM`."""
    # Past the knee the curve lies below the line, and before it the clamp holds it above.
    curve = linear.clamp(0.0031308, HEADROOM).log2().mul_(1 / 2.4).exp2_().mul(1.055).sub_(0.055)
    return torch.minimum(curve, linear * 12.92).relu_()


def luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * BT601_LUMA[0]).add_(green, alpha=BT601_LUMA[1]).add_(blue, alpha=BT601_LUMA[2])


def hsv_saturation(srgb: Tensor, darkest: float) -> Tensor:
    red, green, blue = srgb.split(1, dim=1)
    brightest, dimmest = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    return (brightest - dimmest) / brightest.clamp_min(darkest)


def image_mean(images: Tensor) -> Tensor:
    return images.mean((1, 2, 3), keepdim=True)


def image_rms(images: Tensor) -> Tensor:
    return (image_mean(images.square()) + 1e-8).sqrt()


def meter_grid(shape: Sequence[int]) -> tuple:
    """The index of a sparse grid of pixels, such as a camera's light meter reads."""
    # Odd, so that it does not lock on to a pattern of alternate pixels.
    step = math.ceil(min(shape[-2:]) / 70) | 1
    return np.s_[..., ::step, ::step]


def metered(images: Tensor) -> Tensor:
    return images[meter_grid(images.shape)].contiguous()


def straight_through(smooth: Tensor, exact: Tensor) -> Tensor:
    """The value of `exact` with the gradient of `smooth`."""
    return exact.detach() + (smooth - smooth.detach()) if smooth.requires_grad else exact


@lru_cache
def linear_levels(full_scale: int) -> Tensor:
    """The linear light of each level of an 8- or 16-bit image."""
    return linear_from_srgb(torch.arange(full_scale + 1, dtype=torch.float32) / full_scale)


def to_linear(pictures: np.ndarray, device: torch.device) -> Tensor:
    """Convert (B, H, W, 3) images, 8-bit, 16-bit or linear, to (B, 3, H, W) linear light."""
    if pictures.dtype == np.uint8 and device.type != "cpu":
        return linear_from_srgb(from_pictures(pictures, device))
    planar = np.ascontiguousarray(pictures.transpose(0, 3, 1, 2))
    if planar.dtype in FULL_SCALE:
        planar = linear_levels(FULL_SCALE[planar.dtype]).numpy().take(planar)
    return on_device(planar, device)


def to_pictures(srgb: Tensor) -> np.ndarray:
    """Convert (B, 3, H, W) sRGB in 0..1 to (B, H, W, 3) uint8."""
    if not srgb.is_cpu:
        levels = (srgb.detach() * 255).round_().byte()
        return levels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    pictures = np.empty((len(srgb), *srgb.shape[2:], 3), np.uint8)
    for planes, picture in zip(srgb.detach().numpy(), pictures, strict=True):
        cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in planes], picture)
    return pictures


def from_pictures(pictures: np.ndarray, device: torch.device) -> Tensor:
    """Convert (B, H, W, 3) uint8 to (B, 3, H, W) sRGB in 0..1."""
    if device.type != "cpu":
        return on_device(pictures, device).permute(0, 3, 1, 2).contiguous() / 255
    return torch.from_numpy(np.ascontiguousarray(pictures.transpose(0, 3, 1, 2))) / 255
