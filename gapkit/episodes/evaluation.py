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
from gapkit.models.evaluator import Evaluator, find_evaluator, task_of_evaluators
from gapkit.runs.files import PathLike, as_path, check_outside, fingerprint
from gapkit.runs.manifest import RUNS
from gapkit.runs.outputs import open_run
from gapkit.runs.progress import SILENT, Progress
from gapkit.training.pretrained import Pretrained
from gapkit.training.settings import TrainingSettings, mixing_named

MAX_EPISODES = 1000
DEFAULT_EPISODES, EARLY_EPISODES = 10, 5
DRAWS = ("random", "select")

Source = PathLike | Recipe
Split = dict[str, list[Fold]]  # by the domain's folder, as the user gave it


def _as_list(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _shots(requested: object, arms: Sequence[str], folds: Split) -> list[Shots]:
    pools = {
        name: min(len(fold.pool) for fold in domain_folds) for name, domain_folds in folds.items()
    }
    name = min(pools, key=pools.__getitem__)
    defaults: list[Shots] = [k for k in DEFAULT_SHOTS if k <= pools[name]] or [0]
    wanted = conditions.read_counts(requested, "shots") or defaults
    needed = [*wanted, *[ALL] * (conditions.ALL_REAL in arms)]
    if too_many := [k for k in needed if (1 if isinstance(k, str) else k) > pools[name]]:
        left = f"only {pools[name]} labelled images are outside the test set"
        raise GapkitError(f"{name}: cannot draw {too_many[0]} shots; {left}")
    return wanted


def _render_counts(requested: object, available: int) -> list[int]:
    counts = [
        available if k == ALL else int(k) for k in conditions.read_counts(requested, "renders")
    ]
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
        tests = dict.fromkeys(
            example for fold in split[domain.argument] for example in fold.all_tests
        )
        validation = data.signatures_of(domain.validation)
        leaks.refuse_test_copies(data.signatures_of(tests), validation, "validation")
        tested |= tests
    leaks.refuse_searched(data.signatures_of(tested), provenance)
    start.check(data.classes, data.signatures_of(tested), progress)
    data.check_renders(tested, size, progress)


def _run(
    plan: Plan, early: int | None, folder: Path, progress: Progress
) -> tuple[Plan, Summary, dict[str, str]]:
    """Run the plan, or only its first `early` episodes if their answer is clear."""
    stages = [plan.first(early), plan] if early and early < DEFAULT_EPISODES else [plan]
    failed: dict[str, str] = {}
    for stage in stages:
        if stage is not plan:
            progress.say(f"Running {early} episodes, and more if their answer is not clear")
        jobs = {key: job for key, job in stage.jobs.items() if key not in failed}
        done, newly_failed = run_jobs(jobs, folder, progress)
        failed |= newly_failed
        finished = [(e, done[e.key]) for e in stage.episodes if e.key in done]
        summary = Summary(finished, plan.data.classes)
        if stage is not plan and summary.is_clear:
            progress.say(f"The answer is clear after {early} episodes; --episodes runs more")
            break
    return stage, summary, failed


def _summarise(
    plan: Plan, summary: Summary, failed: dict[str, str], split: Split, gaps: dict, run: Path
) -> Evaluation:
    data, finished = plan.data, summary.finished
    parameters = {e.condition.evaluator: result.facts.get("parameters") for e, result in finished}
    observed = list(summary.observations())
    tested = {
        name: [[example.sample.name for example in fold.all_tests] for fold in folds]
        for name, folds in split.items()
    }
    checkpoint = "best on validation" if data.domains[0].validation else "last"
    return Evaluation(
        run=run,
        answers=list(summary.answer_rows()),
        task=data.task.name,
        classes=data.classes,
        settings={
            "evaluators": {
                label: plan.settings.for_evaluator(evaluator).schedule()
                | {"parameters": parameters.get(label)}
                for label, evaluator in plan.evaluators.items()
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
        anova=[group | row for group, values in observed for row in effects.anova(values)],
        welch=[group | row for group, values in observed for row in effects.welch(values)],
        regimes=[row | gaps[row["domain"]][row["regime"]] for row in summary.regimes()],
        labelled=list(context.labelled_amounts(plan.episodes, data.classes)),
        verdicts=list(summary.verdicts()),
        failed=[
            asdict(episode.condition) | {"episode": episode.number, "error": failed[episode.key]}
            for episode in plan.episodes
            if episode.key in failed
        ],
        skipped=data.skipped,
        previews=[
            (asdict(episode.condition), result.preview)
            for episode, result in finished
            if result.preview and episode.number == 0
        ],
    )


def evaluate(
    synthetic: PathLike,
    *real: PathLike,
    shots: Shots | Sequence[Shots] = (),
    episodes: int | None = None,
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
    """Measure how much the renders and a recipe improve few-shot accuracy on real images.

    Each episode draws k labelled real images, trains every arm on that same draw, and scores it on
    real test images. The same call again, or a larger one, reuses the finished training runs.

    Args:
        synthetic: The folder of labelled renders.
        *real: A folder of real images for each domain.
        shots: Each k: a number of labelled real images, 0, or `"all"`. By default those of 1, 5
            and 10 that the labels allow, or else 0.
        episodes: The number of draws for each k, each with its own training seed. By default
            10, or 5 if those already give a clear answer.
        draw: `random`, or `select` for the images that `gapkit.select` picks.
        recipe: A `Recipe`, its file or a search's run folder; or one each for JPG and EXR renders.
            By default one is searched for, without the test images.
        test: A folder of labelled test images for each domain. By default its test subfolders,
            else the images that a search holds out, else cross-validation folds.
        validation: A folder for each domain, on which the best of five checkpoints is chosen.
            By default the last is scored.
        folds: Cross-validate in this many folds. By default five, and only if there is no test set.
        arms: What to train, of `real`, `synthetic`, `recipe`, `pseudo-labels`,
            `real-pseudo-labels`, `hand-set`, `all-real` and `pretrained`.
            By default the first three.
        hand_set: A hand-written recipe, which adds the `hand-set` arm. By default that arm uses a
            generic jitter.
        evaluator: One or more kinds of model, each as in `train`. By default that of `pretrained`,
            or else `detector` for boxes and `segmenter` for masks.
        formats: The render formats to compare, `jpg` and `exr`. By default as the recipes or
            the renders are.
        renders: The numbers of renders to compare. By default all of them.
        mixing: One or more of `balanced`, `direct` and `fine-tune`, as in `train`.
        metadata: A CSV file with a row for each real image, for `unseen` and `keep_together`.
        unseen: Metadata values to test on separately and never train on, each as
            `COLUMN=VALUE,VALUE`, or `COLUMN` for the last quarter of its values.
        keep_together: Metadata columns. Images that agree in them stay on one side of the split.
        task: `boxes` or `masks`. By default the evaluator's, or else what the real labels are.
        classes: The classes to keep, in order. `NAME=OTHER,OTHER` renames or merges. By default
            all, as in `train`.
        pretrained: A gapkit model to fine-tune, or local weights for the evaluator's backbone or
            YOLO model. By default the published weights are downloaded once.
        steps: The number of batches in each training run. By default the evaluator's, which a
            built-in one raises past 10 shots.
        batch_size: The number of crops in a batch. By default the evaluator's.
        learning_rate: The peak learning rate. By default the evaluator's.
        size: The long side in pixels. By default the recipe's, the pretrained model's, or 416.
        tile: Train on tiles of `size` at native resolution. A recipe for tiles turns it on.
        seed: Fixes the draws, the training runs and any search.
        out: The run folder. By default `gapkit-runs/evaluate-ID`.
        backbone: The timm model that embeds images for a search, `select` or a regime's gap.
            By default DINOv2-S.
        weights: Local weights for `backbone`. By default they are downloaded once.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        Whether the renders help, the scores, the paired differences, and a verdict for each k.
        Training runs that failed are listed in its `failed`.

    Raises:
        GapkitError: If the labels or settings are unusable, no training run succeeds, or a test
            image was also used for training, validation or the recipe's search.

    Example:
        >>> quick = {"shots": 1, "episodes": 1, "steps": 2, "arms": ["real", "recipe"]}
        >>> result = gapkit.evaluate("renders", "photographs", recipe="recipe.yaml", **quick)
        >>> [(row["arm"], row["against"]) for row in result.differences]
        [('recipe', 'real')]
    """
    if not real:
        raise GapkitError("give at least one folder of labelled real images after the renders")
    check_between("episodes", 1 if episodes is None else episodes, 1, MAX_EPISODES)
    check_between("folds", 2 if folds is None else folds, 2, MAX_EPISODES)
    conditions.read_counts(shots, "shots")
    if (draw := draw.lower()) not in DRAWS:
        raise unknown("draw", draw, DRAWS)
    arms = conditions.read_arms([*listed(arms), *[conditions.HAND_SET] * bool(hand_set)])
    mixings = [mixing_named(name) for name in listed(mixing)]
    sources = _as_list(recipe)
    given = [Recipe.load(source, progress) for source in sources]
    by_hand = Recipe.load(hand_set) if hand_set else None
    start = Pretrained.of(pretrained)
    options = {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    settings = TrainingSettings.resolve([*given, *_as_list(by_hand)], start, size, tile, **options)
    size, tile = settings.size, settings.tile
    chosen = [
        find_evaluator(named, start.weights) for named in _as_list(evaluator or start.evaluator)
    ]
    task = task_of_evaluators(chosen, task)

    folders = recipes.render_folders(synthetic, listed(formats), given)
    data = TrainingData([*folders.values()], real, test, validation, task, classes, progress)
    chosen = chosen or [find_evaluator(data.task.default_evaluator, start.weights)]
    check_outside(as_path(out) if out else RUNS, data.read_only)
    samples = [sample for domain in data.domains for sample in domain.folder.samples]
    table = read_metadata(metadata, samples, unseen=unseen, keep_together=keep_together)
    together = table.keys(samples, keep_together) if table else {}
    regime_of = regimes(table, samples, _as_list(unseen)) if table and unseen else {}
    data.check_real(size, progress)
    for hint in [] if tile else tiling_hints(data.pool, data.classes, size):
        progress.say(hint)
    provenance = provenance_of(sources, progress)
    provenance.searched.extend(provenance_of(_as_list(hand_set), SILENT).searched)
    splitter = Splitter(data, size, provenance, together, regime_of, folds, progress)
    split = {domain.argument: splitter.folds(domain) for domain in data.domains}
    shot_counts = _shots(shots, arms, split)
    _refuse_leaks(data, split, provenance, start, size, progress)

    examples = dict(zip(folders, data.renders, strict=True))
    render_counts = _render_counts(renders, min(map(len, examples.values())))
    evaluators = {model.label: model for model in chosen}
    pools = [data.identity(domain.pool) for domain in data.domains]
    run_folder = as_path(out) if out else RUNS / f"evaluate-{fingerprint(pools)[:8]}"
    search_options = {"size": size, "backbone": backbone, "weights": weights, "device": device}
    search_options |= {"tile": tile, "classes": classes, "seed": seed, "progress": progress}
    recipe_for = recipes.Recipes(folders, given, by_hand, run_folder, search_options)
    extractor = FeatureExtractor(size, backbone, weights, device)

    @cache
    def selected(fold: Fold, count: int) -> list[Example]:
        candidates = [example.sample for example in fold.pool]
        picked, _ = select_among(candidates, count, extractor, progress)
        return [example for example in fold.pool if example.sample in picked]

    select = selected if draw == "select" else None
    plan = Plan(data, examples, evaluators, settings, recipe_for, device, select)
    variants = list(product(folders, render_counts, mixings))
    # Episode by episode, so that an interrupted run has complete pairs to compare.
    for number, domain in product(range(episodes or DEFAULT_EPISODES), data.domains):
        fold = split[domain.argument][number % len(split[domain.argument])]
        wanted = conditions.conditions(domain.argument, arms, shot_counts, [*evaluators], variants)
        for condition in dict.fromkeys(wanted):
            plan.add(condition, domain, fold, number)
    if not plan.jobs:
        raise GapkitError("nothing to train: the real arm needs at least one shot")

    with open_run(run_folder, fingerprint([*plan.jobs]), progress) as run:
        # An early answer must rest on every fold's test images.
        early = None if episodes else max(EARLY_EPISODES, *map(len, split.values()))
        plan, summary, failed = _run(plan, early, run_folder / "episodes", progress)
        gaps = {
            name: context.regime_gaps(domain_folds, extractor, progress)
            for name, domain_folds in split.items()
            if regime_of
        }
        evaluation = _summarise(plan, summary, failed, split, gaps, run_folder)
        for name, content in evaluation.files().items():
            run.publish(name, content)
    return evaluation
