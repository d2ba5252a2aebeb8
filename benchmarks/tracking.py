"""How well each term that a search could minimise ranks recipes by their accuracy.

    python benchmarks/tracking.py WORK [--recipes 20] [--only trainings|terms]

Each recipe is trained on renders alone and scored on `valid`. Its terms come from `train`, and the
labelled ones from five of its images. Weights are set on two domains and checked on the third.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import SIZE, Bench
from gapkit.cli.console import Bars
from harness import DOMAINS, once, searched
from scipy.optimize import nnls
from scipy.stats import spearmanr, zscore

from gapkit import Camera, Recipe
from gapkit.augment.frames import load
from gapkit.augment.objects import Build, Look
from gapkit.augment.scenes import Scene
from gapkit.augment.stages import Stage
from gapkit.augment.staging import shoot
from gapkit.augment.studio import Studio
from gapkit.data.folders import spaced
from gapkit.episodes.recipes import JITTER
from gapkit.episodes.runner import run_lessons
from gapkit.gap.distances import raw_terms, units
from gapkit.gap.features import Describer, Shot
from gapkit.gap.terms import DEFAULT_BACKBONE, Features
from gapkit.runs.devices import one_thread_a_worker
from gapkit.runs.executor import parallel_map
from gapkit.runs.progress import SILENT
from gapkit.searches.spotting import answers, look_where, spot
from gapkit.searches.transfer import Patches, Transfer

NAMES = ("day", "night", "peanut-jpg")
FREE, LABELLED = (
    ["gap", "uncovered", "unlike", "hidden", "look", "spotted probe"],
    ["probe", "size"],
)
SPOILERS = [
    {},
    {},
    {"blur": {"sigma_px": 2.5}},
    {"noise": {"read": 0.08}},
    {"saturation": {"gain": 0.1}},
]


def varied(found: Recipe, count: int) -> list[Recipe]:
    """The searched camera, jitter or none; spoilt or not; at any scale; recoloured or not."""
    [camera], rng, recipes = found.cameras.values(), np.random.default_rng(0), []
    bases = [camera.stages, camera.stages, Camera.from_dict({"stages": JITTER}).stages, {}]
    for number in range(count):
        stages = {**bases[number % 4], **Camera.from_dict({"stages": SPOILERS[number % 5]}).stages}
        zoom = round(2 ** rng.uniform(-2, 1), 2)
        objects = camera.labelled_scene.objects if rng.random() < 0.6 else {}
        scene = Scene(Stage({"zoom": (zoom / 1.25, zoom * 1.25)}), objects)
        recipes.append(replace(found, cameras={"varied": Camera(stages, scene=scene)}))
    return recipes


def probe(learnt: Patches, wanted: np.ndarray, asked: Patches, right: np.ndarray) -> float:
    """One less the correlation between a ridge probe's answers and where the objects are."""
    return 1 - float(np.corrcoef(answers(learnt, wanted, asked), right)[0, 1])


def terms_of(bench: Bench, found: Recipe, recipes: list[Recipe], device: str) -> dict:
    material, pool = bench.material, bench.domain.pool
    studio, five = Studio(material.renders[0], material.classes, SIZE), spaced(pool, 5)
    describer, classes = Describer(SIZE, DEFAULT_BACKBONE, None, device), studio.categories
    real = describer.features([Shot.plain(one.sample) for one in spaced(pool, 40)], SILENT)
    side = Build.of([load(one, SIZE) for one in five], classes[0]).side
    with one_thread_a_worker(describer.device):
        transfer, rows = Transfer(studio, pool, describer, 0), []
        labelled = transfer.photographs(five, on_objects=True)
        [searched_camera] = material.fitting(found).cameras.values()
        category, likeness = next(iter(spot(transfer, searched_camera).items()))
        wanted = look_where(transfer.real, likeness).difference
        for recipe in recipes:
            [camera] = material.fitting(recipe).cameras.values()
            frames = [
                shoot(studio, one, camera, one.sample.name) for one in spaced(studio.renders, 12)
            ]
            described = parallel_map(describer.rows, ([frame.pixels] for frame in frames))
            patches = transfer.patches(camera)
            objects, half = patches.shares(classes), len(patches.crops) // 2
            cut = half * patches.grid**2
            first = Patches(patches.features[:cut], patches.crops[:half])
            second = Patches(patches.features[cut:], patches.crops[half:])
            row = {
                "gap": (raw_terms(Features.from_rows(list(described)), real) / units(real)).mean(),
                "hidden": probe(first, objects[:cut], second, objects[cut:]),
                "look": np.linalg.norm(Look.of(frames, category).difference - wanted),
                "spotted probe": probe(patches, objects, transfer.real, likeness.clip(0.25, 1)),
                "probe": probe(patches, objects, labelled, labelled.shares(classes)),
                "size": abs(np.log(Build.of(frames, classes[0]).side / side)),
            }
            rows.append(row | transfer.terms(patches))
    return {name: [float(row[name]) for row in rows] for name in FREE + LABELLED}


def weighted(names: list[str], unseen: str, terms: dict, scores: dict) -> float:
    """No weight may be negative, as every term is meant to be minimised."""
    tables = {d: zscore(np.transpose([terms[d][name] for name in names])) for d in NAMES}
    seen = [domain for domain in NAMES if domain != unseen]
    weights, _ = nnls(
        np.vstack([tables[d] for d in seen]), -np.hstack([zscore(scores[d]) for d in seen])
    )
    return spearmanr(tables[unseen] @ weights, scores[unseen]).statistic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipes", type=int, default=20)
    parser.add_argument("--only", choices=["trainings", "terms"])
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    work, device, lessons, terms = arguments.work.resolve(), arguments.device, {}, {}
    for name in NAMES:
        bench = Bench(name, {"own": DOMAINS[name][0]}, device)
        found = Recipe.load(searched(name, work))
        recipes = varied(found, arguments.recipes)
        lessons[name] = dict(bench.lesson("recipe", 0, 0, recipe) for recipe in recipes)
        if arguments.only != "trainings":
            record = work / f"terms-{name}-{len(recipes)}.json"
            terms[name] = once(record, partial(terms_of, bench, found, recipes, device))
    if arguments.only != "terms":
        every = {key: lesson for own in lessons.values() for key, lesson in own.items()}
        done, _ = run_lessons(every, work / "episodes", Bars())
    if arguments.only:
        return
    scores = {name: [done[key].scores[""].headline for key in lessons[name]] for name in NAMES}
    rows = {
        term: [spearmanr(terms[d][term], scores[d]).statistic for d in NAMES]
        for term in FREE + LABELLED
    }
    own = {d: np.add(terms[d]["uncovered"], terms[d]["unlike"]) for d in NAMES}
    rows["uncovered + unlike, which sets the zoom"] = [
        spearmanr(own[d], scores[d]).statistic for d in NAMES
    ]
    for label, names in (
        ("weighted, without labels", FREE),
        ("weighted, with five labels", FREE + LABELLED),
    ):
        rows[label] = [weighted(names, domain, terms, scores) for domain in NAMES]
    print(f"| term | {' | '.join(NAMES)} |\n{'| --- ' * 4}|")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(f'{value:.2f}' for value in row)} |")


if __name__ == "__main__":
    main()
