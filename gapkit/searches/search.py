"""Searching for the cameras that bring renders closest to each real domain."""

import json
from collections.abc import Sequence

from gapkit import __version__
from gapkit.augment.camera.camera import plain_camera
from gapkit.augment.recipe import Recipe
from gapkit.datasets import provenance
from gapkit.datasets.dataset import Dataset, open_domains, open_tests
from gapkit.datasets.frames import forget_frames
from gapkit.datasets.holdout import SearchSplit, SplitReader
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
from gapkit.searches.results import SearchResult, verdicts
from gapkit.searches.space import Space

TRIALS = {"gradient": 4, "random": 30}  # for each family
ROUNDS = 18
MAX_BUDGET = 10  # times the quick models' usual steps
OBJECTIVES = ("accuracy", "gap")
SCENES = frozenset({"scale", "objects"})


def _digests(samples: Sequence[Sample]) -> dict[str, str]:
    paths = [sample.path for sample in samples]
    return dict(zip(map(str, paths), parallel_map(file_digest, paths), strict=True))


def _record(split: SearchSplit) -> dict[str, dict[str, str]]:
    searched = [picture.sample for picture in split.searched]
    return {"searched": _digests(searched), "held_out": _digests(split.held_out)}


def search(
    synthetic: PathLike,
    *real: PathLike,
    test: PathLike | Sequence[PathLike] = (),
    metadata: PathLike | None = None,
    keep_together: Sequence[str] = (),
    classes: Sequence[str] = (),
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
    """Search for the recipe that brings the renders closest to each real domain.

    It finds the real objects, fits candidate recipes to them, and keeps the one through which a
    quick model is most accurate. It needs no real labels, but uses any that it finds. An
    interrupted call resumes, and repeating a finished call reuses its work.

    Args:
        synthetic: A folder of renders, 8-bit or linear (EXR).
        *real: One or more folders of real images. Each is a domain.
        test: A test folder for each domain, which is never searched on. By default a domain's val
            and test subfolders are held out, or else about a fifth of its images.
        metadata: A CSV file with a row for each real image, for `keep_together`.
        keep_together: Columns of `metadata`. Images that share their values, such as a plot or a
            date, are held out together.
        classes: The classes to keep. `NAME=OTHER,OTHER` renames or merges. By default all.
        stages: The families to search, such as `scale`, `exposure` or `blur`, or single camera
            stages. By default all of them. With `stages` or `space`, only fitted cameras can win.
        method: `gradient` fits a camera to each domain. `random` is the published staged random
            search, for one shared camera.
        objective: `gap` finds the camera alone. `accuracy` also finds a scene, which rescales and
            recolours objects, and ranks candidates. It needs the renders' labels. By default
            `accuracy`, or `gap` for `random`, which has no other.
        space: A YAML file of limits for the stages' parameters. By default the built-in `8bit` or
            `linear` space, to suit the renders.
        size: The long side in pixels, or the side of a tile. Use the size that you train at.
        tile: Search on tiles at native resolution rather than on resized images.
        seed: Fixes the result on one kind of machine.
        trials: The number of Optuna trials for each family of camera stages. By default none for
            `accuracy`, 4 for `gap`, and 30 for `random`.
        rounds: The number of rounds in the gradient fit. The quick models' steps follow it.
        out: The run folder. By default `gapkit-runs/search-ID`.
        storage: A database URL for the Optuna study. By default it is kept in the run folder.
        backbone: The name of the timm model that embeds the images. By default DINOv2-S.
        weights: A local weights file for it. By default timm's are downloaded once.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. The default, `auto`, takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The recipe, which is also written to the run folder, the ranking of the candidates, and the
        gap before and after it.

    Raises:
        GapkitError: If an option is unknown or out of range, a folder has no image left to search
            on, or `out` lies inside an input folder.

    Example:
        >>> quick = {"stages": ["exposure"], "size": 64, "rounds": 1, "trials": 0}
        >>> found = gapkit.search("renders", "photographs", out="searched", **quick)
        >>> list(found.recipe.cameras), found.after.gap < found.before.gap
        (['photographs'], True)
    """
    if (method := method.lower()) not in TRIALS:
        raise unknown("method", method, TRIALS)
    objective = (objective or ("gap" if method == "random" else "accuracy")).lower()
    if objective not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    if (method, objective) == ("random", "accuracy"):
        raise GapkitError("--method random supports only --objective gap")
    wanted = [plain_key(name) for name in ([stages] if isinstance(stages, str) else stages)]
    scenes = SCENES.intersection(wanted or SCENES) if objective == "accuracy" else frozenset()
    trials = (0 if scenes else TRIALS[method]) if trials is None else trials
    check_size(size)
    check_between("seed", seed, 0, 2**63)
    check_between("trials", trials, 0, 10**5)
    check_between("rounds", rounds, 1, 10**5)
    render_set, domains = Dataset.open(synthetic, prefer_linear=True), open_domains(real)
    names = domain_names([domain.root for domain in domains.values()])
    tests = open_tests(test, names)
    families = Space.load(space or ("linear" if render_set.linear else "8bit"))
    if wanted:
        families = families.only([name for name in wanted if name not in scenes])
    inputs = [render_set, *domains.values(), *tests]
    read_only = [path for dataset in inputs for path in dataset.read_only]
    check_outside(as_path(out) if out else RUNS, read_only)
    for dataset in inputs:
        dataset.describe(progress)

    samples = [sample for domain in domains.values() for sample in domain.samples]
    table = read_metadata(metadata, samples, keep_together=keep_together)
    reader = SplitReader(size, progress, table.keys(samples, keep_together) if table else {})
    renders, splits = reader.renders(render_set), reader.domains(list(domains.values()), tests)
    extractor = FeatureExtractor(size, backbone, weights, device)
    records = [_record(split) for split in (renders, *splits)]
    used = [[*record["searched"].values()] for record in records]
    settings = (families, method, size, seed, trials, rounds, names, extractor.model_identity)
    search_data = {
        name: data
        for name, real_side in zip(names, zip(domains.values(), splits, strict=True), strict=True)
        if scenes
        and (data := SearchData.of((render_set, renders), real_side, classes, size, progress))
    }
    if scenes and not search_data:
        progress.say("The renders have no labels, so only a camera is fitted, to close the gap")
    is_restricted, labels = (
        bool(space or wanted),
        [data.identity() for data in search_data.values()],
    )
    labels += [*sorted(scenes), str(is_restricted)] if scenes else []
    identity = fingerprint(__version__, settings, str(extractor.backbone.dtype), used, labels, tile)
    searched_on = [picture.signature for split in splits for picture in split.searched]
    if tile:
        renders, splits = renders.tiles(size), [split.tiles(size) for split in splits]
        search_data = {name: data.tiles() for name, data in search_data.items()}

    from gapkit.runs.devices import one_thread_per_worker
    from gapkit.searches import methods
    from gapkit.searches.accuracy import Options
    from gapkit.searches.job import Job
    from gapkit.searches.report import before_and_after
    from gapkit.searches.study import open_database
    from gapkit.searches.target import Target

    database = open_database(storage) if storage else None
    run_folder = as_path(out) if out else RUNS / f"search-{identity[:8]}"
    with open_run(run_folder, identity, progress) as run, one_thread_per_worker(extractor.device):
        recorded = json.dumps({"version": 1, "folders": records}, indent=1)
        run.publish(provenance.SPLIT, recorded)
        job = Job(
            start=plain_camera(render_set.linear),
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
            database=database,
        )
        options = Options(scenes, is_restricted, min(rounds / ROUNDS, MAX_BUDGET))
        found = (
            methods.random(job)
            if method == "random"
            else methods.gradient(job, search_data, options)
        )
        recipe = Recipe(found.cameras, size, render_set.linear, tile, searched_on)
        comments = "".join(f"# {' '.join(line.split())}\n" for line in verdicts(found.rankings))
        path = run.publish_editable("recipe.yaml", comments + recipe.to_yaml())
        if path.name != "recipe.yaml":
            progress.say(f"{run.folder / 'recipe.yaml'} was edited, so it stays as it is")
        named = dict(zip(domains, zip(names, splits, strict=True), strict=True))
        shown = {folder: job.targets[name].examples for folder, (name, _) in named.items()}
        before, after = before_and_after(
            recipe, render_set, renders, named, shown, extractor, seed, progress
        )
        for folder, (name, _) in named.items():
            before.domains[folder].diagnosis.update(found.diagnoses.get(name, {}))
        held_out = all(split.held_out for split in [renders, *splits])
        result = SearchResult(
            recipe,
            path,
            run.folder,
            found.losses,
            before,
            after,
            held_out,
            reader.skipped,
            found.rankings,
        )
        run.publish("result.json", json.dumps({"version": 1} | result.to_dict(), indent=1))
    forget_frames()
    return result
