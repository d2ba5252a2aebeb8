"""How far a folder of renders lies from one or more real domains."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

from gapkit.augment.camera.camera import TONE_MAPPING
from gapkit.augment.recipe import Recipe, working_size_of
from gapkit.datasets.dataset import Dataset, open_domains
from gapkit.datasets.frames import forget_frames
from gapkit.datasets.metadata import Metadata, read_metadata
from gapkit.datasets.sampling import shuffled
from gapkit.datasets.tiles import one_tile_each
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.features.extractor import FeatureExtractor, ImageView, distinct_views
from gapkit.features.feature_set import DEFAULT_BACKBONE, DEFAULT_LIMIT
from gapkit.formats.images.discovery import Sample
from gapkit.formats.names import domain_names, only_images, split_of
from gapkit.gap import diagnosis
from gapkit.gap.results import Measurement
from gapkit.runs.files import PathLike
from gapkit.runs.progress import SILENT, Progress


def _grouped(
    domains: dict[str, Dataset], table: Metadata, columns: Sequence[str]
) -> dict[str, Dataset]:
    """Split each domain into one for each combination of values in these metadata columns."""
    groups: dict[str, Dataset] = {}
    for name, dataset in domains.items():
        keys = table.keys(dataset.samples, columns)
        for sample in sorted(keys, key=keys.__getitem__):
            values = ", ".join(map("=".join, zip(columns, keys[sample], strict=True)))
            group = groups.setdefault(f"{name} [{values}]", replace(dataset, samples=[]))
            group.samples.append(sample)
    return groups


def _may_advise(view: ImageView, root: Path) -> bool:
    """A report must not suggest labelling or imitating a test image."""
    inner = root.parent if only_images(root.name) else root
    return not view.sample.is_test and split_of([inner.name]) not in ("val", "test")


def measure(
    synthetic: PathLike,
    *real: PathLike,
    recipe: PathLike | Recipe | None = None,
    metadata: PathLike | None = None,
    by: Sequence[str] = (),
    classes: Sequence[str] = (),
    size: int | None = None,
    tile: bool = False,
    limit: int = DEFAULT_LIMIT,
    seed: int = 0,
    backbone: str = DEFAULT_BACKBONE,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Measurement:
    """Measure the domain gap between renders and each folder of real images.

    The gap is the mean of seven distances, in units of the real images' spread: brightness,
    contrast, saturation, sharpness, noise, and two between backbone embeddings. No labels are
    needed. If both sets have them, the objects are also compared class by class.

    Args:
        synthetic: A folder of renders.
        *real: One or more folders of real images. Each is a domain.
        recipe: A recipe file, a search's run folder, or a `Recipe`. The renders are then measured
            as `apply` would write them with the same seed. By default they are not augmented.
        metadata: A CSV file with a row for each real image, for `by`.
        by: Columns of `metadata`. The real images that share their values form a domain.
        classes: The classes to compare. `NAME=OTHER,OTHER` renames or merges. By default all.
        size: The long side in pixels, or the side of a tile. By default the recipe's, or 416.
        tile: Measure one tile of each image at native resolution. A recipe for tiles implies it.
        limit: The most images to sample from each domain and from the renders. 0 takes all.
        seed: Fixes which images and tiles are sampled, and the recipe's random draws.
        backbone: The name of the timm model that embeds the images. By default DINOv2-S.
        weights: A local weights file for it. By default timm's are downloaded once.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. The default, `auto`, takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The combined gap, and each domain's gap with its terms, floor and diagnosis.

    Raises:
        GapkitError: If a folder has no readable image, the recipe is for another size or kind of
            render, or the backbone's weights cannot be loaded.

    Example:
        >>> measured = gapkit.measure("renders", "photographs", size=64, limit=8)
        >>> measured.gap > measured.floor
        True
    """
    recipe = None if recipe is None else Recipe.load(recipe, progress)
    size = working_size_of([recipe] if recipe else [], size)
    tile = tile or bool(recipe and recipe.tile)
    check_between("limit", limit, 0, 10**9)
    check_between("seed", seed, 0, 2**63)
    renders = recipe.renders(synthetic) if recipe else Dataset.open(synthetic, prefer_linear=True)
    domains = open_domains(real)
    for dataset in [renders, *domains.values()]:
        dataset.describe(progress)

    roots = [dataset.root for dataset in domains.values()]
    names = dict(zip(roots, domain_names(roots), strict=True))
    real_samples = [sample for dataset in domains.values() for sample in dataset.samples]
    if table := read_metadata(metadata, real_samples, by=by):
        domains = _grouped(domains, table, [by] if isinstance(by, str) else by)

    def sampled(dataset: Dataset) -> list[Sample]:
        drawn = shuffled(dataset.samples, seed)[: limit or None]
        return one_tile_each(drawn, size, seed) if tile else drawn

    # The renders come first: one list of views, or one for each domain's camera. Then each domain.
    if recipe:
        sets = []
        for root in (dataset.root for dataset in domains.values()):
            domain_recipe = recipe.for_domain(names[root], root)
            sets.append(ImageView.through(domain_recipe, renders, sampled(renders), seed))
            if len(recipe.cameras) > 1:
                progress.say(f"{root}: against the camera {' and '.join(domain_recipe.cameras)}")
    else:
        sets = [[ImageView.plain(sample) for sample in sampled(renders)]]
    folders = [os.fspath(synthetic)] * len(sets) + list(domains)
    for samples in map(sampled, domains.values()):
        sets.append([ImageView.plain(sample) for sample in samples])

    extractor = FeatureExtractor(size, backbone, weights, device)
    extracted = iter(extractor.extract([view for views in sets for view in views], progress))
    features, skipped = [], dict[str, None]()
    for number, (folder_name, views) in enumerate(zip(folders, sets, strict=True)):
        results = [next(extracted) for _ in views]
        if not (kept := distinct_views(views, results)):
            raise GapkitError(f"{folder_name}: no image could be read; {results[0]}")
        bad = [str(result) for result in results if isinstance(result, BadFile)]
        skipped |= dict.fromkeys(bad)
        if duplicates := len(views) - len(bad) - len(kept):
            progress.say(f"{folder_name}: {duplicates} images are duplicates, and are left out")
        is_real = number >= len(sets) - len(domains)
        features.append(extractor.pooled(kept, is_real, progress))
    for line in skipped:
        progress.say(f"skipped {line}")

    of_renders, of_real = features[: -len(domains)], features[-len(domains) :]
    of_renders *= 1 if recipe else len(domains)
    pairs = dict(zip(domains, zip(of_renders, of_real, strict=True), strict=True))
    without_recipe = [*domains.values()] if recipe else [renders, *domains.values()]
    mapped = any(sample.linear for dataset in without_recipe for sample in dataset.samples)
    tone_mapping = TONE_MAPPING if mapped else None
    examples = {
        name: real_side.only(partial(_may_advise, root=domains[name].root))
        for name, (_, real_side) in pairs.items()
    }
    result = Measurement.of(pairs, size, examples)
    for (name, dataset), views in zip(domains.items(), cycle(sets[: -len(domains)])):
        try:
            found = diagnosis.by_class(renders, views, dataset, classes, size, tile)
            result.domains[name].diagnosis.update(found)
        except GapkitError as error:  # A gap needs no labels.
            if classes:
                raise
            progress.say(f"{name}: no diagnosis by class: {error}")
    forget_frames()
    return replace(result, tone_mapping=tone_mapping, skipped=list(skipped))
