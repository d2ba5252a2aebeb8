"""The two ways to search: a fitted camera for each domain, or the published random search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from optuna.storages import BaseStorage

from gapkit.augment.camera.camera import Camera
from gapkit.augment.fitting import fit_recolouring, fit_scene
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import ColourStats
from gapkit.augment.stages import Stage
from gapkit.datasets.examples import Example
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.patches import PatchFeatures
from gapkit.runs.files import fingerprint, once
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.searches.data import SearchData
from gapkit.searches.fit import fit
from gapkit.searches.linear_probe import mismatched_colours
from gapkit.searches.objective import GapObjective
from gapkit.searches.patch_grid import draw_renders
from gapkit.searches.results import StageLoss
from gapkit.searches.space import Space
from gapkit.searches.study import StagedStudy, open_journal
from gapkit.searches.target import Target
from gapkit.searches.zoom import scale_from, zoom_losses

CamerasAndLosses = tuple[dict[str, Camera], list[StageLoss]]

REFINE_BATCH, REFINE_EMBEDDED = 96, 16
RANDOM_BATCH = 32


@dataclass(frozen=True)
class Job:
    start: Camera
    space: Space
    renders: list[np.ndarray]
    targets: Mapping[str, Target]
    extractor: FeatureExtractor
    rounds: int
    trials: int
    seed: int
    state: Path  # the folder for checkpoints and the Optuna journal
    progress: Progress
    scenes: frozenset[str]  # which of `scale` and `objects` to find
    data: Mapping[str, SearchData]
    database: BaseStorage | None = None

    def study(self, name: str, targets: list[Target], batch: int, embedded: int) -> StagedStudy:
        keyed_renders = draw_renders(self.renders, batch, self.seed)
        objective = GapObjective(keyed_renders, embedded, targets, self.extractor)
        if self.database:
            suffix = f"-{fingerprint(self.state.resolve())[:8]}"
            return StagedStudy(self.database, name, objective, self.seed, self.progress, suffix)
        journal = open_journal(self.state / "optuna.log")
        return StagedStudy(journal, name, objective, self.seed, self.progress)


def _fit_camera(job: Job, target: Target, rounds: int, checkpoint: str) -> Camera:
    return fit(
        job.start,
        job.space.limits,
        job.renders,
        target,
        rounds=rounds,
        seed=job.seed,
        device=job.extractor.device,
        checkpoint=job.state / f"{checkpoint}.pt",
        progress=job.progress,
    )


def _estimate_scene(job: Job, name: str, number: int) -> dict[str, Any]:
    """Estimate object colours and each zoom's loss without labels, in a form that JSON can hold.

    A rough camera is fitted first, or the patches would differ mainly in overall colour.
    """
    rough = _fit_camera(job, job.targets[name], math.ceil(job.rounds / 3), f"rough-{number}")
    data, colours = job.data[name], {}
    patch_features = PatchFeatures(data.compositor, data.photographs, job.extractor, job.seed)
    if "objects" in job.scenes and data.compositor.classes:
        colours = mismatched_colours(patch_features, rough)
    objects = fit_recolouring(data.compositor, rough, None, colours)
    rough = replace(rough, scene=Scene.of(objects=objects))
    return {
        # The colours, under the key that existing run folders use.
        "looks": [(n, colour.difference.tolist(), colour.spread) for n, colour in colours.items()],
        "losses": zoom_losses(patch_features, rough, job.progress) if "scale" in job.scenes else [],
    }


def _without_labels(
    job: Job, name: str, number: int
) -> tuple[Stage | None, dict[int, ColourStats]]:
    """The `scale` stage, and the real colour of each class that needs recolouring."""
    if not job.scenes:
        return None, {}
    if not hasattr(job.extractor.backbone.model, "forward_intermediates"):
        job.progress.say(f"{name}: no scene search, as {job.extractor.name} has no patch features")
        return None, {}
    found = once(job.state / f"scene-{number}.json", partial(_estimate_scene, job, name, number))
    scale = scale_from(found["losses"]) if found["losses"] else None
    colours = {
        n: ColourStats(np.array(difference), spread) for n, difference, spread in found["looks"]
    }
    zoom = "{:g} to {:g}".format(*scale.ranges["zoom"]) if scale else "none"
    classes = ", ".join(job.data[name].compositor.classes[n] for n in colours) or "none"
    job.progress.say(f"{name}: without labels, zoom: {zoom}; classes to recolour: {classes}")
    return scale, colours


def _with_objects(job: Job, name: str, camera: Camera, colours: dict[int, ColourStats]) -> Camera:
    """Add the `objects` stage found without labels, and fit `labelled_scene` to any labels."""
    data = job.data[name]
    if colours:
        scale = camera.scene.stages.get(("scale", None)) if camera.scene else None
        objects = fit_recolouring(data.compositor, camera, scale, colours)
        camera = replace(camera, scene=Scene.of(scale=scale, objects=objects))
    camera = fit_scene(replace(camera, labelled_scene=Scene()), data.compositor, data.labelled)
    count = len({example.sample.path for example in data.labelled})
    job.progress.say(f"{name}: objects fitted to {count} labelled images")
    scenes: dict = {kind: scene.renamed(data.aliases) for kind, scene in camera.scenes.items()}
    return replace(camera, **scenes)


def _with_composed_renders(job: Job, compositor: SceneCompositor, scene: Scene) -> Job:
    """Scaling changes sharpness and noise, so the camera is fitted to the scaled renders."""

    def compose(render: Example) -> np.ndarray:
        return compositor.compose(render.sample, scene, f"{job.seed}/{render.sample.title}").pixels

    return replace(job, renders=list(parallel_map(compose, compositor.renders)))


def gradient(job: Job) -> CamerasAndLosses:
    """Fit a camera to each domain independently, and refine it with Optuna."""
    cameras, losses = {}, []
    for number, (name, target) in enumerate(job.targets.items()):
        scale, colours = _without_labels(job, name, number)
        scene = Scene.of(scale=scale)
        domain_job = _with_composed_renders(job, job.data[name].compositor, scene) if scene else job
        study = domain_job.study(name, [target], REFINE_BATCH, REFINE_EMBEDDED)
        fitted = partial(_fit_camera, domain_job, target, job.rounds, f"fit-{number}")
        best = study.offer("fit", fitted, study.offer("start", lambda: job.start))
        best = study.run(job.space, best, job.trials, refine=True)
        camera = replace(best.camera, scene=scene or None)
        if "objects" in job.scenes:
            camera = _with_objects(job, name, camera, colours)
        cameras[name] = camera
        losses += study.losses
    return cameras, losses


def random(job: Job) -> CamerasAndLosses:
    """The staged random search of arXiv 2607.28796, for one camera that all domains share."""
    study = job.study("shared", list(job.targets.values()), RANDOM_BATCH, RANDOM_BATCH)
    best = study.run(job.space, study.offer("start", lambda: job.start), job.trials, refine=False)
    return {"shared": best.camera}, study.losses
