"""The two ways to search: a fitted camera for each domain, or the published random search."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gapkit.augment.camera import Camera
from gapkit.gap.features import Describer
from gapkit.runs.progress import Progress
from gapkit.searches.fit import fit
from gapkit.searches.mosaic import draw_exposures
from gapkit.searches.objective import GapObjective
from gapkit.searches.results import StageLoss
from gapkit.searches.space import Space
from gapkit.searches.study import StagedStudy, open_journal
from gapkit.searches.target import Target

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

    def study(self, name: str, targets: list[Target], batch: int, embedded: int) -> StagedStudy:
        exposures = draw_exposures(self.renders, batch, self.seed)
        objective = GapObjective(exposures, embedded, targets, self.describer)
        journal = open_journal(self.state / "optuna.log")
        return StagedStudy(journal, name, objective, self.seed, self.progress)


def gradient(job: Job) -> Found:
    """Domains share nothing, so each camera is the one that its domain would get alone."""
    cameras, losses = {}, []
    for number, (name, target) in enumerate(job.targets.items()):
        study = job.study(name, [target], REFINE_BATCH, REFINE_EMBEDDED)
        fitted = partial(
            fit,
            *(job.start, job.space.limits, job.renders, target),
            rounds=job.rounds,
            seed=job.seed,
            device=job.describer.device,
            checkpoint=job.state / f"fit-{number}.pt",
            progress=job.progress,
        )
        best = study.offer("fit", fitted, study.offer("start", lambda: job.start))
        cameras[name] = study.run(job.space, best, job.trials, refine=True).camera
        losses += study.losses
    return cameras, losses


def random(job: Job) -> Found:
    study = job.study("shared", list(job.targets.values()), RANDOM_BATCH, RANDOM_BATCH)
    best = study.run(job.space, study.offer("start", lambda: job.start), job.trials, refine=False)
    return {"shared": best.camera}, study.losses
