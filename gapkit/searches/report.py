"""A search's headline: the gap on images that it never scored."""

from dataclasses import replace
from pathlib import Path

from gapkit.augment.camera.camera import TONE_MAPPING
from gapkit.augment.recipe import Recipe
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.holdout import Split
from gapkit.datasets.sampling import shuffled
from gapkit.features.extractor import FeatureExtractor, ImageView
from gapkit.features.feature_set import Features
from gapkit.formats.images.discovery import Sample
from gapkit.gap.results import Measurement
from gapkit.runs.progress import Progress

MOST_REPORTED = 64


def _reported(split: Split) -> list[Sample]:
    samples = split.held_out or [picture.sample for picture in split.searched]
    return shuffled(samples, 0)[:MOST_REPORTED]


def before_and_after(
    recipe: Recipe,
    folder: Dataset,
    renders: Split,
    domains: dict[str, tuple[str, Split]],
    searched: dict[str, Features],
    extractor: FeatureExtractor,
    seed: int,
    progress: Progress,
) -> tuple[Measurement, Measurement]:
    """`domains` holds each folder's camera name and split, under the folder as it was typed.

    `searched` holds the photographs that the report may show, which are never held-out ones.
    """
    samples = _reported(renders)
    plain = extractor.features([ImageView.plain(sample) for sample in samples], progress)
    before, after = {}, {}
    for typed, (name, split) in domains.items():
        real = extractor.features(list(map(ImageView.plain, _reported(split))), progress, real=True)
        shots = ImageView.through(
            recipe.for_domain(name, Path(typed)), folder, samples, seed, apart=True
        )
        before[typed], after[typed] = (plain, real), (extractor.features(shots, progress), real)
    tone_mapping = TONE_MAPPING if recipe.linear else None
    first = replace(Measurement.of(before, recipe.size, searched), tone_mapping=tone_mapping)
    return first, Measurement.of(after, recipe.size, searched)
