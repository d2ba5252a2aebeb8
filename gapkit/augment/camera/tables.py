"""One image on a CPU: each run of pointwise steps is fused into a lookup table.

A table is the steps' own output for a ramp of every input value, so no stage is written twice.
"""

from collections.abc import Sequence
from itertools import groupby, takewhile

import cv2
import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.draws import METERED, Step
from gapkit.augment.camera.pixels import HEADROOM, linear_levels, meter_grid, metered, to_linear

# In these steps, a channel's output depends only on its own input and on the meter.
CURVES = {"srgb_from_linear", "brightness", "contrast", "gamma"}
POINTWISE = CURVES | {
    "auto_exposure",
    "auto_white_balance",
    "exposure",
    "channel_gains",
    "tone_curve",
}
MIN_PIXELS_FOR_CURVES = 2**13  # a smaller image is quicker to compute than their table
ENTRIES, ENTRIES_PER_KNOT = 2**16, 32  # the knots are computed, and the rest interpolated
KNOTS = HEADROOM * np.linspace(0, 1, ENTRIES // ENTRIES_PER_KNOT + 1, dtype=np.float32) ** 2
INTERPOLATION = np.linspace([1, 0], [0, 1], ENTRIES_PER_KNOT, endpoint=False, dtype=np.float32).T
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


def _from_light(light: Tensor, steps: Sequence[Step]) -> Tensor:
    """Apply the curves to the square root of light in 16 bits, which is within 0.004 of a level."""
    knots = _table(torch.from_numpy(KNOTS), metered(light), steps)
    tables = (np.stack([knots[:, :-1], knots[:, 1:]], -1) @ INTERPOLATION).reshape(-1, ENTRIES)
    roots = (cv2.sqrt(plane, plane) for plane in light[0].clamp(0, HEADROOM).numpy())
    scale = ENTRIES / HEADROOM**0.5
    return _looked_up([cv2.addWeighted(r, scale, r, 0, 0, dtype=cv2.CV_16U) for r in roots], tables)


def run_fused(picture: np.ndarray, steps: Sequence[Step]) -> Tensor:
    """An (H, W, 3) image, 8-bit, 16-bit or linear, after the steps: (1, 3, H, W) sRGB in 0..1."""
    if picture.dtype.kind == "f":
        images = to_linear(picture[None], CPU)
    else:
        first = list(takewhile(lambda step: step.name in POINTWISE, steps))
        images, steps = _from_levels(picture, first), steps[len(first) :]
    is_large = picture[..., 0].size >= MIN_PIXELS_FOR_CURVES
    for are_curves, run in groupby(steps, lambda step: step.name in CURVES):
        if are_curves and is_large:
            images = _from_light(images, list(run))
        else:
            for step in run:
                images = step(images)
    return images.clamp_(0, 1)
