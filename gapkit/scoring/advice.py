"""From a model's errors to what its user should render or label next."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from gapkit.scoring.results import METRIC_TITLES, Row, Scored
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD, ratio

MIN_CONFUSED, MIN_MISSED = 0.1, 0.2  # as shares of a class
MIN_ERRORS = 3  # fewer may be chance
MIN_DEFICIT = 0.1  # of a size or a group, in its metric
MIN_F1_GAIN = 0.03
MAX_LINES, MAX_NAMES = 3, 5  # of one kind of advice, and in one line


def _names(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" * (len(names) > MAX_NAMES)
    return ", ".join(names[:MAX_NAMES]) + more


def _confusions(names: list[str], counts: np.ndarray, unit: str) -> Iterator[str]:
    shares = ratio(counts, counts.sum(1, keepdims=True)) * (counts >= MIN_ERRORS)
    pairs = [(a, b) for a, b in np.argwhere(shares >= MIN_CONFUSED) if a and b and a != b]
    for true, predicted in sorted(pairs, key=lambda pair: -counts[pair])[:MAX_LINES]:
        first, second = names[true], names[predicted]
        yield (
            f"{shares[true, predicted]:.0%} of {first} {unit} are called {second}. Label images "
            f"that show both, and check that the rendered {first} looks like the real one."
        )


def _against_background(names: list[str], counts: np.ndarray) -> tuple[str, float]:
    """The classes of which a large share lies in the first column, worst first, and that share."""
    shares = ratio(counts[:, 0], counts.sum(1)) * (counts[:, 0] >= MIN_ERRORS)
    worst = [n for n in np.argsort(-shares) if n and shares[n] >= MIN_MISSED]
    share = counts[worst, 0].sum() / max(counts[worst].sum(), 1)
    return _names([names[n] for n in worst]), share


def _classes(confusion: Row) -> Iterator[str]:
    names, counts, unit = confusion["classes"], np.array(confusion["counts"]), confusion["unit"]
    yield from _confusions(names, counts, unit)
    missed, share = _against_background(names, counts)
    if missed:
        yield f"{share:.0%} of the {unit} of {missed} are missed. Render or label more of them."
    false, share = _against_background(names, counts.T)
    if false:
        yield (
            f"{share:.0%} of the {unit} called {false} match no label. If they are background, "
            "label images of it, or add it to the renders."
        )


def _sizes(scored: Scored) -> Iterator[str]:
    metric = scored.metric if scored.sizes and scored.metric in scored.sizes[0] else "recall"
    rows = [row for row in scored.sizes if row["objects"] >= MIN_ERRORS]
    if not rows:
        return
    worst, best = (end(rows, key=lambda row: row[metric]) for end in (min, max))
    if best[metric] - worst[metric] >= MIN_DEFICIT:
        (low, high), title = worst["side_px"], METRIC_TITLES.get(metric, "Recall")
        yield (
            f"{title} is {100 * worst[metric]:.0f} on {worst['size']} "
            f"objects ({low:.0f} to {high:.0f} pixels), against {100 * best[metric]:.0f} on "
            f"{best['size']} ones. Render or label more of that size"
            f"{', or train with a larger --size or --tile' * (worst['size'] == 'small')}."
        )


def _groups(scored: Scored) -> Iterator[str]:
    metric, overall = scored.metric, scored.scores[scored.metric] or 0
    for column, rows in groupby(scored.groups, lambda row: row["column"]):
        weak = [r for r in rows if r[metric] is not None and r[metric] <= overall - MIN_DEFICIT]
        weak = [row for row in weak if row["images"] > 1]
        if weak := sorted(weak, key=lambda row: row[metric]):
            listed = _names([f"{row['value']} ({100 * row[metric]:.0f})" for row in weak])
            yield (
                f"{METRIC_TITLES[metric]} is low where {column} is {listed}, against "
                f"{100 * overall:.0f} on all images. Render or label those conditions next."
            )


def _threshold(threshold: Row | None, counts: np.ndarray) -> Iterator[str]:
    if threshold and threshold["f1"] - threshold["default_f1"] >= MIN_F1_GAIN:
        yield (
            f"For counts, try --confidence {threshold['confidence']:g}: F1 is "
            f"{100 * threshold['f1']:.0f} there, against {100 * threshold['default_f1']:.0f} at "
            f"{CONFIDENCE_THRESHOLD}, which counts {counts[:, 1:].sum():,} objects for "
            f"{counts[1:].sum():,}. These images chose it, so confirm it on others."
        )


def advice(scored: Scored) -> list[str]:
    lines = [*_classes(scored.confusion), *_sizes(scored), *_groups(scored)]
    return [*lines, *_threshold(scored.threshold, np.array(scored.confusion["counts"]))]
