"""The default search of one domain: find the objects, fit candidates to them, and rank those.

It runs first without real labels, as an episode of `evaluate` may see no labels but its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.generic import JITTER, RANDOMISED
from gapkit.augment.fitting import RenderedObjects, SceneFit, display_frames, labelled_share
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import Stage
from gapkit.datasets.examples import Example
from gapkit.datasets.sampling import spaced
from gapkit.gap import diagnosis
from gapkit.runs.parallel import parallel_map
from gapkit.searches import estimation, ranking
from gapkit.searches.data import SearchData
from gapkit.searches.job import Job
from gapkit.searches.probes import ProbeRunner, Probes
from gapkit.searches.report import candidate_gap
from gapkit.searches.results import GENERIC_JITTER, UNAUGMENTED, Candidate, Ranking, StageLoss
from gapkit.searches.study import record_candidates

FITTED, MIXED, NOT_RECOLOURED, WIDE = "fitted", "mixed", "fitted, not recoloured", "randomised"
TO_LABELS = ", from labels"
MIX_WEIGHTS = {WIDE: 0.3, GENERIC_JITTER: 0.25}
PHOTOGRAPHS, COMPOSED_RENDERS = 16, 160
ENOUGH_LABELLED = 8  # with fewer labelled photographs, pseudo-labels still count in the ranking

Cameras = dict[str, Camera]


@dataclass(frozen=True)
class Options:
    scenes: frozenset[str]  # which of `scale` and `objects` to find
    is_restricted: bool  # whether the user limited the stages, so that only fitted cameras may win
    budget: float  # the probes' steps, over their usual number


def _sample(examples: list[Example], count: int) -> list[Example]:
    indices = np.linspace(0, len(examples) - 1, min(count, len(examples)))
    return [examples[index] for index in indices.round().astype(int)]


def _mildly_stretched(scale: Stage | None) -> Stage | None:
    """Objects may differ in shape by their pose alone, and a stretch would then distort them."""
    if not (scale and "stretch" in scale.ranges):
        return scale
    low, high = np.sqrt(scale.ranges["stretch"]).tolist()
    return Stage({**scale.ranges, "stretch": (min(low, 1), max(high, 1))}).rounded()


class AccuracySearch:
    def __init__(
        self, job: Job, domain: str, data: SearchData, options: Options, runner: ProbeRunner
    ) -> None:
        self.job, self.domain, self.data, self.options = job, domain, data, options
        self.renders, self.losses = RenderedObjects(data.compositor), list[StageLoss]()
        prefix, device = f"{list(job.targets).index(domain)}-", job.extractor.device_name
        self.probes = Probes(runner, prefix, data.compositor, options.budget, job.seed, device)
        self.photographs = _sample(data.photographs, PHOTOGRAPHS)
        # Labelled photographs that are predicted on anyway come first.
        samples = {photograph.sample for photograph in self.photographs}
        shared = [example for example in data.labelled if example.sample in samples]
        self.labelled = [*dict.fromkeys(shared + _sample(data.labelled, PHOTOGRAPHS))][:PHOTOGRAPHS]

    def _job_after(self, scene: Scene) -> Job:
        """A scene changes sharpness, noise and colours, so a camera is fitted to its output."""
        compositor, seed = self.data.compositor, self.job.seed

        def compose(render: Example) -> np.ndarray:
            return compositor.compose(render.sample, scene, f"{seed}/{render.sample.title}").pixels

        composed = parallel_map(compose, spaced(compositor.renders, COMPOSED_RENDERS))
        return replace(self.job, renders=list(composed))

    def _rough_camera(self, scene: Scene) -> Camera:
        return self._job_after(scene).fit(self.domain, math.ceil(self.job.rounds / 4), "rough")

    @cached_property
    def _pseudo_labels(self) -> estimation.PseudoLabels:
        compositor, extractor = self.data.compositor, self.job.extractor
        if compositor.renders[0].task.pixel_exact:
            return estimation.probed_masks(self.photographs, compositor, self.job.start, extractor)
        return estimation.located_boxes(self.probes, self.photographs, self.renders, extractor)

    def _layout(self, fit: SceneFit) -> Scene:
        scale = fit.scale if "scale" in self.options.scenes else None
        background = fit.background if "objects" in self.options.scenes else None
        return Scene.of(scale=scale, background=background)

    def _recoloured(self, fit: SceneFit, camera: Camera) -> Scene:
        objects = "objects" in self.options.scenes and fit.objects(camera, self._layout(fit))
        return self._layout(fit).with_stages(objects=objects or None)

    def _fitted(self, fit: SceneFit, rough: Camera, study: str) -> Camera:
        """Recolour through the rough camera, fit the camera to that, and recolour through it."""
        job = self._job_after(self._recoloured(fit, rough))
        camera, losses = job.fit_and_refine(self.domain, study)
        self.losses += losses
        return replace(camera, scene=self._recoloured(fit, camera) or None)

    def _generic(self, fit: SceneFit) -> Cameras:
        plain, scale = self.job.start, self._layout(fit).stages.get(("scale", None))
        scene = Scene.of(scale=_mildly_stretched(scale)) or None
        wide = {WIDE: replace(RANDOMISED.with_stages(plain.stages), scene=scene)}
        baselines = {GENERIC_JITTER: JITTER.with_stages(plain.stages), UNAUGMENTED: plain}
        return baselines if self.options.is_restricted else wide | baselines

    def _with_mixed(self, fitted: Camera, generic: Cameras) -> Cameras:
        if self.options.is_restricted:
            return {FITTED: fitted}
        mix = {name: replace(generic[name], weight=weight) for name, weight in MIX_WEIGHTS.items()}
        return {FITTED: fitted, MIXED: replace(fitted, mix=mix)}

    def _candidates_without_labels(self) -> Cameras:
        estimate = self._pseudo_labels
        fit = SceneFit(self.renders, estimate.frames, is_pseudo=True, size_bias=estimate.size_bias)
        fitted = self._fitted(fit, self._rough_camera(self._layout(fit)), "")
        candidates = self._with_mixed(fitted, generic := self._generic(fit))
        if fitted.scene and fitted.scene.classes:
            candidates[NOT_RECOLOURED] = replace(fitted, scene=self._layout(fit) or None)
        return candidates | generic

    def _candidates_with_labels(self, unlabelled: Camera) -> Cameras:
        fit = SceneFit(self.renders, display_frames(self.data.labelled, self.probes.size))
        fitted = self._fitted(fit, unlabelled, "labelled")
        # `train` refits a `labelled_scene` with every stage, so it is for searches that recolour.
        if fitted.scene and "objects" in self.options.scenes:
            scene = replace(fitted.scene, probability=labelled_share(self.data.labelled, fit))
            fitted = replace(fitted, scene=unlabelled.scene, labelled_scene=scene)
        candidates = self._with_mixed(fitted, self._generic(fit))
        return {name + TO_LABELS: camera for name, camera in candidates.items()}

    def _choose(self, accuracies: Mapping[str, float], true_share: float = 0) -> str:
        restricted = self.options.is_restricted
        eligible = [name for name in accuracies if not restricted or name.startswith(FITTED)]
        preferred = (FITTED if restricted else MIXED) + TO_LABELS * bool(true_share)
        return ranking.chosen(accuracies, eligible, preferred, true_share)

    def _diagnosis(self, estimate: estimation.PseudoLabels) -> dict[str, Any]:
        classes, renders = self.data.compositor.classes, self.renders.frames
        if len(self.data.labelled) >= min(ENOUGH_LABELLED, len(self.data.photographs)):
            real = display_frames(self.data.labelled, self.probes.size)
            return diagnosis.compare_classes(renders, real, classes)
        found = diagnosis.compare_classes(renders, estimate.frames, classes, estimate.size_bias)
        return found | {"estimated": True}

    def run(self) -> tuple[Camera, Ranking, dict[str, Any]]:
        """Return the chosen camera, the ranking, and the diagnosis of the renders by class."""
        classes, count = len(self.data.compositor.classes), len(self.photographs)
        images = [*{e.sample: e for e in (*self.photographs, *self.labelled)}.values()]
        candidates = self._candidates_without_labels()
        predicted = self.probes.predictions("ranking recipes", candidates, images)

        def pseudo_accuracies() -> dict[str, float]:
            on_photographs = {name: found[:count] for name, found in predicted.items()}
            return ranking.pseudo_accuracies(on_photographs, self._pseudo_labels, classes)

        winner = self._choose(accuracies := pseudo_accuracies())
        estimate = self._pseudo_labels.with_classes(predicted.values())
        # An empty `labelled_scene` lets `train` and `evaluate` fit one to their own labels.
        refitted = Scene() if "objects" in self.options.scenes else None
        camera = unlabelled = replace(candidates[winner], labelled_scene=refitted)
        weight = min(len(self.labelled) / min(ENOUGH_LABELLED, count), 1)
        if self.labelled:
            candidates |= (more := self._candidates_with_labels(candidates[FITTED]))
            predicted |= self.probes.predictions("ranking with labels", more, images)
            accuracies = pseudo_accuracies() if weight < 1 else dict.fromkeys(candidates, 0.0)
            truths = [frame.labels for frame in display_frames(self.labelled, self.probes.size)]
            for name, found in predicted.items():
                by_sample = dict(zip((image.sample for image in images), found, strict=True))
                on_labelled = [by_sample[example.sample] for example in self.labelled]
                true = ranking.accuracy(truths, on_labelled, classes)
                accuracies[name] += weight * (true - accuracies[name])
            camera = candidates[winner := self._choose(accuracies, weight)]
            camera = replace(camera, without_labels=unlabelled)

        target, compositor = self.job.targets[self.domain], self.data.compositor
        rows = [
            Candidate(
                name, accuracies[name], candidate_gap(c, compositor, target, self.job.extractor)
            )
            for name, c in candidates.items()
        ]
        record_candidates(*self.job.storage, self.domain, rows)
        metric = "mIoU" if compositor.renders[0].task.pixel_exact else "AP50"
        evidence = len(self.labelled), count if weight < 1 else 0
        ranked = Ranking(self.domain, winner, rows, metric, *evidence)
        own_names = self.data.own_names
        camera = camera.changed(lambda c: c.with_scenes(lambda scene: scene.renamed(own_names)))
        return camera, ranked, self._diagnosis(estimate)
