"""The interface of a scene stage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement
from gapkit.augment.stages import Parameter

Values = Mapping[str, float]  # one draw of a stage's parameters
Pixels = Any  # a NumPy array, or a tensor on any device, whose last axis is RGB


@dataclass(frozen=True)
class SceneStage:
    """A stage either lays out renders in the frame, which moves their labels, or repaints it."""

    parameters: Mapping[str, Parameter]
    # Takes the frame's size, the values and the random key. The main render's placement is first.
    layout: Callable[[Size, Values, str], list[Placement]] | None = None
    # Takes (B, H, W, 3) pixels, their labels, the objects' class index, and each frame's values.
    paint: Callable[[Pixels, Sequence[Labels], int, Sequence[Values]], Pixels] | None = None
    per_class: bool = False
