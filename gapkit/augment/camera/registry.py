"""Every stage and its parameters, in the order in which light meets them."""

from gapkit.augment.stages import CHANNELS, Parameter, Range, read_parameters
from gapkit.formats.text import fields, within

_STRENGTH, _AUTO = Parameter(1, 0, 1), Parameter(0, 0, 1)
_STOPS, _GAIN = Parameter(0, -24, 24), Parameter(1, 0, 16)

LINEAR_STAGES = {
    "auto_exposure": {"strength": _STRENGTH, "highlight_weight": Parameter(0.5, 0, 1)},
    "auto_white_balance": {"strength": _STRENGTH},
    "exposure": {"stops": _STOPS},
    "channel_gains": dict.fromkeys(CHANNELS, _GAIN),
    "colour_matrix": {
        f"{to}_from_{source}": Parameter(0, -2, 2)
        for to in CHANNELS
        for source in CHANNELS
        if to != source
    },
    "vignette": {"corner_stops": _STOPS},
    "uneven_lighting": dict.fromkeys(["right_stops", "down_stops", "patch_stops"], _STOPS),
    "blur": {"sigma_px": Parameter(0, 0, 16)},
    "noise": {"shot": Parameter(0, 0, 1), "read": Parameter(0, 0, 1)},
    "tone_curve": {"shoulder": Parameter(0, 0, 16)},
}
DISPLAY_STAGES = {
    "brightness": {"offset": Parameter(0, -1, 1), "auto": _AUTO},
    "contrast": {"gain": _GAIN, "auto": _AUTO},
    "gamma": {"exponent": Parameter(1, 0.1, 10)},
    "saturation": {"gain": _GAIN, "auto": _AUTO},
    "unsharp_mask": {
        "amount": Parameter(0, 0, 16),
        "sigma_px": Parameter(1, 0, 16),
        "auto": _AUTO,
    },
}
# The codec is apart: it works on rounded pixels, and `apply` may write its bytes as they are.
CODEC_STAGE = {"jpeg": {"quality": Parameter(90, 1, 100, differentiable=False)}}
STAGES = LINEAR_STAGES | DISPLAY_STAGES | CODEC_STAGE


def read_ranges(written: object) -> dict[str, dict[str, Range]]:
    """Parse `stage: {parameter: [low, high]}`, as search spaces write it."""
    stages = {}
    for stage, settings in fields(written, STAGES, "stage").items():
        with within(stage):
            stages[stage] = read_parameters(settings, STAGES[stage])
    return stages
