"""For each number of shots, how an arm compares with the others, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from gapkit.episodes.resampling import Difference, Series, paired_difference, weighted_mean

MAX_COUNTS_BETWEEN = 12  # that are tested between two numbers of shots


def labels(count: int) -> str:
    return "1 label" if count == 1 else f"{count} labels"


def _interpolated(real_only: Mapping[int, Series]) -> Iterator[tuple[int, Series]]:
    """The scores of real labels alone at further counts, linear in log(labels)."""
    counts = sorted(real_only)
    yield counts[0], real_only[counts[0]]
    for fewer, more in pairwise(counts):
        between = np.unique(np.geomspace(fewer, more, MAX_COUNTS_BETWEEN).round().astype(int))
        for count in between[1:].tolist():
            weight = np.log(count / fewer) / np.log(more / fewer)
            yield count, weighted_mean([real_only[fewer], real_only[more]], [1 - weight, weight])


def equivalent_labels(scores: Series, real_only: Mapping[int, Series], column: int) -> str | None:
    """Give the 95% interval of the number of real labels that alone would reach `scores`.

    It spans the counts whose paired difference from `scores` is not detectable. Return None if
    that is all of them.
    """
    differences = {
        count: paired_difference(scores, series, column)
        for count, series in _interpolated(real_only)
    }
    counts = list(differences)
    too_few = {count for count in counts if differences[count].low > 0}
    too_many = {count for count in counts if differences[count].high < 0}
    low = next((count for count in counts if count not in too_few), None)
    high = next((count for count in reversed(counts) if count not in too_many), None)
    if low is None or high is None:
        return f"more than {counts[-1]}" if low is None else f"fewer than {counts[0]}"
    bounded_below, bounded_above = counts[0] in too_few, counts[-1] in too_many
    if bounded_below and bounded_above:
        return " to ".join(map(str, sorted({low, high})))
    return f"at least {low}" if bounded_below else f"at most {high}" if bounded_above else None


def effect_text(difference: Difference) -> str:
    mean, low, high = (100 * value for value in (difference.mean, difference.low, difference.high))
    return f"{mean:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}"


def against(difference: Difference, other: str) -> str:
    if difference.episodes < 2:
        return f"too few episodes to compare with {other}"
    if not difference.detectable:
        return f"no detectable difference from {other} ({effect_text(difference)})"
    return (
        f"{'better' if difference.mean > 0 else 'worse'} than {other} ({effect_text(difference)})"
    )


def sentence(
    count: int, treatment: str, matches: str | None, comparisons: Sequence[tuple[Difference, str]]
) -> str:
    """Compose a verdict. `matches` is the equivalent number of real labels, if it is known."""
    start = f"{labels(count)} with {treatment}"
    if matches:
        start += f" {'matches' if count == 1 else 'match'} {matches} without (95% interval)"
    rest = "; ".join(against(*comparison) for comparison in comparisons)
    return f"{start}: {rest}." if rest else f"{start}."
