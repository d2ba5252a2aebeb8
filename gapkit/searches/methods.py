"""The ways to search: for each domain's accuracy or gap, or the published random search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gapkit.augment.camera.camera import Camera
from gapkit.errors import MissingWeights
from gapkit.searches.accuracy import AccuracySearch, Options
from gapkit.searches.data import SearchData
from gapkit.searches.job import Job
from gapkit.searches.probes import ProbeRunner
from gapkit.searches.results import Ranking, StageLoss

RANDOM_BATCH = 32


@dataclass
class Found:
    cameras: dict[str, Camera] = field(default_factory=dict)
    losses: list[StageLoss] = field(default_factory=list)
    rankings: list[Ranking] = field(default_factory=list)
    diagnoses: dict[str, dict[str, Any]] = field(default_factory=dict)  # by class, for each domain


def gradient(job: Job, data: Mapping[str, SearchData], options: Options) -> Found:
    """Search each domain independently: for accuracy if it has `data`, and else for the gap."""
    found = Found()
    with ProbeRunner(job.state / "probes", job.progress) as runner:
        for name in job.targets:
            study = ""
            if name in data:
                try:
                    search = AccuracySearch(job, name, data[name], options, runner)
                    found.cameras[name], ranking, found.diagnoses[name] = search.run()
                    found.losses += search.losses
                    found.rankings.append(ranking)
                    continue
                except MissingWeights as error:
                    job.progress.say(f"{name}: fitting only a camera, as gapkit {error.cause}")
                    study = "no scene"  # as the first may hold a camera that was fitted to one
            found.cameras[name], losses = job.fit_and_refine(name, study)
            found.losses += losses
    return found


def random(job: Job) -> Found:
    """The staged random search of arXiv 2607.28796, for one camera that all domains share."""
    study = job.study("shared", list(job.targets.values()), RANDOM_BATCH, RANDOM_BATCH)
    best = study.run(job.space, study.offer("start", lambda: job.start), job.trials, refine=False)
    return Found({"shared": best.camera}, study.losses)
