"""What lies behind the scores: how much was labelled, and how far each regime is from training."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from gapkit.datasets.examples import Example
from gapkit.datasets.sampling import spaced
from gapkit.episodes.folds import Fold
from gapkit.episodes.results import Row
from gapkit.episodes.summary import Episode
from gapkit.features.extractor import FeatureExtractor, ImageView
from gapkit.features.feature_set import DEFAULT_LIMIT, Features
from gapkit.gap.distances import compare
from gapkit.runs.progress import Progress


def labelled_amounts(episodes: Sequence[Episode], classes: list[str]) -> Iterator[Row]:
    """For each k, each class's labelled pixels and boxes, as means over the episodes."""

    @cache
    def amounts(example: Example) -> dict[str, np.ndarray]:
        return example.task.amounts(example.task.at_size(example.truth, example.size), len(classes))

    draws: dict[tuple, dict[int, list[Example]]] = {}
    for one in (episode for episode in episodes if episode.drawn):
        draws.setdefault((one.condition.domain, one.condition.shots), {})[one.number] = one.drawn
    for (domain, shots), drawn in draws.items():
        counted = [amounts(example) for examples in drawn.values() for example in examples]
        means = {unit: np.sum([c[unit] for c in counted], 0) / len(drawn) for unit in counted[0]}
        named = {
            u: dict(zip(classes, mean.round(1).tolist(), strict=True)) for u, mean in means.items()
        }
        yield {"domain": domain, "shots": shots} | named


def regime_gaps(
    folds: Sequence[Fold], extractor: FeatureExtractor, progress: Progress
) -> dict[str, Row]:
    """From the training images to each regime's test images, in units of the former's spread."""

    def features(examples: list[Example]) -> Features:
        shots = [ImageView.plain(example.sample) for example in spaced(examples, DEFAULT_LIMIT)]
        return extractor.features(shots, progress, real=True)

    gaps = {}
    for name in folds[0].tests:
        compared = [compare(features(fold.tests[name]), features(fold.pool)) for fold in folds]
        gap, floor = np.mean([(one.terms.mean(), one.floor.mean()) for one in compared], 0).tolist()
        images = len({example for fold in folds for example in fold.tests[name]})
        gaps[name] = {"gap": gap, "gap_floor": floor, "test_images": images}
    return gaps
