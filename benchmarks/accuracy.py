"""The accuracy that each way of treating the renders gives, at one training budget.

    python benchmarks/accuracy.py WORK [--seeds 3] [--domains day night peanut-jpg peanut]

Everything is fitted on `train` and scored on `valid`. Finished trainings are kept in WORK.
Its 320 trainings take about 75 minutes on two cores. `--report` prints what is finished.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from gapkit.cli.console import Bars
from harness import DOMAINS, searched
from published import adapted

from gapkit import Recipe
from gapkit.augment.camera.camera import plain_camera
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.training_data import TrainingData
from gapkit.episodes import runner
from gapkit.episodes.conditions import Condition
from gapkit.episodes.folds import Fold
from gapkit.episodes.plan import Plan
from gapkit.episodes.recipes import hand_set
from gapkit.models.evaluator import find_evaluator
from gapkit.runs.progress import SILENT
from gapkit.training.job import TrainingJob
from gapkit.training.settings import TrainingSettings

SIZE, SHOTS = 416, (0, 1, 5)
PUBLISHED = {"histogram matching": "histogram", "Fourier adaptation": "fourier"}
PUBLISHED |= {"the published search": "search"}


def without(part: str, camera, linear: bool):
    """Remove the camera's stages, or the scene stage named `part`."""
    if part == "camera":
        return replace(camera, stages=plain_camera(linear).stages)
    scenes = {
        name: replace(scene, stages={k: v for k, v in scene.stages.items() if k[0] != part})
        for name, scene in camera.scenes.items()
    }
    return replace(camera, **scenes)


@dataclass(frozen=True)
class Ablated(TrainingJob):
    """Removes one part of the recipe, after its scene is fitted to the episode's labels."""

    part: str = ""

    def prepared(self, course):
        recipe = (course := super().prepared(course)).recipe
        ablated = recipe.with_cameras(lambda camera: without(self.part, camera, recipe.linear))
        return replace(course, recipe=ablated)


class Bench:
    """One domain's labelled images, and the trainings that are planned on them."""

    def __init__(self, domain: str, renders: dict[str, Path], device: str) -> None:
        real = DOMAINS[domain][1]
        folders = [Dataset.open(folder, prefer_linear=True) for folder in renders.values()]
        data = TrainingData(folders, [real / "train"], real / "valid", (), None, (), SILENT)
        self.data = data
        data.check_real(SIZE, SILENT)
        [self.domain] = data.domains
        data.check_renders(self.domain.test, SIZE, SILENT)
        self.fold = Fold(self.domain.pool, {"": self.domain.test}, self.domain.folder)
        model = find_evaluator(data.task.default_evaluator)
        settings = TrainingSettings(SIZE, False, None, None, None, seed=0).for_evaluator(model)
        examples = dict(zip(renders, data.renders, strict=True))
        self.plan = Plan(data, examples, {"": model}, settings, lambda *_: None, device)

    def job(
        self, arm: str, shots, seed: int, recipe=None, renders="own"
    ) -> tuple[str, TrainingJob]:
        self.plan.recipe_for = lambda *_: recipe
        kind = None if "real" in arm else renders
        self.plan.add(Condition("", arm, shots, "", kind), self.domain, self.fold, seed)
        return (key := self.plan.episodes[-1].key), self.plan.jobs[key]


def planned(domain: str, seeds: int, work: Path, device: str):
    """Each arm's name, shots, seed, key and training."""
    recipe = Recipe.load(searched(domain, work))
    # The published methods work on 8-bit pictures, so the EXR renders have them under JPG.
    methods = {} if recipe.linear else PUBLISHED
    renders = {name: adapted(domain, method, work) for name, method in methods.items()}
    bench = Bench(domain, {"own": DOMAINS[domain][0]} | renders, device)
    for seed, shots in product(range(seeds), SHOTS):
        arms = {"real only": bench.job("real", shots, seed)} if shots else {}
        arms["unaugmented renders"] = bench.job("synthetic", shots, seed)
        jitter = hand_set(None, recipe.linear, SIZE)
        arms["generic jitter"] = bench.job("recipe", shots, seed, jitter)
        arms |= {name: bench.job("synthetic", shots, seed, None, name) for name in methods}
        arms["gapkit"] = key, full_job = bench.job("recipe", shots, seed, recipe)
        # Without labels, no objects are fitted, and there may be no scale either.
        label_free = {name for scene in recipe.without_labels().scenes for name, _ in scene.stages}
        for part in ("camera", "scale", "objects"):
            has_no_effect = not shots and part not in {"camera", *label_free}
            ablated = f"{key}-{part}", Ablated(**vars(full_job), part=part)
            arms[f"gapkit less its {part}"] = (key, full_job) if has_no_effect else ablated
        if bench.data.task.name == "boxes" and shots < 5:
            arms["gapkit with pseudo-labels"] = bench.job("pseudo-labels", shots, seed, recipe)
        for name, job in arms.items():
            yield name, shots, seed, *job
        yield "all real", "all", seed, *bench.job("all-real", "all", seed)


def print_table(domain: str, rows: list, done: dict) -> None:
    columns = [*SHOTS, "all"]
    print(f"\n| {domain} | {' | '.join(f'{k} shots' for k in columns)} |\n{'| --- ' * 5}|")
    for name in dict.fromkeys(["real only", *(row[0] for row in rows)]):
        cells = []
        for shots in columns:
            keys = {row[3] for row in rows if row[:2] == (name, shots)} & done.keys()
            scores = [done[key].scores[""] for key in keys]
            points = [100 * score.headline for score in scores]
            cell = (
                f"{np.mean(points):.1f} ± {np.std(points, ddof=len(keys) > 1):.1f}" if keys else ""
            )
            if keys and "miou" in scores[0].by_class:
                cell += f" ({100 * np.mean([score.by_class['miou'][-1] for score in scores]):.0f})"
            planned_here = len({row[3] for row in rows if row[:2] == (name, shots)})
            cells.append(cell + f" [{len(keys)} seeds]" * (len(keys) < planned_here))
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--domains", nargs="+", default=list(DOMAINS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--report", action="store_true")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    settings = arguments.seeds, work, arguments.device
    plans = {domain: list(planned(domain, *settings)) for domain in arguments.domains}
    by_seed = sorted((row for rows in plans.values() for row in rows), key=lambda row: row[2])
    jobs = {key: job for *_, key, job in by_seed}
    if not arguments.report:
        _, failed = runner.run_jobs(jobs, work / "episodes", Bars())
        print(*failed.values(), sep="\n")
    for domain, rows in plans.items():
        print_table(domain, rows, runner.finished(jobs, work / "episodes"))


if __name__ == "__main__":
    main()
