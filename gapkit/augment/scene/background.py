"""The `background` stage: recolouring and flattening all but the objects."""

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment.scene.objects import coverage, display_levels, stored_values, white_level
from gapkit.augment.scene.stage import SceneStage, Values
from gapkit.augment.stages import CHANNELS, Parameter

BACKGROUND = dict.fromkeys([*CHANNELS, "brightness"], Parameter(0, -1, 1))
BACKGROUND["contrast"] = Parameter(1, 0, 10)


def repaint(frame: Frame, index: int, values: Values) -> Frame:
    """Shift the background's display levels, and stretch them about the frame's mean."""
    white = white_level(frame.pixels)
    levels, gain = display_levels(frame.pixels, white), np.float32(values["contrast"] - 1)
    shift = np.array([values[name] for name in CHANNELS]) + values["brightness"]
    change = levels * gain + (shift - gain * levels[::7, ::7].mean((0, 1))).astype(np.float32)
    change *= 1 - coverage(frame, index)[..., None]
    return Frame(stored_values(levels + change, white, frame.pixels.dtype), frame.labels)


STAGE = SceneStage(BACKGROUND, paint=repaint)
