"""How far a folder of renders lies from one or more real domains."""

import os
from collections.abc import Sequence
from dataclasses import replace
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
    groups: dict[str, Dataset] = {}
    for typed, folder in domains.items():
        keys = table.keys(folder.samples, columns)
        for sample in sorted(keys, key=keys.__getitem__):
            values = ", ".join(map("=".join, zip(columns, keys[sample], strict=True)))
            groups.setdefault(f"{typed} [{values}]", replace(folder, samples=[])).samples.append(
                sample
            )
    return groups


def _may_advise(shot: ImageView, root: Path) -> bool:
    """A report must not suggest labelling or imitating a test image."""
    inner = root.parent if only_images(root.name) else root
    return not shot.sample.is_test and split_of([inner.name]) not in ("val", "test")


def measure(
    synthetic: PathLike,
    *real: PathLike,
    recipe: PathLike | Recipe | None = None,
    metadata: PathLike | None = None,
    by: Sequence[str] = (),
    size: int | None = None,
    tile: bool = False,
    limit: int = DEFAULT_LIMIT,
    seed: int = 0,
    backbone: str = DEFAULT_BACKBONE,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Measurement:
    """Measure the gap at a long side of `size`, on at most `limit` images a folder (0 for all).

    With a recipe, the renders are measured as `apply` would write them with the same seed.
    With `tile` or a recipe for tiles, each image gives one tile at its own resolution.
    With `metadata`, the real images that share their values in the columns `by` are a domain.
    """
    recipe = None if recipe is None else Recipe.load(recipe, progress)
    size = working_size_of([recipe] if recipe else [], size)
    tile = tile or bool(recipe and recipe.tile)
    check_between("limit", limit, 0, 10**9)
    check_between("seed", seed, 0, 2**63)
    renders = recipe.renders(synthetic) if recipe else Dataset.open(synthetic, prefer_linear=True)
    domains = open_domains(real)
    for folder in [renders, *domains.values()]:
        folder.describe(progress)

    roots = [folder.root for folder in domains.values()]
    names = dict(zip(roots, domain_names(roots), strict=True))
    every = [sample for folder in domains.values() for sample in folder.samples]
    if table := read_metadata(metadata, every, by=by):
        domains = _grouped(domains, table, [by] if isinstance(by, str) else by)

    def sampled(folder: Dataset) -> list[Sample]:
        drawn = shuffled(folder.samples, seed)[: limit or None]
        return one_tile_each(drawn, size, seed) if tile else drawn

    # One list of shots for the renders, or one for each domain's camera; then one for each domain.
    if recipe:
        sets = []
        for root in (folder.root for folder in domains.values()):
            own = recipe.for_domain(names[root], root)
            sets.append(ImageView.through(own, renders, sampled(renders), seed))
            if len(recipe.cameras) > 1:
                progress.say(f"{root}: against the camera {' and '.join(own.cameras)}")
    else:
        sets = [[ImageView.plain(sample) for sample in sampled(renders)]]
    folders = [os.fspath(synthetic)] * len(sets) + list(domains)
    for samples in map(sampled, domains.values()):
        sets.append([ImageView.plain(sample) for sample in samples])

    extractor = FeatureExtractor(size, backbone, weights, device)
    described = iter(extractor.describe([shot for shots in sets for shot in shots], progress))
    features, skipped = [], dict[str, None]()
    for number, (folder_name, shots) in enumerate(zip(folders, sets, strict=True)):
        results = [next(described) for _ in shots]
        if not (kept := distinct_views(shots, results)):
            raise GapkitError(f"{folder_name}: no image could be read; {results[0]}")
        bad = [str(result) for result in results if isinstance(result, BadFile)]
        skipped |= dict.fromkeys(bad)
        if repeats := len(shots) - len(bad) - len(kept):
            progress.say(
                f"{folder_name}: {repeats} images repeat another picture, and are left out"
            )
        features.append(extractor.pooled(kept, number >= len(sets) - len(domains), progress))
    for line in skipped:
        progress.say(f"skipped {line}")

    of_renders, of_real = features[: -len(domains)], features[-len(domains) :]
    of_renders *= 1 if recipe else len(domains)
    pairs = dict(zip(domains, zip(of_renders, of_real, strict=True), strict=True))
    shown_plain = [*domains.values()] if recipe else [renders, *domains.values()]
    mapped = any(sample.linear for folder in shown_plain for sample in folder.samples)
    tone_mapping = TONE_MAPPING if mapped else None
    examples = {
        name: real_side.only(lambda shot, root=domains[name].root: _may_advise(shot, root))  # type: ignore[misc]
        for name, (_, real_side) in pairs.items()
    }
    result = Measurement.of(pairs, size, examples)
    for (name, folder), shots in zip(domains.items(), cycle(sets[: -len(domains)])):
        try:
            found = diagnosis.by_class(renders, shots, folder, size, tile)
            result.domains[name].diagnosis.update(found)
        except GapkitError as error:  # A gap needs no labels.
            progress.say(f"{name}: no diagnosis by class: {error}")
    forget_frames()
    return replace(result, tone_mapping=tone_mapping, skipped=list(skipped))
