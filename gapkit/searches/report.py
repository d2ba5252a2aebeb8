"""Measuring the gap before and after a search, on held-out images."""

from dataclasses import replace
from pathlib import Path

from gapkit.augment.camera.camera import TONE_MAPPING
from gapkit.augment.recipe import Recipe
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.holdout import SearchSplit
from gapkit.datasets.sampling import shuffled
from gapkit.features.extractor import FeatureExtractor, ImageView
from gapkit.features.feature_set import Features
from gapkit.formats.images.discovery import Sample
from gapkit.gap.results import Measurement
from gapkit.runs.progress import Progress

MAX_REPORTED = 64


def _reported(split: SearchSplit) -> list[Sample]:
    samples = split.held_out or [picture.sample for picture in split.searched]
    return shuffled(samples, 0)[:MAX_REPORTED]


def before_and_after(
    recipe: Recipe,
    dataset: Dataset,
    renders: SearchSplit,
    domains: dict[str, tuple[str, SearchSplit]],
    searched: dict[str, Features],
    extractor: FeatureExtractor,
    seed: int,
    progress: Progress,
) -> tuple[Measurement, Measurement]:
    """Measure the renders without and with the recipe.

    `domains` maps each folder, as it was given, to its camera's name and its split.
    `searched` holds the photographs that the report may show, which are never held-out ones.
    """
    samples = _reported(renders)
    plain = extractor.features([ImageView.plain(sample) for sample in samples], progress)
    before, after = {}, {}
    for folder, (name, split) in domains.items():
        real = extractor.features(list(map(ImageView.plain, _reported(split))), progress, real=True)
        domain_recipe = recipe.for_domain(name, Path(folder))
        views = ImageView.through(domain_recipe, dataset, samples, seed, isolated=True)
        before[folder], after[folder] = (plain, real), (extractor.features(views, progress), real)
    tone_mapping = TONE_MAPPING if recipe.linear else None
    first = replace(Measurement.of(before, recipe.size, searched), tone_mapping=tone_mapping)
    return first, Measurement.of(after, recipe.size, searched)
