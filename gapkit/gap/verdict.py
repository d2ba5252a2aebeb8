"""A comparison in plain words."""

import numpy as np

from gapkit.features.feature_set import MIN_FOR_VERDICT, STATISTICS, Features
from gapkit.gap.distances import Comparison

# Each statistic's adjective, and the words for more and for less of it.
WORDS = {
    "brightness": ("bright", "brighter", "darker"),
    "contrast": ("high in contrast", "higher in contrast", "lower in contrast"),
    "saturation": ("saturated", "more saturated", "less saturated"),
    "sharpness": ("sharp", "sharper", "softer"),
    "noise": ("noisy", "noisier", "less noisy"),
}
# A term matters if chance gives as much less than once in 20 over all seven, and it is not tiny.
CHANCE_QUANTILE, LEAST_THAT_MATTERS = 0.993, 0.2


def _how(name: str, renders: np.ndarray, real: np.ndarray, raw: float) -> str:
    ours, theirs = float(renders.mean()), float(real.mean())
    if abs(ours - theirs) < raw / 2:
        return f"renders vary {'more' if renders.std() > real.std() else 'less'} in {name}"
    adjective, more, less = WORDS[name]
    side = more if ours > theirs else less
    if min(ours, theirs) < 0.01 * max(ours, theirs):
        how = f"far {side}"
    elif ours >= 1.5 * theirs:
        how = f"{ours / theirs:.1f} times as {adjective}"
    else:
        how = f"{abs(ours / theirs - 1):.0%} {side}"
    return f"renders are {how} ({ours:.3g} against {theirs:.3g})"


def findings(synthetic: Features, real: Features, comparison: Comparison) -> list[str]:
    """The terms that stand above the floor, largest first."""
    chance = np.quantile(comparison.floor, CHANCE_QUANTILE, axis=0)
    matters = comparison.terms > np.maximum(chance, LEAST_THAT_MATTERS)
    found = [
        (comparison.terms[i], _how(name, synthetic.statistics[:, i], real.statistics[:, i], raw))
        for i, (name, raw) in enumerate(zip(STATISTICS, comparison.raw, strict=False))
        if matters[i]
    ]
    if matters[len(STATISTICS) :].any():
        content = "the backbone tells the sets apart; what a camera leaves of that is content"
        found.append((comparison.terms[len(STATISTICS) :].mean(), content))
    return [sentence for _, sentence in sorted(found, reverse=True)]


def verdict(synthetic: Features, real: Features, comparison: Comparison, found: list[str]) -> str:
    for features, kind in ((real, "different real images"), (synthetic, "different renders")):
        if features.images < MIN_FOR_VERDICT:
            return f"No verdict: that takes {MIN_FOR_VERDICT} {kind}, not {features.images}."
    if not found:
        return "No detectable gap: the renders are as close as two samples of the real images."
    ratio = comparison.terms.mean() / max(comparison.floor.mean(), 1e-3)
    return f"The gap is {ratio:.1f} times that between two samples of the real images."
