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
from gapkit.augment.fitting import fit_scene, recolouring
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
from gapkit.searches.linear_probe import unlike_looks
from gapkit.searches.objective import GapObjective
from gapkit.searches.patch_grid import draw_exposures
from gapkit.searches.results import StageLoss
from gapkit.searches.space import Space
from gapkit.searches.study import StagedStudy, open_journal
from gapkit.searches.target import Target
from gapkit.searches.zoom import scale_from, zoom_losses

Found = tuple[dict[str, Camera], list[StageLoss]]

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
    state: Path
    progress: Progress
    scenes: frozenset[str]  # which of `scale` and `objects` to find
    casts: Mapping[str, SearchData]
    database: BaseStorage | None = None

    def study(self, name: str, targets: list[Target], batch: int, embedded: int) -> StagedStudy:
        exposures = draw_exposures(self.renders, batch, self.seed)
        objective = GapObjective(exposures, embedded, targets, self.extractor)
        if self.database:
            suffix = f"-{fingerprint(self.state.resolve())[:8]}"
            return StagedStudy(self.database, name, objective, self.seed, self.progress, suffix)
        journal = open_journal(self.state / "optuna.log")
        return StagedStudy(journal, name, objective, self.seed, self.progress)


def _fitted(job: Job, target: Target, rounds: int, checkpoint: str) -> Camera:
    return fit(
        *(job.start, job.space.limits, job.renders, target),
        rounds=rounds,
        seed=job.seed,
        device=job.extractor.device,
        checkpoint=job.state / f"{checkpoint}.pt",
        progress=job.progress,
    )


def _survey(job: Job, name: str, number: int) -> dict[str, Any]:
    """Through a rough camera, or the patches would differ in colour more than in anything else."""
    rough = _fitted(job, job.targets[name], math.ceil(job.rounds / 3), f"rough-{number}")
    cast = job.casts[name]
    transfer = PatchFeatures(cast.compositor, cast.photographs, job.extractor, job.seed)
    looks = (
        unlike_looks(transfer, rough) if "objects" in job.scenes and cast.compositor.classes else {}
    )
    rough = replace(rough, scene=Scene.of(objects=recolouring(cast.compositor, rough, None, looks)))
    return {
        "looks": [(n, look.difference.tolist(), look.spread) for n, look in looks.items()],
        "losses": zoom_losses(transfer, rough, job.progress) if "scale" in job.scenes else [],
    }


def _without_labels(
    job: Job, name: str, number: int
) -> tuple[Stage | None, dict[int, ColourStats]]:
    """The scale of the photographs, and the look of their objects."""
    if not job.scenes:
        return None, {}
    if not hasattr(job.extractor.backbone.model, "forward_intermediates"):
        job.progress.say(f"{name}: no scene is sought, as {job.extractor.name} gives no patches")
        return None, {}
    found = once(job.state / f"scene-{number}.json", partial(_survey, job, name, number))
    scale = scale_from(found["losses"]) if found["losses"] else None
    looks = {
        n: ColourStats(np.array(difference), spread) for n, difference, spread in found["looks"]
    }
    zoom = "{:g} to {:g}".format(*scale.ranges["zoom"]) if scale else "none"
    classes = ", ".join(job.casts[name].compositor.classes[n] for n in looks) or "none"
    job.progress.say(f"{name}: without labels, zoom: {zoom}; classes to recolour: {classes}")
    return scale, looks


def _with_objects(job: Job, name: str, camera: Camera, looks: dict[int, ColourStats]) -> Camera:
    cast = job.casts[name]
    if looks:
        scale = camera.scene.stages.get(("scale", None)) if camera.scene else None
        camera = replace(
            camera,
            scene=Scene.of(scale=scale, objects=recolouring(cast.compositor, camera, scale, looks)),
        )
    camera = fit_scene(replace(camera, labelled_scene=Scene()), cast.compositor, cast.labelled)
    count = len({one.sample.path for one in cast.labelled})
    job.progress.say(f"{name}: objects fitted to {count} labelled images")
    scenes: dict = {kind: scene.renamed(cast.aliases) for kind, scene in camera.scenes.items()}
    return replace(camera, **scenes)


def _staged(job: Job, compositor: SceneCompositor, scene: Scene) -> Job:
    """Scale changes sharpness and noise, so the camera is fitted to the renders as they are set."""

    def stage(render: Example) -> np.ndarray:
        return compositor.compose(render.sample, scene, f"{job.seed}/{render.sample.title}").pixels

    return replace(job, renders=list(parallel_map(stage, compositor.renders)))


def gradient(job: Job) -> Found:
    """Domains share nothing, so each camera is the one that its domain would get alone."""
    cameras, losses = {}, []
    for number, (name, target) in enumerate(job.targets.items()):
        scale, looks = _without_labels(job, name, number)
        scene = Scene.of(scale=scale)
        own = _staged(job, job.casts[name].compositor, scene) if scene else job
        study = own.study(name, [target], REFINE_BATCH, REFINE_EMBEDDED)
        fitted = partial(_fitted, own, target, job.rounds, f"fit-{number}")
        best = study.offer("fit", fitted, study.offer("start", lambda: job.start))
        camera = replace(
            study.run(job.space, best, job.trials, refine=True).camera, scene=scene or None
        )
        cameras[name] = (
            _with_objects(job, name, camera, looks) if "objects" in job.scenes else camera
        )
        losses += study.losses
    return cameras, losses


def random(job: Job) -> Found:
    study = job.study("shared", list(job.targets.values()), RANDOM_BATCH, RANDOM_BATCH)
    best = study.run(job.space, study.offer("start", lambda: job.start), job.trials, refine=False)
    return {"shared": best.camera}, study.losses
