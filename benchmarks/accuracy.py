"""The accuracy of each way of treating the renders, on the seven pairs.

    python benchmarks/accuracy.py WORK [--seeds 3] [--pairs day cones] [--shots 0 1 5 all]
                                       [--arms real recipe] [--budgets 1 4] [--report]

Everything is fitted on `train` and scored on `valid`. Finished trainings are kept in WORK, so any
part may be run first, and `--report` prints what is finished. A whole pass takes some hours.
`--arms` also takes the published methods (histogram, fourier, search) and the recipe without one
part (no-camera, no-scale, no-objects).
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from gapkit.cli.console import Bars
from harness import DOMAINS, PAIRS, searched
from published import adapted

from gapkit import Recipe
from gapkit.augment.camera.camera import plain_camera
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.training_data import TrainingData
from gapkit.episodes import runner
from gapkit.episodes.conditions import WITH_RECIPE, WITH_RENDERS, Condition, read_counts
from gapkit.episodes.folds import Fold
from gapkit.episodes.plan import Plan
from gapkit.episodes.recipes import hand_set
from gapkit.episodes.resampling import Resampled, paired_difference
from gapkit.models.evaluator import find_evaluator
from gapkit.runs.progress import SILENT
from gapkit.training.job import TrainingJob
from gapkit.training.settings import TrainingSettings

SIZE = 416
ARMS = ["real", "real-pseudo-labels", "synthetic", "hand-set", "recipe", "pseudo-labels"]
PUBLISHED = ["histogram", "fourier", "search"]
ABLATIONS = ["no-camera", "no-scale", "no-objects"]
# Paired differences, as an arm and its baseline.
CONTRASTS = [("recipe", arm) for arm in ("real", "synthetic", "hand-set")]
CONTRASTS += [
    ("pseudo-labels", "recipe"),
    ("real-pseudo-labels", "real"),
    *(("recipe", arm) for arm in PUBLISHED + ABLATIONS),
]


def without(part: str, camera, linear: bool):
    """Remove the camera's stages, or the scene stage named `part`."""
    if part == "camera":
        return replace(camera, stages=plain_camera(linear).stages)
    return camera.with_scenes(lambda scene: scene.with_stages(**{part: None}))


@dataclass(frozen=True)
class Ablated(TrainingJob):
    """Removes one part of the recipe, after its scene is fitted to the episode's labels."""

    part: str = ""

    def prepared(self, course):
        recipe = (course := super().prepared(course)).recipe
        ablated = recipe.with_cameras(lambda camera: without(self.part, camera, recipe.linear))
        return replace(course, recipe=ablated)


class Bench:
    """One pair's labelled images, and the trainings that are planned on them."""

    def __init__(self, pair: str, renders: dict[str, Path], device: str) -> None:
        real = DOMAINS[pair][1]
        folders = [Dataset.open(folder, prefer_linear=True) for folder in renders.values()]
        data = TrainingData(folders, [real / "train"], real / "valid", (), None, (), SILENT)
        self.data = data
        data.check_real(SIZE, SILENT)
        [self.domain] = data.domains
        data.check_renders(self.domain.test, SIZE, SILENT)
        self.fold = Fold(self.domain.pool, {"": self.domain.test}, self.domain.folder)
        self.model = find_evaluator(data.task.default_evaluator)
        settings = TrainingSettings(SIZE, False, None, None, None, seed=0)
        examples = dict(zip(renders, data.renders, strict=True))
        self.plan = Plan(data, examples, {"": self.model}, settings, lambda *_: None, device)

    def job(self, arm, shots, seed, recipe=None, renders="own", budget=1):
        """Return the key and the job of one training."""
        self.plan.recipe_for = lambda *_: recipe
        labelled = len(self.fold.pool) if shots == "all" else shots
        usual = replace(self.plan.settings, steps=None).for_evaluator(self.model, labelled)
        self.plan.settings = replace(self.plan.settings, steps=budget * usual.steps)
        kind = renders if arm in WITH_RENDERS else None
        self.plan.add(Condition("", arm, shots, "", kind), self.domain, self.fold, seed)
        return (key := self.plan.episodes[-1].key), self.plan.jobs[key]


def planned(pair: str, arguments: argparse.Namespace):
    """Yield each training's (pair, arm, shots, budget, seed), key and job."""
    work, linear = (
        arguments.work.resolve(),
        Dataset.open(DOMAINS[pair][0], prefer_linear=True).linear,
    )
    is_searched = {*WITH_RECIPE, *ABLATIONS} & set(arguments.arms)
    recipe = Recipe.load(searched(pair, work)) if is_searched else None
    # The published methods work on 8-bit pictures.
    methods = [] if linear else [arm for arm in arguments.arms if arm in PUBLISHED]
    folders = {"own": DOMAINS[pair][0]} | {name: adapted(pair, name, work) for name in methods}
    bench = Bench(pair, folders, arguments.device)
    recipes = dict.fromkeys(WITH_RECIPE, recipe) | {"hand-set": hand_set(None, linear, SIZE)}
    shot_counts, seeds = read_counts(arguments.shots, "shots"), range(arguments.seeds)
    for arm, shots, budget, seed in product(arguments.arms, shot_counts, arguments.budgets, seeds):
        if arm in methods:
            key, job = bench.job("synthetic", shots, seed, None, arm, budget)
        elif arm in ABLATIONS:
            key, job = bench.job("recipe", shots, seed, recipe, budget=budget)
            key, job = f"{key}-{arm}", Ablated(**vars(job), part=arm.removeprefix("no-"))
        elif arm in ARMS and (shots or arm in WITH_RENDERS):
            key, job = bench.job(arm, shots, seed, recipes.get(arm), budget=budget)
        else:
            continue
        if "pseudo" not in arm or job.course.unlabelled:
            yield (pair, arm, shots, budget, seed), key, job


def score_text(series: dict) -> str:
    points = [100 * resampled.value[0] for resampled in series.values()]
    spread = f" ({min(points):.0f} to {max(points):.0f})" * (len(points) > 1)
    return f"{np.mean(points):.1f}{spread}"


def difference_text(series: dict, baseline: dict) -> str:
    paired = paired_difference(series, baseline)
    interval = f" ({100 * paired.low:+.0f} to {100 * paired.high:+.0f})" * (paired.episodes > 1)
    return f"{100 * paired.mean:+.1f}{interval}" * bool(paired.episodes)


def print_table(title: str, rows: dict, pairs: list[str]) -> None:
    if rows:
        print(f"\n| {title} | shots | {' | '.join(pairs)} |\n{'| --- ' * (len(pairs) + 2)}|")
    for (name, shots), cells in sorted(rows.items(), key=lambda row: str(row[0][1]).zfill(9)):
        print(f"| {name} | {shots} | {' | '.join(cells.get(pair, '') for pair in pairs)} |")


def report(trainings: list, folder: Path, pairs: list[str]) -> None:
    done, series = runner.finished([key for _, key, _ in trainings], folder), defaultdict(dict)
    for (*cell, seed), key, job in trainings:
        if key in done:
            count = len(job.tests[""])
            series[tuple(cell)][seed] = Resampled.of(done[key].scores[""], np.arange(count), count)
    scores, differences = defaultdict(dict), defaultdict(dict)
    for (pair, arm, shots, budget), own in series.items():
        if budget == 1:
            scores[arm, shots][pair] = score_text(own)
            baselines = {f"{arm} minus {b}": b for first, b in CONTRASTS if first == arm}
        else:
            baselines = {f"{arm}, {budget} times the steps": arm}
        for name, other in baselines.items():
            if baseline := series.get((pair, other, shots, 1)):
                differences[name, shots][pair] = difference_text(own, baseline)
    print_table("mean (range over seeds)", scores, pairs)
    print_table("paired gain (95% interval)", differences, pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pairs", nargs="+", default=PAIRS, choices=DOMAINS)
    parser.add_argument("--arms", nargs="+", default=ARMS, choices=ARMS + PUBLISHED + ABLATIONS)
    parser.add_argument("--shots", nargs="+", default=["0", "1", "5", "all"])
    parser.add_argument("--budgets", nargs="+", type=int, default=[1])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--report", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.work.resolve() / "episodes"
    trainings = [training for pair in arguments.pairs for training in planned(pair, arguments)]
    if not arguments.report:
        by_seed = sorted(trainings, key=lambda training: training[0][-1])
        _, failed = runner.run_jobs({key: job for _, key, job in by_seed}, folder, Bars())
        print(*failed.values(), sep="\n")
    report(trainings, folder, arguments.pairs)


if __name__ == "__main__":
    main()
