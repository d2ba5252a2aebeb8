"""Whether a label was drawn on the frame that it is paired with."""

from pathlib import Path

from gapkit.data.images import Size
from gapkit.errors import BadFile


def scale_to(target: Size, drawn_on: Size, label: Path) -> tuple[float, float]:
    """The factors in x and y from a label's frame to `target`, which must have its shape."""
    (width, height), (old_width, old_height) = target, drawn_on
    rounding = 2 * max(width + height, old_width + old_height)
    if min(drawn_on) <= 0 or abs(width * old_height - height * old_width) > rounding:
        shapes = f"{old_width}x{old_height}, another shape than its upright image"
        raise BadFile(label, f"drawn on a frame of {shapes}")
    return width / old_width, height / old_height
