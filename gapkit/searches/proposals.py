"""Turning an Optuna trial into a camera."""

from optuna import Trial

from gapkit.augment.camera.camera import Camera
from gapkit.augment.stages import Range, Stage
from gapkit.searches.space import Limits, rounded

MAX_SHIFT = 0.03  # in shares of a parameter's limits


def _anywhere(trial: Trial, name: str, limits: Range) -> Range:
    low, high = sorted(trial.suggest_float(f"{name}.{end}", *limits) for end in "ab")
    return low, high


def _near(trial: Trial, name: str, limits: Range, current: Range) -> Range:
    shift = trial.suggest_float(f"{name}.shift", -MAX_SHIFT, MAX_SHIFT)
    centre = sum(current) / 2 + shift * (limits[1] - limits[0])
    reach = (current[1] - current[0]) / 2 * trial.suggest_float(f"{name}.widen", 0.7, 1.4, log=True)
    low, high = (min(max(end, limits[0]), limits[1]) for end in (centre - reach, centre + reach))
    return low, high


def propose(trial: Trial, family: Limits, best: Camera, refining: bool) -> Camera:
    """Redraw one family of `best`'s stages. When refining, existing ranges move only a little."""
    stages = {}
    for stage, parameters in family.items():
        current, ranges = best.stages.get(stage, Stage()).ranges, {}
        for name, limits in parameters.items():
            if name == "probability":
                continue
            if refining and name in current:
                ranges[name] = _near(trial, f"{stage}.{name}", limits, current[name])
            else:
                ranges[name] = _anywhere(trial, f"{stage}.{name}", limits)
        low, high = parameters.get("probability", (1, 1))
        # The published search runs every stage that it picks on every image.
        probability = trial.suggest_float(f"{stage}.probability", low, high) if refining else high
        stages[stage] = Stage(ranges, probability)
    return rounded(best.with_stages(stages))
