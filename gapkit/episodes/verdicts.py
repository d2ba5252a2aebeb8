"""What the episodes show, in plain words."""

from collections.abc import Mapping, Sequence

import numpy as np

from gapkit.episodes.resampling import Difference


def labels(count: int) -> str:
    return "1 label" if count == 1 else f"{count} labels"


def equivalent_labels(score: float, real_only: Mapping[int, float]) -> str:
    """Say how many real labels alone reach `score`, interpolating linearly in log(labels)."""
    counts = sorted(real_only)
    curve = np.maximum.accumulate([real_only[count] for count in counts])
    if score > curve[-1]:
        return f"more than {counts[-1]}"
    if score < curve[0]:
        return f"fewer than {counts[0]}"
    above = int(curve.searchsorted(score))
    span = slice(max(above - 1, 0), above + 1)
    matched = float(np.exp(np.interp(score, curve[span], np.log(counts)[span])))
    return f"about {round(matched) if matched < 15 else int(float(f'{matched:.2g}'))}"


def _effect_text(difference: Difference) -> str:
    mean, low, high = (100 * value for value in (difference.mean, difference.low, difference.high))
    return f"{mean:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}"


def against(difference: Difference, other: str) -> str:
    if difference.episodes < 2:
        return f"too few episodes to compare with {other}"
    if not difference.detectable:
        return f"no detectable difference from {other} ({_effect_text(difference)})"
    return (
        f"{'better' if difference.mean > 0 else 'worse'} than {other} ({_effect_text(difference)})"
    )


def sentence(
    count: int, treatment: str, matches: str | None, comparisons: Sequence[tuple[Difference, str]]
) -> str:
    """Compose a verdict. `matches` is the equivalent number of real labels, if it is known."""
    verb = "matches" if count == 1 else "match"
    start = f"{labels(count)} with {treatment}" + (f" {verb} {matches} without" if matches else "")
    rest = "; ".join(against(*comparison) for comparison in comparisons)
    return f"{start}: {rest}." if rest else f"{start}."
