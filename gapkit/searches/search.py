"""Searching for the cameras that bring renders closest to each real domain."""

import json
from collections.abc import Sequence

from gapkit import __version__
from gapkit.augment.camera.camera import plain_camera
from gapkit.augment.recipe import Recipe
from gapkit.datasets import provenance
from gapkit.datasets.dataset import Dataset, open_domains, open_tests
from gapkit.datasets.frames import forget_frames
from gapkit.datasets.holdout import Reader, Split
from gapkit.datasets.metadata import read_metadata
from gapkit.errors import GapkitError, check_between, unknown
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.feature_set import DEFAULT_BACKBONE
from gapkit.formats.images.discovery import Sample
from gapkit.formats.limits import DEFAULT_SIZE, check_size
from gapkit.formats.names import domain_names
from gapkit.formats.text import plain_key
from gapkit.runs.files import PathLike, as_path, check_outside, file_digest, fingerprint
from gapkit.runs.manifest import RUNS
from gapkit.runs.outputs import open_run
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import SILENT, Progress
from gapkit.searches.data import SearchData
from gapkit.searches.report import before_and_after
from gapkit.searches.results import SearchResult
from gapkit.searches.space import Space

TRIALS = {"gradient": 4, "random": 30}  # for each family
ROUNDS = 18
OBJECTIVES = ("accuracy", "gap")
SCENES = frozenset({"scale", "objects"})


def _digests(samples: Sequence[Sample]) -> dict[str, str]:
    paths = [sample.path for sample in samples]
    return dict(zip(map(str, paths), parallel_map(file_digest, paths), strict=True))


def _record(split: Split) -> dict[str, dict[str, str]]:
    searched = [picture.sample for picture in split.searched]
    return {"searched": _digests(searched), "held_out": _digests(split.held_out)}


def search(
    synthetic: PathLike,
    *real: PathLike,
    test: PathLike | Sequence[PathLike] = (),
    metadata: PathLike | None = None,
    keep_together: Sequence[str] = (),
    stages: Sequence[str] = (),
    method: str = "gradient",
    objective: str | None = None,
    space: PathLike | None = None,
    size: int = DEFAULT_SIZE,
    tile: bool = False,
    seed: int = 0,
    trials: int | None = None,
    rounds: int = ROUNDS,
    out: PathLike | None = None,
    storage: str | None = None,
    backbone: str = DEFAULT_BACKBONE,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> SearchResult:
    """Write a recipe to `out/recipe.yaml`. The same call again resumes, or finds its work done.

    `stages` names the families to search (all, if empty). `trials` is the number for each family,
    and `rounds` the length of the gradient fit.
    """
    if (method := method.lower()) not in TRIALS:
        raise unknown("method", method, TRIALS)
    objective = (objective or ("gap" if method == "random" else "accuracy")).lower()
    if objective not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    if (method, objective) == ("random", "accuracy"):
        raise GapkitError("the published random search knows only --objective gap")
    wanted = [plain_key(name) for name in ([stages] if isinstance(stages, str) else stages)]
    scenes = SCENES.intersection(wanted or SCENES) if objective == "accuracy" else frozenset()
    trials = TRIALS[method] if trials is None else trials
    check_size(size)
    check_between("seed", seed, 0, 2**63)
    check_between("trials", trials, 0, 10**5)
    check_between("rounds", rounds, 1, 10**5)
    folder, domains = Dataset.open(synthetic, prefer_linear=True), open_domains(real)
    names = domain_names([domain.root for domain in domains.values()])
    tests = open_tests(test, names)
    families = Space.load(space or ("linear" if folder.linear else "8bit"))
    if wanted:
        families = families.only([name for name in wanted if name not in scenes])
    inputs = [folder, *domains.values(), *tests]
    read_only = [path for one in inputs for path in one.read_only]
    check_outside(as_path(out) if out else RUNS, read_only)
    for one in inputs:
        one.describe(progress)

    samples = [sample for domain in domains.values() for sample in domain.samples]
    table = read_metadata(metadata, samples, keep_together=keep_together)
    reader = Reader(size, progress, table.keys(samples, keep_together) if table else {})
    renders, splits = reader.renders(folder), reader.domains(list(domains.values()), tests)
    extractor = FeatureExtractor(size, backbone, weights, device)
    records = [_record(split) for split in (renders, *splits)]
    used = [[*record["searched"].values()] for record in records]
    settings = (families, method, size, seed, trials, rounds, names, extractor.model_identity)
    casts = {
        name: SearchData.of((folder, renders), real_side, size, progress)
        for name, real_side in zip(names, zip(domains.values(), splits, strict=True), strict=True)
        if scenes
    }
    labels = [sorted(scenes), *(cast.identity() for cast in casts.values())] if scenes else []
    identity = fingerprint(__version__, settings, str(extractor.backbone.dtype), used, labels, tile)
    searched_on = [picture.signature for split in splits for picture in split.searched]
    if tile:
        renders, splits = renders.tiles(size), [split.tiles(size) for split in splits]
        casts = {name: cast.tiles() for name, cast in casts.items()}

    from gapkit.runs.devices import one_thread_a_worker
    from gapkit.searches import methods
    from gapkit.searches.study import open_database
    from gapkit.searches.target import Target

    database = open_database(storage) if storage else None
    run_folder = as_path(out) if out else RUNS / f"search-{identity[:8]}"
    with open_run(run_folder, identity, progress) as run, one_thread_a_worker(extractor.device):
        recorded = json.dumps({"version": 1, "folders": records}, indent=1)
        run.publish(provenance.SPLIT, recorded)
        job = methods.Job(
            start=plain_camera(folder.linear),
            space=families,
            renders=[picture.pixels for picture in renders.searched],
            targets={
                name: Target.of(split.searched, extractor, progress)
                for name, split in zip(names, splits, strict=True)
            },
            extractor=extractor,
            rounds=rounds,
            trials=trials,
            seed=seed,
            state=run.state,
            progress=progress,
            scenes=scenes,
            casts=casts,
            database=database,
        )
        cameras, losses = getattr(methods, method)(job)
        recipe = Recipe(cameras, size, folder.linear, tile, searched_on)
        path = run.publish_editable("recipe.yaml", recipe.to_yaml())
        if path.name != "recipe.yaml":
            progress.say(f"{run.folder / 'recipe.yaml'} was edited, so it stays as it is")
        named = dict(zip(domains, zip(names, splits, strict=True), strict=True))
        shown = {typed: job.targets[name].examples for typed, (name, _) in named.items()}
        before, after = before_and_after(
            recipe, folder, renders, named, shown, extractor, seed, progress
        )
        held_out = all(split.held_out for split in [renders, *splits])
        result = SearchResult(
            recipe, path, run.folder, losses, before, after, held_out, reader.skipped
        )
        run.publish("result.json", json.dumps({"version": 1} | result.to_dict(), indent=1))
    forget_frames()
    return result
