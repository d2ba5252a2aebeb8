"""The `objects` stage: recolouring the pixels of one class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from gapkit.annotations.frame import Labels
from gapkit.augment.scene.arrays import beside, display_levels, softened, stored_values, white_level
from gapkit.augment.scene.stage import Pixels, SceneStage, Values
from gapkit.augment.stages import CHANNELS, Parameter
from gapkit.tasks.registry import task_of

OBJECTS = dict.fromkeys(CHANNELS, Parameter(0, -1, 1)) | {
    "contrast": Parameter(1, 0.1, 10, ratio=True),
    "strength": Parameter(1, 0, 2),
}
CORE = 0.5  # the central part of a box, as a share of its sides
COLOUR_STEPS = 16
COLOUR_BINS = COLOUR_STEPS**3


def _gathered(pixels: Pixels, chosen: Any) -> tuple[Any, Any, Pixels]:
    """The pixels under a (B, H, W) mask: their flat indices, their frames and their values."""
    xp = array_namespace(pixels)
    [indices] = xp.nonzero(chosen.reshape(-1))
    frames = indices // (chosen.shape[1] * chosen.shape[2])
    values = xp.take(pixels.reshape(-1, 3), indices, axis=0)
    return indices, frames, values


def colour_bins(levels: Pixels) -> Any:
    """The bin of each RGB triple of display levels, in a histogram of `COLOUR_BINS`."""
    xp = array_namespace(levels)
    # The square root gives dark colours more bins.
    steps = xp.astype((xp.sqrt(levels) * COLOUR_STEPS).clip(0, COLOUR_STEPS - 1), xp.int32)
    return (steps[..., 0] * COLOUR_STEPS + steps[..., 1]) * COLOUR_STEPS + steps[..., 2]


def coverage(pixels: Pixels, labels: Sequence[Labels], index: int) -> Any:
    """A soft mask of the class in each frame, (B, H, W) float32 in 0..1.

    A box holds background too, so it is segmented by colour: a pixel counts if its colour is more
    common at the centres of boxes than outside them.
    """
    xp, task, white = array_namespace(pixels), task_of(labels[0]), white_level(pixels)

    def region(scale: float) -> Any:
        masks = [task.region(each, pixels.shape[1:], [index], scale) for each in labels]
        return beside(pixels, np.stack(masks))

    def colours(values: Pixels, chosen: Any) -> tuple[Any, Any]:
        """The chosen pixels' indices, and their bins in a histogram for each frame."""
        indices, frames, values = _gathered(values, chosen)
        levels = display_levels(values, white[frames][:, None])
        return indices, frames * COLOUR_BINS + colour_bins(levels)

    def shares(bins: Any) -> Any:
        counts = xp.bincount(bins, minlength=len(labels) * COLOUR_BINS).reshape(len(labels), -1)
        return (counts / counts.sum(1)[:, None].clip(1)).reshape(-1)

    inside = region(1)
    if task.pixel_exact:
        return xp.astype(inside, xp.float32)
    indices, bins = colours(pixels, inside)
    core = shares(bins[region(CORE).reshape(-1)[indices]])
    outside = shares(colours(pixels[:, ::4, ::4], ~inside[:, ::4, ::4])[1])
    likelihood = xp.zeros_like(inside, dtype=xp.float32)
    likelihood.reshape(-1)[indices] = xp.astype(core / (core + outside + 1e-5), xp.float32)[bins]
    return (softened(likelihood, 5, 0.8) * 2.5 - 0.9).clip(0, 1)


def recolour(
    pixels: Pixels, labels: Sequence[Labels], index: int, values: Sequence[Values]
) -> Pixels:
    """Shift a class's display levels, and stretch them about their mean in each frame."""
    xp, weights = array_namespace(pixels), coverage(pixels, labels, index)
    indices, frames, stored = _gathered(pixels, weights > 0)
    white, weights = white_level(pixels)[frames][:, None], weights.reshape(-1)[indices]
    levels = display_levels(stored, white)
    by_frame = weights * (frames == xp.arange(len(labels), device=pixels.device)[:, None])
    means = by_frame @ levels / by_frame.sum(1)[:, None].clip(1e-12)
    shifts = [[each["strength"] * each[name] for name in CHANNELS] for each in values]
    gains = [[each["contrast"] ** each["strength"] - 1] for each in values]
    shift, gain = (beside(pixels, np.array(rows, np.float32)) for rows in (shifts, gains))
    change = levels * xp.take(gain, frames, axis=0) + xp.take(shift - gain * means, frames, axis=0)
    painted = xp.asarray(pixels.reshape(-1, 3), copy=True)
    painted[indices] = stored_values(levels + weights[:, None] * change, white, pixels)
    return painted.reshape(pixels.shape)


STAGE = SceneStage(OBJECTS, paint=recolour, per_class=True)
