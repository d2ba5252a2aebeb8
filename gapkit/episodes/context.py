"""Context for the scores: how much was labelled, and each regime's gap from the training images."""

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
    """Yield, for each k, each class's labelled pixels and boxes, averaged over the episodes."""

    @cache
    def amounts(example: Example) -> dict[str, np.ndarray]:
        return example.task.amounts(example.task.at_size(example.truth, example.size), len(classes))

    draws: dict[tuple, dict[int, list[Example]]] = {}
    for episode in episodes:
        if episode.drawn:
            key = episode.condition.domain, episode.condition.shots
            draws.setdefault(key, {})[episode.number] = episode.drawn
    for (domain, shots), drawn in draws.items():
        counted = [amounts(example) for examples in drawn.values() for example in examples]
        means = {unit: np.sum([c[unit] for c in counted], 0) / len(drawn) for unit in counted[0]}
        by_class = {
            unit: dict(zip(classes, mean.round(1).tolist(), strict=True))
            for unit, mean in means.items()
        }
        yield {"domain": domain, "shots": shots} | by_class


def regime_gaps(
    folds: Sequence[Fold], extractor: FeatureExtractor, progress: Progress
) -> dict[str, Row]:
    """Measure each regime's gap from the training images, normalised by their spread."""

    def features(examples: list[Example]) -> Features:
        views = [ImageView.plain(example.sample) for example in spaced(examples, DEFAULT_LIMIT)]
        return extractor.features(views, progress, real=True)

    gaps = {}
    for name in folds[0].tests:
        comparisons = [compare(features(fold.tests[name]), features(fold.pool)) for fold in folds]
        by_fold = [(result.terms.mean(), result.floor.mean()) for result in comparisons]
        gap, floor = np.mean(by_fold, 0).tolist()
        images = len({example for fold in folds for example in fold.tests[name]})
        gaps[name] = {"gap": gap, "gap_floor": floor, "test_images": images}
    return gaps
