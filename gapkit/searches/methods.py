"""The two ways to search: a fitted camera for each domain, or the published random search."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gapkit.augment.camera import Camera
from gapkit.augment.scenes import Scene
from gapkit.augment.staging import with_labels
from gapkit.augment.studio import Studio
from gapkit.data.labels.examples import Example
from gapkit.gap.features import Describer
from gapkit.runs.executor import parallel_map
from gapkit.runs.files import write_whole
from gapkit.runs.progress import Progress
from gapkit.searches.casting import Cast
from gapkit.searches.fit import fit
from gapkit.searches.mosaic import draw_exposures
from gapkit.searches.objective import GapObjective
from gapkit.searches.results import StageLoss
from gapkit.searches.space import Space
from gapkit.searches.study import StagedStudy, open_journal
from gapkit.searches.target import Target
from gapkit.searches.transfer import Transfer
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
    describer: Describer
    rounds: int
    trials: int
    seed: int
    state: Path
    progress: Progress
    scenes: frozenset[str]  # which of `scale` and `objects` to find
    casts: Mapping[str, Cast]

    def study(self, name: str, targets: list[Target], batch: int, embedded: int) -> StagedStudy:
        exposures = draw_exposures(self.renders, batch, self.seed)
        objective = GapObjective(exposures, embedded, targets, self.describer)
        journal = open_journal(self.state / "optuna.log")
        return StagedStudy(journal, name, objective, self.seed, self.progress)


def _fitted(job: Job, target: Target, rounds: int, checkpoint: str) -> Camera:
    return fit(
        *(job.start, job.space.limits, job.renders, target),
        rounds=rounds,
        seed=job.seed,
        device=job.describer.device,
        checkpoint=job.state / f"{checkpoint}.pt",
        progress=job.progress,
    )


def _scene(job: Job, name: str, number: int) -> Scene:
    """Through a rough camera, or the patches would differ in colour more than in scale."""
    if not hasattr(job.describer.backbone.model, "forward_intermediates"):
        job.progress.say(f"{name}: no zoom is sought, as {job.describer.name} gives no patches")
        return Scene()
    if not (record := job.state / f"zoom-{number}.json").exists():
        rough = _fitted(job, job.targets[name], math.ceil(job.rounds / 3), f"rough-{number}")
        cast = job.casts[name]
        transfer = Transfer(cast.studio, cast.photographs, job.describer, job.seed)
        write_whole(record, json.dumps(zoom_losses(transfer, rough, job.progress)))
    scale = scale_from(json.loads(record.read_bytes()))
    found = "{:g} to {:g}".format(*scale.ranges["zoom"]) if scale else "none"
    job.progress.say(f"{name}: zoom without labels: {found}")
    return Scene(scale)


def _staged(job: Job, studio: Studio, scene: Scene) -> Job:
    """Scale changes sharpness and noise, so the camera is fitted to the renders as they are set."""

    def stage(render: Example) -> np.ndarray:
        return studio.stage(render.sample, scene, f"{job.seed}/{render.sample.name}").pixels

    return replace(job, renders=list(parallel_map(stage, studio.renders)))


def gradient(job: Job) -> Found:
    """Domains share nothing, so each camera is the one that its domain would get alone."""
    cameras, losses = {}, []
    for number, (name, target) in enumerate(job.targets.items()):
        scene = _scene(job, name, number) if "scale" in job.scenes else Scene()
        own = _staged(job, job.casts[name].studio, scene) if scene else job
        study = own.study(name, [target], REFINE_BATCH, REFINE_EMBEDDED)
        fitted = partial(_fitted, own, target, job.rounds, f"fit-{number}")
        best = study.offer("fit", fitted, study.offer("start", lambda: job.start))
        camera = replace(
            study.run(job.space, best, job.trials, refine=True).camera, scene=scene or None
        )
        if "objects" in job.scenes:
            cast = job.casts[name]
            camera = with_labels(
                replace(camera, labelled_scene=Scene()), cast.studio, cast.labelled
            )
            camera = replace(
                camera, labelled_scene=camera.scenes["labelled_scene"].renamed(cast.aliases)
            )
            job.progress.say(f"{name}: objects fitted to {len(cast.labelled)} labelled images")
        cameras[name] = camera
        losses += study.losses
    return cameras, losses


def random(job: Job) -> Found:
    study = job.study("shared", list(job.targets.values()), RANDOM_BATCH, RANDOM_BATCH)
    best = study.run(job.space, study.offer("start", lambda: job.start), job.trials, refine=False)
    return {"shared": best.camera}, study.losses
