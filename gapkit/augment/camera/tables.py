"""One image on a CPU: each run of pointwise steps is fused into a lookup table.

A table is the steps' own output for a ramp of every input value, so no stage is written twice.
"""

from collections.abc import Sequence
from functools import cache
from itertools import groupby, takewhile

import cv2
import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.draws import METERED, Step
from gapkit.augment.camera.pixels import linear_levels, meter_grid, metered, to_linear

# In these steps, a channel's output depends only on its own input and on the meter.
GAINS = {"auto_exposure", "auto_white_balance", "exposure", "channel_gains"}
CURVES = {"tone_curve", "srgb_from_linear", "brightness", "contrast", "gamma"}
MIN_PIXELS_FOR_HALVES = 2**13  # a smaller image is quicker to compute than the table
HALF_INFINITY, HALF_SPACING = 0x7C00, 16  # its bits, and the values between two that are computed
INTERPOLATION = np.linspace([1, 0], [0, 1], HALF_SPACING, endpoint=False, dtype=np.float32).T
CPU = torch.device("cpu")


def _table(ramp: Tensor, meter: Tensor, steps: Sequence[Step]) -> np.ndarray:
    """(1 or 3, len(ramp)): the ramp after the steps."""
    ramp = ramp.view(1, 1, 1, -1)
    for number, step in enumerate(steps, 1):
        ramp = step(ramp, meter)
        if any(later.name in METERED for later in steps[number:]):
            meter = step(meter, meter)
    return ramp[0, :, 0].numpy()


def _looked_up(planes: Sequence[np.ndarray], tables: np.ndarray) -> Tensor:
    result = torch.empty(1, 3, *planes[0].shape, dtype=torch.float32)
    for channel, (plane, out) in enumerate(zip(planes, result[0].numpy(), strict=True)):
        cv2.LUT(plane, tables[channel % len(tables)], out)
    return result


def _from_levels(picture: np.ndarray, steps: Sequence[Step]) -> Tensor:
    """Decode an 8- or 16-bit image and apply the steps, exactly."""
    planes, ramp = cv2.split(picture), linear_levels(np.iinfo(picture.dtype).max)
    sample = picture[None].transpose(0, 3, 1, 2)[meter_grid(planes[0].shape)]
    return _looked_up(planes, _table(ramp, torch.from_numpy(ramp.numpy().take(sample)), steps))


@cache
def _half_ramp() -> Tensor:
    """Evenly spaced float16 values from 0 to infinity, in the order of their bits."""
    bits = torch.arange(0, HALF_INFINITY + 1, HALF_SPACING, dtype=torch.int16)
    return bits.view(torch.float16).nan_to_num().float()


def _from_halves(light: Tensor, steps: Sequence[Step]) -> Tensor:
    """Apply the curves to light that is rounded to float16, which is within 0.05 of a level."""
    knots = _table(_half_ramp(), metered(light), steps)
    tables = np.empty((len(knots), 2**16), np.float32)
    spaces = tables[:, :HALF_INFINITY].reshape(len(knots), -1, HALF_SPACING)
    np.matmul(np.stack([knots[:, :-1], knots[:, 1:]], -1), INTERPOLATION, out=spaces)
    # The sRGB curve takes negative light as black.
    tables[:, HALF_INFINITY], tables[:, HALF_INFINITY + 1 :] = knots[:, -1], knots[:, :1]
    return _looked_up(list(light[0].half().numpy().view(np.uint16)), tables)


def run_fused(picture: np.ndarray, steps: Sequence[Step]) -> Tensor:
    """An (H, W, 3) image, 8-bit, 16-bit or linear, after the steps, as (1, 3, H, W)."""
    if picture.dtype.kind == "f":
        images = to_linear(picture[None], CPU)
    else:
        first = list(takewhile(lambda step: step.name in GAINS | CURVES, steps))
        images, steps = _from_levels(picture, first), steps[len(first) :]
    is_large = picture[..., 0].size >= MIN_PIXELS_FOR_HALVES
    # Every step of `CURVES` that is left adjoins the sRGB curve, so they form one run.
    for are_curves, run in groupby(steps, lambda step: step.name in CURVES):
        if are_curves and is_large:
            images = _from_halves(images, list(run))
        else:
            for step in run:
                images = step(images)
    return images
