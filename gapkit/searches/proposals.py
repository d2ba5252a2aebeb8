"""How a trial becomes a camera."""

from optuna import Trial

from gapkit.augment.camera.camera import Camera
from gapkit.augment.stages import Range, Stage
from gapkit.searches.space import Limits, rounded

NUDGE = 0.03  # in shares of a parameter's limits


def _anywhere(trial: Trial, name: str, limits: Range) -> Range:
    low, high = sorted(trial.suggest_float(f"{name}.{end}", *limits) for end in "ab")
    return low, high


def _near(trial: Trial, name: str, limits: Range, current: Range) -> Range:
    centre = sum(current) / 2 + trial.suggest_float(f"{name}.shift", -NUDGE, NUDGE) * (
        limits[1] - limits[0]
    )
    reach = (current[1] - current[0]) / 2 * trial.suggest_float(f"{name}.widen", 0.7, 1.4, log=True)
    low, high = (min(max(end, limits[0]), limits[1]) for end in (centre - reach, centre + reach))
    return low, high


def propose(trial: Trial, family: Limits, best: Camera, refining: bool) -> Camera:
    """`best` with one family drawn anew. When refining, the ranges it has move only a little."""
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
        least, most = parameters.get("probability", (1, 1))
        # The published search runs every stage that it picks on every image.
        chance = trial.suggest_float(f"{stage}.probability", least, most) if refining else most
        stages[stage] = Stage(ranges, chance)
    return rounded(best.with_stages(stages))
