"""The gaps that a search reports: each candidate's, and before and after it on held-out images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from gapkit.augment.camera.camera import TONE_MAPPING, Camera
from gapkit.augment.fitting import render_frame
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import Example
from gapkit.datasets.holdout import SearchSplit
from gapkit.datasets.sampling import shuffled
from gapkit.features.extractor import FeatureExtractor, ImageView
from gapkit.features.feature_set import STATISTICS, Features
from gapkit.formats.images.discovery import Sample
from gapkit.gap.distances import raw_terms
from gapkit.gap.results import Measurement
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.searches.target import Target

MAX_REPORTED, RENDERS_PER_CANDIDATE = 64, 24


def candidate_gap(
    camera: Camera, compositor: SceneCompositor, target: Target, extractor: FeatureExtractor
) -> float:
    """The gap between a few searched renders, through the camera, and the searched photographs."""

    def rows(renders: Sequence[Example]) -> np.ndarray:
        keyed = ((render, render.sample.title) for render in renders)
        frames = (render_frame(compositor, r, camera.drawn(key), key) for r, key in keyed)
        return extractor.rows([frame.pixels for frame in frames])

    batches = batched(compositor.renders[:RENDERS_PER_CANDIDATE], extractor.batch_size)
    statistics, embeddings = np.hsplit(
        np.vstack(list(parallel_map(rows, batches))), [len(STATISTICS)]
    )
    rendered = Features(statistics, embeddings, len(statistics))
    return float((raw_terms(rendered, target.features) / target.units).mean())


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
