"""The `scale` stage: zoom a render, and fill the rest of the frame with other renders."""

from itertools import product

import numpy as np

from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement
from gapkit.augment.scene.stage import SceneStage, Values
from gapkit.augment.stages import KeyedRandom, Parameter

SCALE = {"zoom": Parameter(1, 0.1, 8, ratio=True), "stretch": Parameter(1, 0.25, 4, ratio=True)}


def grid(frame: Size, values: Values, key: str) -> list[Placement]:
    """Tile the frame with zoomed renders, from a random offset."""
    factors = values["zoom"] * values["stretch"] ** np.array([-0.5, 0.5])
    width, height = (max(round(side), 1) for side in factors * frame)
    starts = []
    for axis, (side, frame_side) in enumerate(zip((width, height), frame, strict=True)):
        first = round(KeyedRandom([key]).uniform(f"tile.{axis}")[0] * (frame_side - side))
        others = range(first % side - side, frame_side, side)
        starts.append([first, *(start for start in others if start != first and start > -side)])
    return [Placement((x, y), (width, height), frame) for x, y in product(*starts)]


STAGE = SceneStage(SCALE, layout=grid)
