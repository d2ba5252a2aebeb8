"""The inputs of a search, and the steps that its methods share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from optuna.storages import BaseStorage

from gapkit.augment.camera.camera import Camera
from gapkit.features.extractor import FeatureExtractor
from gapkit.runs.files import fingerprint
from gapkit.runs.progress import Progress
from gapkit.searches.fit import fit
from gapkit.searches.objective import GapObjective
from gapkit.searches.patch_grid import draw_renders
from gapkit.searches.results import StageLoss
from gapkit.searches.space import Space
from gapkit.searches.study import StagedStudy, open_journal
from gapkit.searches.target import Target

REFINE_BATCH, REFINE_EMBEDDED = 96, 16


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
    database: BaseStorage | None = None

    @property
    def storage(self) -> tuple[BaseStorage, str]:
        """Optuna's storage, and the suffix that makes a study's name unique in it."""
        if self.database:
            return self.database, f"-{fingerprint(self.state.resolve())[:8]}"
        return open_journal(self.state / "optuna.log"), ""

    def study(self, name: str, targets: list[Target], batch: int, embedded: int) -> StagedStudy:
        keyed_renders, (storage, suffix) = (
            draw_renders(self.renders, batch, self.seed),
            self.storage,
        )
        objective = GapObjective(keyed_renders, embedded, targets, self.extractor)
        return StagedStudy(storage, name, objective, self.seed, self.progress, suffix)

    def fit(self, domain: str, rounds: int, checkpoint: str) -> Camera:
        """Fit a camera to the domain by gradient descent."""
        return fit(
            self.start,
            self.space.limits,
            self.renders,
            self.targets[domain],
            rounds=rounds,
            seed=self.seed,
            device=self.extractor.device,
            checkpoint=self.state / f"{checkpoint}-{list(self.targets).index(domain)}.pt",
            progress=self.progress,
        )

    def fit_and_refine(self, domain: str, variant: str = "") -> tuple[Camera, list[StageLoss]]:
        """Fit a camera to the domain, and refine it with Optuna. Each variant has its own study."""
        name = f"{domain} ({variant})" if variant else domain
        study = self.study(name, [self.targets[domain]], REFINE_BATCH, REFINE_EMBEDDED)
        fitted = partial(self.fit, domain, self.rounds, f"fit-{variant}".rstrip("-"))
        best = study.offer("fit", fitted, study.offer("start", lambda: self.start))
        return study.run(self.space, best, self.trials, refine=True).camera, study.losses
