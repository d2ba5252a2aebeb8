"""The loss of a camera, from cheap estimates up to the full gap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.feature_set import STATISTICS, TERMS, Features
from gapkit.gap.distances import combine, raw_terms, wasserstein
from gapkit.runs.cluster import distributed_map
from gapkit.runs.devices import pick_device
from gapkit.runs.parallel import chunks, parallel_map
from gapkit.searches.patch_grid import Exposure, PatchGrid, whole_statistics
from gapkit.searches.target import Target


@dataclass(frozen=True)
class Scored:
    camera: Camera
    loss: float
    content: list[float]  # for each domain, the part of its gap that the embeddings make


class GapObjective:
    """The combined gap on a fixed batch of renders, of which the first `embedded` are embedded."""

    def __init__(
        self,
        exposures: Sequence[Exposure],
        embedded: int,
        targets: Sequence[Target],
        extractor: FeatureExtractor,
    ) -> None:
        self.exposures, self.embedded = exposures, embedded
        self.targets, self.extractor, self.device = targets, extractor, extractor.device
        self._whole: dict[str, np.ndarray] = {}
        self._mosaics: tuple[Camera, list[PatchGrid]] | None = None

    def _statistics(self, camera: Camera) -> np.ndarray:
        if (key := str(camera.to_dict())) not in self._whole:
            self._whole[key] = whole_statistics(self.exposures, camera, self.device)
        return self._whole[key]

    def foresee(self, cameras: Sequence[Camera]) -> None:
        """Takes the statistics of many trials side by side."""
        exposures, device = self.exposures, self.extractor.device_name

        def statistics(camera: Camera) -> np.ndarray:
            return whole_statistics(exposures, camera, pick_device(device))

        keys = (str(camera.to_dict()) for camera in cameras)
        self._whole.update(
            zip(keys, distributed_map(statistics, cameras, device=device), strict=True)
        )

    def _loss(self, statistics: np.ndarray, content: Sequence[float]) -> float:
        terms = [
            wasserstein(statistics, target.features.statistics) / target.units[: len(STATISTICS)]
            for target in self.targets
        ]
        return float(combine(np.sum(terms, axis=1) / len(TERMS) + content))

    def lower_bounds(self, camera: Camera, best: Scored) -> Iterator[float]:
        """The loss if the embeddings matched: pruning on it changes no result."""
        yield self._loss(self._statistics(camera), [0] * len(self.targets))

    def estimates(self, camera: Camera, best: Scored) -> Iterator[float]:
        """The loss if the embeddings stayed as they are: from mosaics, then from whole pictures."""
        if self._mosaics is None or self._mosaics[0] != best.camera:
            whole = self._statistics(best.camera)
            mosaics = PatchGrid.batches(self.exposures, best.camera, whole, self.device)
            self._mosaics = best.camera, mosaics
        rough = parallel_map(
            lambda one: one.apply_camera_batch(camera)[1].cpu().numpy(), self._mosaics[1]
        )
        yield self._loss(np.concatenate(list(rough)), best.content)
        yield self._loss(self._statistics(camera), best.content)

    def score(self, camera: Camera) -> Scored:
        extractor = self.extractor
        _ = extractor.backbone  # It is loaded once, before the workers want it.

        def embed(batch: list[Exposure]) -> np.ndarray:
            pictures = [apply_camera(one, camera, key, extractor.device) for one, key in batch]
            return extractor.backbone.embed(pictures)

        batches = chunks(self.exposures[: self.embedded], self.extractor.batch_size)
        statistics = self._statistics(camera)
        embeddings = np.vstack(list(distributed_map(embed, batches, device=extractor.device_name)))
        ours = Features(statistics, embeddings, len(statistics))
        content = [
            float((raw_terms(ours, one.features) / one.units)[len(STATISTICS) :].sum() / len(TERMS))
            for one in self.targets
        ]
        return Scored(camera, self._loss(statistics, content), content)
