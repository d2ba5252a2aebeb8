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
from gapkit.augment.fitting import render_frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import ColourStats, size_stats
from gapkit.augment.stages import Stage
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced
from gapkit.episodes.recipes import JITTER
from gapkit.episodes.runner import run_jobs
from gapkit.features.extractor import FeatureExtractor, ImageView
from gapkit.features.feature_set import DEFAULT_BACKBONE, Features
from gapkit.features.patches import Patches, PatchFeatures
from gapkit.gap.distances import raw_terms, units
from gapkit.runs.devices import one_thread_per_worker
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import SILENT
from gapkit.searches.linear_probe import detect_objects, detected_colour, probe_scores

NAMES = ("day", "night", "peanut-jpg")
UNLABELLED = ["gap", "uncovered", "unlike", "hidden", "look", "spotted probe"]
LABELLED = ["probe", "size"]
DEGRADATIONS = [
    {},
    {},
    {"blur": {"sigma_px": 2.5}},
    {"noise": {"read": 0.08}},
    {"saturation": {"gain": 0.1}},
]


def varied(found: Recipe, count: int) -> list[Recipe]:
    """Vary the camera (searched, jitter or none), a degradation, the zoom and the recolouring."""
    [camera], rng, recipes = found.cameras.values(), np.random.default_rng(0), []
    bases = [camera.stages, camera.stages, Camera.from_dict({"stages": JITTER}).stages, {}]
    for number in range(count):
        stages = {
            **bases[number % 4],
            **Camera.from_dict({"stages": DEGRADATIONS[number % 5]}).stages,
        }
        zoom = round(2 ** rng.uniform(-2, 1), 2)
        fitted = camera.labelled_scene.stages if rng.random() < 0.6 else {}
        objects = {name: stage for (_, name), stage in fitted.items() if name}
        scene = Scene.of(scale=Stage({"zoom": (zoom / 1.25, zoom * 1.25)}), objects=objects)
        recipes.append(replace(found, cameras={"varied": Camera(stages, scene=scene)}))
    return recipes


def probe(train: Patches, targets: np.ndarray, query: Patches, truth: np.ndarray) -> float:
    """One minus the correlation between a ridge probe's scores and where the objects are."""
    return 1 - float(np.corrcoef(probe_scores(train, targets, query), truth)[0, 1])


def terms_of(bench: Bench, found: Recipe, recipes: list[Recipe], device: str) -> dict:
    data, pool = bench.data, bench.domain.pool
    compositor, five = SceneCompositor(data.renders[0], data.classes, SIZE), spaced(pool, 5)
    extractor = FeatureExtractor(SIZE, DEFAULT_BACKBONE, None, device)
    classes = compositor.categories
    views = [ImageView.plain(example.sample) for example in spaced(pool, 40)]
    real = extractor.features(views, SILENT)
    side = size_stats([load_frame(example, SIZE) for example in five], classes[0]).side
    with one_thread_per_worker(extractor.device):
        patch_features, rows = PatchFeatures(compositor, pool, extractor, 0), []
        labelled = patch_features.photographs(five, on_objects=True)
        [searched_camera] = found.without_labels().for_classes(data.labelled).cameras.values()
        category, scores = next(iter(detect_objects(patch_features, searched_camera).items()))
        wanted = detected_colour(patch_features.real, scores).difference
        for recipe in recipes:
            [camera] = recipe.without_labels().for_classes(data.labelled).cameras.values()
            frames = [
                render_frame(compositor, render, camera, render.sample.name)
                for render in spaced(compositor.renders, 12)
            ]
            feature_rows = parallel_map(extractor.rows, ([frame.pixels] for frame in frames))
            patches = patch_features.patches(camera)
            objects, half = patches.coverage(classes), len(patches.crops) // 2
            cut = half * patches.grid**2
            first = Patches(patches.features[:cut], patches.crops[:half])
            second = Patches(patches.features[cut:], patches.crops[half:])
            row = {
                "gap": (
                    raw_terms(Features.from_rows(list(feature_rows)), real) / units(real)
                ).mean(),
                "hidden": probe(first, objects[:cut], second, objects[cut:]),
                "look": np.linalg.norm(ColourStats.of(frames, category).difference - wanted),
                "spotted probe": probe(patches, objects, patch_features.real, scores.clip(0.25, 1)),
                "probe": probe(patches, objects, labelled, labelled.coverage(classes)),
                "size": abs(np.log(size_stats(frames, classes[0]).side / side)),
            }
            rows.append(row | patch_features.terms(patches))
    return {name: [float(row[name]) for row in rows] for name in UNLABELLED + LABELLED}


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
    work, device, jobs, terms = arguments.work.resolve(), arguments.device, {}, {}
    for name in NAMES:
        bench = Bench(name, {"own": DOMAINS[name][0]}, device)
        found = Recipe.load(searched(name, work))
        recipes = varied(found, arguments.recipes)
        jobs[name] = dict(bench.job("recipe", 0, 0, recipe) for recipe in recipes)
        if arguments.only != "trainings":
            record = work / f"terms-{name}-{len(recipes)}.json"
            terms[name] = once(record, partial(terms_of, bench, found, recipes, device))
    if arguments.only != "terms":
        every = {key: job for domain_jobs in jobs.values() for key, job in domain_jobs.items()}
        done, _ = run_jobs(every, work / "episodes", Bars())
    if arguments.only:
        return
    scores = {name: [done[key].scores[""].headline for key in jobs[name]] for name in NAMES}
    rows = {
        term: [spearmanr(terms[d][term], scores[d]).statistic for d in NAMES]
        for term in UNLABELLED + LABELLED
    }
    zoom_loss = {d: np.add(terms[d]["uncovered"], terms[d]["unlike"]) for d in NAMES}
    rows["uncovered + unlike, which sets the zoom"] = [
        spearmanr(zoom_loss[d], scores[d]).statistic for d in NAMES
    ]
    for label, names in (
        ("weighted, without labels", UNLABELLED),
        ("weighted, with five labels", UNLABELLED + LABELLED),
    ):
        rows[label] = [weighted(names, domain, terms, scores) for domain in NAMES]
    print(f"| term | {' | '.join(NAMES)} |\n{'| --- ' * 4}|")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(f'{value:.2f}' for value in row)} |")


if __name__ == "__main__":
    main()
