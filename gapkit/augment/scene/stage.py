"""The interface of a scene stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement
from gapkit.augment.stages import Parameter

Values = Mapping[str, float]  # one draw of a stage's parameters


@dataclass(frozen=True)
class SceneStage:
    """A stage either lays out renders in the frame, which moves their labels, or repaints it."""

    parameters: Mapping[str, Parameter]
    # Takes the frame's size, the values and the random key. The main render's placement is first.
    layout: Callable[[Size, Values, str], list[Placement]] | None = None
    # Takes the frame, the class index (for a `per_class` stage) and the values.
    paint: Callable[[Frame, int, Values], Frame] | None = None
    per_class: bool = False
