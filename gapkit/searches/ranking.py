"""Scoring the candidates' probes, against true labels or else against pseudo-labels."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gapkit.annotations.frame import Frame, Labels
from gapkit.searches.estimation import PseudoLabels
from gapkit.searches.probes import Predictions
from gapkit.tasks.registry import task_of

CONSENSUS_THRESHOLD = 0.6  # of a probe's usual top score in an image
# Of the search's own pseudo-labels, beside the other probes'. They favour large objects.
ESTIMATE_WEIGHT = 0.25
MIN_LEAD = 0.02  # over the preferred candidate, as one quick training is noisy
MIN_PSEUDO_LEAD = 0.25  # as a share of its score, since similar recipes make the same mistakes


def accuracy(truths: Sequence[Labels], predictions: Predictions, classes: int) -> float:
    """AP50 or mIoU, or 0 if nothing is labelled."""
    pairs = zip(truths, predictions, strict=True)
    return float(np.nan_to_num(task_of(truths[0]).headline(pairs, classes)))


def _as_labels(predictions: Predictions, frames: Sequence[Frame]) -> list[Labels]:
    task, sizes = task_of(predictions[0]), [frame.size for frame in frames]
    truths = task.pseudo_labels(zip(predictions, sizes, strict=True), CONSENSUS_THRESHOLD)
    return list(map(task.at_size, truths, sizes))


def pseudo_accuracies(
    predictions: Mapping[str, Predictions], estimate: PseudoLabels, classes: int
) -> dict[str, float]:
    """Score each probe against the estimate, and against the pseudo-labels of the other probes.

    Those count by the square of their own score against the estimate, so that probes which make
    the same mistakes do not outvote one that finds the objects.
    """
    task = task_of(estimate.frames[0].labels)

    def comparable(labels: Sequence[Labels]) -> list[Labels]:
        return list(labels if estimate.has_classes else map(task.as_one_class, labels))

    truths = comparable([frame.labels for frame in estimate.frames])
    found = {n: accuracy(truths, comparable(p), classes) for n, p in predictions.items()}
    labels = {name: _as_labels(own, estimate.frames) for name, own in predictions.items()}
    accuracies = {}
    for name, own in predictions.items():
        weights = {other: found[other] ** 2 for other in found if other != name and found[other]}
        scores = [accuracy(labels[other], own, classes) for other in weights]
        consensus = np.average(scores, weights=[*weights.values()]) if weights else found[name]
        accuracies[name] = float(consensus + ESTIMATE_WEIGHT * (found[name] - consensus))
    return accuracies


def chosen(
    accuracies: Mapping[str, float], eligible: Collection[str], preferred: str, true_share: float
) -> str:
    """The most accurate eligible candidate, if it clearly leads the preferred one.

    `true_share` is the part of the scores that comes from true labels.
    """
    lead = max(MIN_LEAD, (1 - true_share) * MIN_PSEUDO_LEAD * accuracies[preferred])
    return max(eligible, key=lambda name: accuracies[name] + lead * (name == preferred))
