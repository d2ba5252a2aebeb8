"""The `background` stage: recolouring and flattening all but the objects."""

from collections.abc import Sequence

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.augment.scene.arrays import beside, display_levels, stored_values, white_level
from gapkit.augment.scene.objects import coverage
from gapkit.augment.scene.stage import Pixels, SceneStage, Values
from gapkit.augment.stages import CHANNELS, Parameter

BACKGROUND = dict.fromkeys([*CHANNELS, "brightness"], Parameter(0, -1, 1))
BACKGROUND["contrast"] = Parameter(1, 0, 10)


def repaint(
    pixels: Pixels, labels: Sequence[Labels], index: int, values: Sequence[Values]
) -> Pixels:
    """Shift the background's display levels, and stretch them about the frame's mean."""
    white = white_level(pixels)[:, None, None, None]
    levels = display_levels(pixels, white)
    shifts = [[each[name] + each["brightness"] for name in CHANNELS] for each in values]
    gains = [[each["contrast"] - 1] for each in values]
    shift, gain = (beside(pixels, np.array(rows, np.float32)) for rows in (shifts, gains))
    shift = shift - gain * levels[:, ::7, ::7].mean((1, 2))
    change = levels * gain[:, None, None] + shift[:, None, None]
    change *= 1 - coverage(pixels, labels, index)[..., None]
    return stored_values(levels + change, white, pixels)


STAGE = SceneStage(BACKGROUND, paint=repaint)
