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
# A term is reported if it is significant at 5%, corrected for seven tests, and is not tiny.
SIGNIFICANCE_QUANTILE, MIN_REPORTED_TERM = 0.993, 0.2


def _describe(name: str, renders: np.ndarray, real: np.ndarray, raw: float) -> str:
    render_mean, real_mean = float(renders.mean()), float(real.mean())
    if abs(render_mean - real_mean) < raw / 2:
        return f"renders vary {'more' if renders.std() > real.std() else 'less'} in {name}"
    adjective, more, less = WORDS[name]
    comparative = more if render_mean > real_mean else less
    if min(render_mean, real_mean) < 0.01 * max(render_mean, real_mean):
        how = f"far {comparative}"
    elif render_mean >= 1.5 * real_mean:
        how = f"{render_mean / real_mean:.1f} times as {adjective}"
    else:
        how = f"{abs(render_mean / real_mean - 1):.0%} {comparative}"
    return f"renders are {how} ({render_mean:.3g} against {real_mean:.3g})"


def over_floors(comparison: Comparison) -> dict[str, float]:
    """The median statistic and the median embedding term, each as a multiple of its floor."""
    ratios = comparison.terms / np.maximum(comparison.floor.mean(0), 1e-3)
    camera, content = (float(np.median(part)) for part in np.split(ratios, [len(STATISTICS)]))
    return {"camera_over_floor": camera, "content_over_floor": content}


def findings(synthetic: Features, real: Features, comparison: Comparison) -> list[str]:
    """A sentence for each term that is significantly above its floor, largest first."""
    threshold = np.quantile(comparison.floor, SIGNIFICANCE_QUANTILE, axis=0)
    significant = comparison.terms > np.maximum(threshold, MIN_REPORTED_TERM)
    found = []
    for i, name in enumerate(STATISTICS):
        if significant[i]:
            columns = synthetic.statistics[:, i], real.statistics[:, i]
            found.append((comparison.terms[i], _describe(name, *columns, comparison.raw[i])))
    if significant[len(STATISTICS) :].any():
        content = (
            f"the scenes differ in content, {over_floors(comparison)['content_over_floor']:.1f} "
            "times as much as two real samples; no camera setting can fix another species, "
            "growth stage or background"
        )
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
