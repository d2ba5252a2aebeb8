"""One camera's Optuna study: a family at a time, carrying the best forward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial
from sqlalchemy.exc import SQLAlchemyError

from gapkit.augment.camera.camera import Camera
from gapkit.errors import GapkitError
from gapkit.runs.cluster import on_cluster
from gapkit.runs.files import atomic_write, fingerprint
from gapkit.runs.progress import Progress
from gapkit.searches.objective import GapObjective, Scored
from gapkit.searches.proposals import propose
from gapkit.searches.results import Candidate, StageLoss
from gapkit.searches.space import Space

# A refinement must lower the loss by this much, or it has only overfitted the batch.
MIN_GAIN = 0.01


class _AlreadyLocked:
    """The run's own lock guards the journal, and unlike a lock file it dies with its process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_journal(path: Path) -> JournalStorage:
    if path.exists() and not (content := path.read_bytes()).endswith(b"\n"):
        atomic_write(path, content[: content.rfind(b"\n") + 1])  # A kill cut the last line short.
    return JournalStorage(JournalFileBackend(str(path), _AlreadyLocked()))  # type: ignore[arg-type]


def open_database(url: str) -> RDBStorage:
    """Open an Optuna database. Errors never repeat the URL, which may hold a password."""
    try:
        return RDBStorage(url)
    except ImportError as error:
        advice = 'for PostgreSQL, install the extra "postgres" and write postgresql+psycopg://'
        raise GapkitError(f"--storage needs its database's driver; {advice}") from error
    except (SQLAlchemyError, ValueError, RuntimeError) as error:
        cause = str(getattr(error, "orig", "it is not a database URL")).partition("\n")[0]
        raise GapkitError(f"--storage cannot be opened: {cause}") from None


def _scored(trial: FrozenTrial) -> Scored:
    camera, content = (trial.user_attrs[key] for key in ("camera", "content"))
    return Scored(Camera.from_dict(camera), trial.values[0], content)


@dataclass
class StagedStudy:
    storage: BaseStorage
    name: str
    objective: GapObjective
    seed: int
    progress: Progress
    suffix: str = ""  # makes the study's name unique in a shared database

    def __post_init__(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(
            storage=self.storage, study_name=self.name + self.suffix, load_if_exists=True
        )
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):
            self.study.tell(trial.number, state=TrialState.FAIL)
        self.losses: list[StageLoss] = []

    def _finished(self, stage: str) -> list[FrozenTrial]:
        trials = self.study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED])
        return [trial for trial in trials if trial.user_attrs["stage"] == stage]

    def _complete(self, trial: optuna.Trial, camera: Camera) -> None:
        scored = self.objective.score(camera)
        trial.set_user_attr("camera", camera.to_dict())
        trial.set_user_attr("content", scored.content)
        self.study.tell(trial, scored.loss)

    def _ask(self, stage: str) -> optuna.Trial:
        trial = self.study.ask()
        trial.set_user_attr("stage", stage)
        return trial

    def _report(self, stage: str, loss: float) -> None:
        self.losses.append(StageLoss(self.name, stage, loss))
        self.progress.say(f"{self.name}: {stage:<14} loss {loss:.3f}")

    def offer(self, stage: str, make: Callable[[], Camera], best: Scored | None = None) -> Scored:
        """Score one camera as a stage of its own, and return the better of it and `best`."""
        if not self._finished(f"({stage})"):
            camera = make()
            self._complete(self._ask(f"({stage})"), camera)
        scored = _scored(self._finished(f"({stage})")[0])
        best = best if best and best.loss <= scored.loss else scored
        self._report(stage, best.loss)
        return best

    def _sampler(self, family: str, index: int, refine: bool) -> BaseSampler:
        """A sampler seeded for each trial, so that a resumed study matches an unbroken one."""
        seed = int(fingerprint(self.seed, family, index)[:8], 16)
        return TPESampler(seed=seed, n_startup_trials=2) if refine else RandomSampler(seed=seed)

    def _precompute_statistics(self, space: Space, family: str, trials: int, best: Scored) -> None:
        """A family's random trials are independent, so a cluster can measure them all at once."""
        waiting = range(len(self._finished(family)), trials)
        drafts = (optuna.create_study(sampler=self._sampler(family, n, False)) for n in waiting)
        self.objective.precompute_statistics(
            [propose(draft.ask(), space.families[family], best.camera, False) for draft in drafts]
        )

    def _run_trial(self, space: Space, family: str, index: int, best: Scored, refine: bool) -> None:
        self.study.sampler = self._sampler(family, index, refine)
        trial = self._ask(family)
        camera = propose(trial, space.families[family], best.camera, refine)
        cheap = self.objective.estimates if refine else self.objective.lower_bounds
        for rung, loss in enumerate(cheap(camera, best)):
            trial.report(loss, rung)
            if loss >= best.loss - MIN_GAIN * refine:
                self.study.tell(trial, state=TrialState.PRUNED)
                return
        self._complete(trial, camera)

    def run(self, space: Space, best: Scored, trials: int, refine: bool) -> Scored:
        """Run `trials` trials for each family in turn, and return the best camera."""
        for number, family in enumerate(space.families if trials else []):
            if on_cluster() and not refine:
                self._precompute_statistics(space, family, trials, best)
            for index in range(trials):
                if len(self._finished(family)) <= index:
                    self._run_trial(space, family, index, best, refine)
                trial = self._finished(family)[index]
                threshold = best.loss - MIN_GAIN * refine
                if trial.state == TrialState.COMPLETE and trial.values[0] < threshold:
                    best = _scored(trial)
                done = number * trials + index + 1
                self.progress.advance("trials", done, len(space.families) * trials)
            self._report(family, best.loss)
        return best


def record_candidates(
    storage: BaseStorage, suffix: str, name: str, candidates: Sequence[Candidate]
) -> None:
    """Keep the candidates as a study with two objectives: their accuracy and their gap."""
    options: dict[str, Any] = {"directions": ["maximize", "minimize"], "load_if_exists": True}
    study = optuna.create_study(storage=storage, study_name=f"{name} (accuracy){suffix}", **options)
    choices: dict[str, Any] = {"candidate": CategoricalDistribution([c.name for c in candidates])}
    for candidate in candidates[len(study.trials) :]:
        values, params = [candidate.accuracy, candidate.gap], {"candidate": candidate.name}
        study.add_trial(create_trial(values=values, params=params, distributions=choices))
