"""What a scene stage provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement
from gapkit.augment.stages import Parameter

Values = Mapping[str, float]  # one draw of a stage's parameters


@dataclass(frozen=True)
class SceneStage:
    """A stage either lays renders out in the frame, which moves their labels, or paints on it."""

    parameters: Mapping[str, Parameter]
    # From the frame's size and the image's random key. The first placement is the render's own.
    layout: Callable[[Size, Values, str], list[Placement]] | None = None
    # With the index of the class that it is set for, where it is `per_class`.
    paint: Callable[[Frame, int, Values], Frame] | None = None
    per_class: bool = False
