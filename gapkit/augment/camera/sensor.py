"""The stages that work on linear light. None clips it, and none moves a pixel.

`meter` holds the pixels that a stage measures.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.filters import gaussian_blur, normal_noise
from gapkit.augment.camera.pixels import image_mean, luma
from gapkit.augment.stages import CHANNELS

MIDDLE_GREY = 0.18
HIGHLIGHT_SHARE, HIGHLIGHT_LEVEL = 0.02, 0.8
DARKEST = 1e-12


def _highlight(light: Tensor) -> Tensor:
    """The 98th percentile of the lit pixels' luma, which fireflies do not move."""
    levels = luma(light).flatten(1)
    ranked = levels.topk(math.ceil(levels.shape[1] * 2 * HIGHLIGHT_SHARE)).values
    rank = ((levels > 0).sum(1, keepdim=True) * HIGHLIGHT_SHARE).long()
    return ranked.gather(1, rank).view(-1, 1, 1, 1).clamp_min(DARKEST)


def auto_exposure(
    light: Tensor, meter: Tensor, strength: Tensor, highlight_weight: Tensor
) -> Tensor:
    """Blend two gains: the mean to middle grey, and the highlights to just under white."""
    highlight = _highlight(meter)
    mean = image_mean(luma(meter).minimum(highlight)).clamp_min(DARKEST)
    for_mean, for_highlights = (MIDDLE_GREY / mean).log(), (HIGHLIGHT_LEVEL / highlight).log()
    return light * (strength * torch.lerp(for_mean, for_highlights, highlight_weight)).exp()


def auto_white_balance(light: Tensor, meter: Tensor, strength: Tensor) -> Tensor:
    """Grey world, with highlights dimmed so that a lamp or the sky does not set the colour."""
    dimmed = meter / (luma(meter) / _highlight(meter)).clamp_min(1)
    illuminant = dimmed.mean((2, 3), keepdim=True) + DARKEST
    return light * (strength * (luma(illuminant) / illuminant).clamp(1 / 8, 8).log()).exp()


def exposure(light: Tensor, stops: Tensor) -> Tensor:
    return light * stops.exp2()


def channel_gains(light: Tensor, red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    return light * torch.cat([red, green, blue], dim=1)


def colour_matrix(light: Tensor, **shares: Tensor) -> Tensor:
    """Each channel takes a share from the other two. Rows sum to one, so grey stays grey."""
    zero = light.new_zeros(len(light), 1, 1, 1)
    entries = [shares.get(f"{to}_from_{source}", zero) for to in CHANNELS for source in CHANNELS]
    mixing = torch.cat(entries, dim=1).view(-1, 3, 3)
    matrix = mixing + torch.diag_embed(1 - mixing.sum(2))
    return (matrix @ light.flatten(2)).view_as(light)


def _axes(light: Tensor) -> tuple[Tensor, Tensor]:
    """Pixel centres from -1 to 1: down the frame as a column, and across it as a row."""
    down, right = (
        torch.linspace(1 / side - 1, 1 - 1 / side, side, device=light.device, dtype=light.dtype)
        for side in light.shape[2:]
    )
    return down[:, None], right


def vignette(light: Tensor, corner_stops: Tensor) -> Tensor:
    """Darken the corners by `corner_stops`, with the square of the distance from the centre."""
    down, right = ((-corner_stops / 2 * axis.square()).exp2() for axis in _axes(light))
    return light * (down * right)


def uneven_lighting(
    light: Tensor,
    right_stops: Tensor,
    down_stops: Tensor,
    patch_stops: Tensor,
    noise_offsets: np.ndarray,
) -> Tensor:
    """A slope from edge to edge along each axis, and soft random patches of light and shade."""
    down, right = _axes(light)
    waves = torch.arange(1, 4, device=light.device, dtype=light.dtype) * math.pi / 2
    rows, columns = ((down + 1) * waves).cos(), ((right + 1) * waves[:, None]).cos()
    weights = normal_noise((1, 3, 3), noise_offsets, light.device)
    # A weighted sum of nine products of cosines has a standard deviation of 1.5.
    patches = rows @ (weights * patch_stops / 1.5) @ columns
    return light * (patches + down_stops / 2 * down + right_stops / 2 * right).exp2()


def blur(light: Tensor, sigma_px: Tensor, max_sigma_px: float) -> Tensor:
    return gaussian_blur(light, sigma_px, max_sigma_px)


def noise(
    light: Tensor, read: Tensor, noise_offsets: np.ndarray, shot: Tensor | None = None
) -> Tensor:
    """`shot` is the standard deviation at white, and `read` that at black."""
    variance = read.square() + DARKEST
    if shot is not None:
        variance = (light.relu() * shot.square()).add_(variance)
    unit_noise = normal_noise(light.shape[1:], noise_offsets, light.device)
    return torch.addcmul(light, variance.sqrt(), unit_noise)


def tone_curve(light: Tensor, shoulder: Tensor) -> Tensor:
    """Roll the highlights off, holding middle grey. The sRGB curve follows in every camera."""
    anchor = 1 + shoulder * MIDDLE_GREY
    return light / (light.relu() * (shoulder / anchor)).add_(1 / anchor)
