"""Whether renders and a recipe make a model more accurate, and how many real labels they save."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from gapkit.augment.recipe import Recipe, provenance_of
from gapkit.datasets import leaks
from gapkit.datasets.dataset import Folders
from gapkit.datasets.examples import Example
from gapkit.datasets.metadata import read_metadata
from gapkit.datasets.provenance import Provenance
from gapkit.datasets.training_data import TrainingData
from gapkit.episodes import conditions, context, effects, recipes
from gapkit.episodes.conditions import ALL, DEFAULT_SHOTS, Shots, listed
from gapkit.episodes.folds import Fold, Splitter
from gapkit.episodes.plan import Plan
from gapkit.episodes.regimes import regimes
from gapkit.episodes.results import Evaluation
from gapkit.episodes.runner import run_jobs
from gapkit.episodes.summary import Summary
from gapkit.errors import GapkitError, check_between, unknown
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.feature_set import DEFAULT_BACKBONE
from gapkit.gap.diagnosis import tiling_hints
from gapkit.gap.selection import select_among
from gapkit.models.evaluator import Evaluator, find_evaluator
from gapkit.runs.files import PathLike, as_path, check_outside, fingerprint
from gapkit.runs.manifest import RUNS
from gapkit.runs.outputs import open_run
from gapkit.runs.progress import SILENT, Progress
from gapkit.training.job import TrainingResult
from gapkit.training.pretrained import Pretrained
from gapkit.training.settings import TrainingSettings, mixing_named

MOST_EPISODES = 1000
DRAWS = ("random", "select")

Source = PathLike | Recipe
Split = dict[str, list[Fold]]  # for each domain as typed


def _several(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _shots(typed: object, arms: Sequence[str], folds: Split) -> list[Shots]:
    pools = {name: min(len(fold.pool) for fold in own) for name, own in folds.items()}
    name = min(pools, key=pools.__getitem__)
    usual: list[Shots] = [k for k in DEFAULT_SHOTS if k <= pools[name]] or [0]
    wanted = conditions.read_counts(typed, "shots") or usual
    needed = [*wanted, *[ALL] * (conditions.ALL_REAL in arms)]
    if over := [k for k in needed if (1 if isinstance(k, str) else k) > pools[name]]:
        left = f"only {pools[name]} labelled images are left to draw from, beside the test images"
        raise GapkitError(f"{name}: cannot draw {over[0]} shots; {left}")
    return wanted


def _render_counts(typed: object, available: int) -> list[int]:
    counts = [available if k == ALL else int(k) for k in conditions.read_counts(typed, "renders")]
    for count in counts:
        check_between("renders", count, 1, available)
    return counts or [available]


def _refuse_leaks(
    data: TrainingData,
    split: Split,
    provenance: Provenance,
    start: Pretrained,
    size: int,
    progress: Progress,
) -> None:
    tested: dict[Example, None] = {}
    for domain in data.domains:
        own = dict.fromkeys(example for fold in split[domain.typed] for example in fold.every_test)
        chosen_by = data.signatures_of(domain.validation)
        leaks.refuse_test_copies(data.signatures_of(own), chosen_by, "validation")
        tested |= own
    leaks.refuse_searched(data.signatures_of(tested), provenance)
    start.check(data.classes, data.signatures_of(tested), progress)
    data.check_renders(tested, size, progress)


def _concluded(
    plan: Plan,
    done: dict[str, TrainingResult],
    failed: dict[str, str],
    split: Split,
    gaps: dict,
    run: Path,
) -> Evaluation:
    data = plan.data
    finished = [(one, done[one.key]) for one in plan.episodes if one.key in done]
    summary = Summary(finished, data.classes)
    observed = list(summary.observations())
    tested = {
        name: [[example.sample.name for example in fold.every_test] for fold in folds]
        for name, folds in split.items()
    }
    checkpoint = "best on validation" if data.domains[0].validation else "last"
    return Evaluation(
        run=run,
        task=data.task.name,
        classes=data.classes,
        settings={
            "evaluators": {
                label: plan.settings.for_evaluator(found).schedule()
                for label, found in plan.evaluators.items()
            },
            "seed": plan.settings.seed,
            "tile": plan.settings.tile,
            "draw": DRAWS[bool(plan.select)],
            "checkpoint": checkpoint,
            "test_images": tested,
        },
        results=list(summary.results()),
        episodes=list(summary.episodes()),
        differences=list(summary.differences()),
        anova=[where | row for where, own in observed for row in effects.anova(own)],
        welch=[where | row for where, own in observed for row in effects.welch(own)],
        regimes=[row | gaps[row["domain"]][row["regime"]] for row in summary.regimes()],
        labelled=list(context.labelled_amounts(plan.episodes, data.classes)),
        verdicts=list(summary.verdicts()),
        failed=[
            asdict(one.condition) | {"episode": one.number, "error": failed[one.key]}
            for one in plan.episodes
            if one.key in failed
        ],
        skipped=data.skipped,
        previews=[
            (asdict(one.condition), own.preview)
            for one, own in finished
            if own.preview and not one.number
        ],
    )


def evaluate(
    synthetic: PathLike,
    *real: PathLike,
    shots: Shots | Sequence[Shots] = (),
    episodes: int = 10,
    draw: str = "random",
    recipe: Source | Sequence[Source] | None = None,
    test: Folders = (),
    validation: Folders = (),
    folds: int | None = None,
    arms: Sequence[str] = conditions.DEFAULT_ARMS,
    hand_set: Source | None = None,
    evaluator: str | Evaluator | Sequence[str | Evaluator] | None = None,
    formats: Sequence[str] = (),
    renders: Shots | Sequence[Shots] = (),
    mixing: str | Sequence[str] = "balanced",
    metadata: PathLike | None = None,
    unseen: Sequence[str] = (),
    keep_together: Sequence[str] = (),
    task: str | None = None,
    classes: Sequence[str] = (),
    pretrained: PathLike | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    size: int | None = None,
    tile: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    backbone: str = DEFAULT_BACKBONE,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Evaluation:
    """Train each arm on the same `shots` real images, `episodes` times over, and compare them.

    Without a recipe, one is searched. The same call again, or a larger one, reuses what is done.
    """
    if not real:
        raise GapkitError("give at least one folder of labelled real images after the renders")
    check_between("episodes", episodes, 1, MOST_EPISODES)
    check_between("folds", 2 if folds is None else folds, 2, MOST_EPISODES)
    conditions.read_counts(shots, "shots")
    if (draw := draw.lower()) not in DRAWS:
        raise unknown("draw", draw, DRAWS)
    arms = conditions.read_arms([*listed(arms), *[conditions.HAND_SET] * bool(hand_set)])
    mixings = [mixing_named(name) for name in listed(mixing)]
    sources = _several(recipe)
    given = [Recipe.load(source, progress) for source in sources]
    by_hand, start = Recipe.load(hand_set) if hand_set else None, Pretrained.of(pretrained)
    typed = {"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate, "seed": seed}
    settings = TrainingSettings.resolve([*given, *_several(by_hand)], start, size, tile, **typed)
    size, tile = settings.size, settings.tile
    chosen = [
        find_evaluator(named, start.weights) for named in _several(evaluator or start.evaluator)
    ]
    if len({one.task for one in chosen}) > 1:
        raise GapkitError("evaluators for boxes and for masks cannot be compared in one run")

    folders, task = (
        recipes.render_folders(synthetic, listed(formats), given),
        chosen[0].task if chosen else task,
    )
    data = TrainingData([*folders.values()], real, test, validation, task, classes, progress)
    chosen = chosen or [find_evaluator(data.task.default_evaluator, start.weights)]
    check_outside(as_path(out) if out else RUNS, data.read_only)
    samples = [sample for domain in data.domains for sample in domain.folder.samples]
    table = read_metadata(metadata, samples, unseen=unseen, keep_together=keep_together)
    together = table.keys(samples, keep_together) if table else {}
    named = regimes(table, samples, _several(unseen)) if table and unseen else {}
    data.check_real(size, progress)
    for hint in [] if tile else tiling_hints(data.pool, data.classes, size):
        progress.say(hint)
    provenance = provenance_of(sources, progress)
    provenance.searched.extend(provenance_of(_several(hand_set), SILENT).searched)
    splitter = Splitter(data, size, provenance, together, named, folds, progress)
    split = {domain.typed: splitter.folds(domain) for domain in data.domains}
    counts = _shots(shots, arms, split)
    _refuse_leaks(data, split, provenance, start, size, progress)

    examples = dict(zip(folders, data.renders, strict=True))
    numbers = _render_counts(renders, min(map(len, examples.values())))
    evaluators = {one.label: one for one in chosen}
    pools = [data.identity(domain.pool) for domain in data.domains]
    run_folder = as_path(out) if out else RUNS / f"evaluate-{fingerprint(pools)[:8]}"
    model = {"size": size, "backbone": backbone, "weights": weights, "device": device}
    recipe_for = recipes.Recipes(
        folders,
        given,
        by_hand,
        run_folder,
        model | {"tile": tile, "seed": seed, "progress": progress},
    )
    extractor = FeatureExtractor(size, backbone, weights, device)

    @cache
    def selected(fold: Fold, count: int) -> list[Example]:
        picked, _ = select_among([one.sample for one in fold.pool], count, extractor, progress)
        return [example for example in fold.pool if example.sample in picked]

    select = selected if draw == "select" else None
    plan = Plan(data, examples, evaluators, settings, recipe_for, device, select)
    variants = list(product(folders, numbers, mixings))
    # Episode by episode, so that an interrupted run has whole comparisons.
    for number, domain in product(range(episodes), data.domains):
        fold = split[domain.typed][number % len(split[domain.typed])]
        wanted = conditions.conditions(domain.typed, arms, counts, [*evaluators], variants)
        for condition in dict.fromkeys(wanted):
            plan.add(condition, domain, fold, number)
    if not plan.jobs:
        raise GapkitError("nothing to train: the real arm needs at least one shot")

    with open_run(run_folder, fingerprint([*plan.jobs]), progress) as run:
        done, failed = run_jobs(plan.jobs, run_folder / "episodes", progress)
        gaps = {}
        if named:
            gaps = {
                name: context.regime_gaps(own, extractor, progress) for name, own in split.items()
            }
        evaluation = _concluded(plan, done, failed, split, gaps, run_folder)
        for name, content in evaluation.files().items():
            run.publish(name, content)
    return evaluation
