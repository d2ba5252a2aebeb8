"""The loss of a camera, from cheap estimates up to the full gap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.feature_set import STATISTICS, TERMS, Features
from gapkit.gap.distances import combine, raw_terms, wasserstein
from gapkit.runs.cluster import distributed_map
from gapkit.runs.devices import pick_device
from gapkit.runs.parallel import parallel_map
from gapkit.searches.patch_grid import KeyedRender, PatchGrid, whole_statistics
from gapkit.searches.target import Target


@dataclass(frozen=True)
class Scored:
    camera: Camera
    loss: float
    content: list[float]  # for each domain, the part of its gap from the two embedding terms


class GapObjective:
    """The combined gap on a fixed batch of renders, of which the first `embedded` are embedded."""

    def __init__(
        self,
        keyed_renders: Sequence[KeyedRender],
        embedded: int,
        targets: Sequence[Target],
        extractor: FeatureExtractor,
    ) -> None:
        self.keyed_renders, self.embedded = keyed_renders, embedded
        self.targets, self.extractor, self.device = targets, extractor, extractor.device
        self._statistics_cache: dict[str, np.ndarray] = {}
        self._grids: tuple[Camera, list[PatchGrid]] | None = None

    def _statistics(self, camera: Camera) -> np.ndarray:
        if (key := str(camera.to_dict())) not in self._statistics_cache:
            self._statistics_cache[key] = whole_statistics(self.keyed_renders, camera, self.device)
        return self._statistics_cache[key]

    def precompute_statistics(self, cameras: Sequence[Camera]) -> None:
        """Compute and cache the statistics of many cameras in parallel."""
        keyed_renders, device = self.keyed_renders, self.extractor.device_name

        def statistics(camera: Camera) -> np.ndarray:
            return whole_statistics(keyed_renders, camera, pick_device(device))

        keys = (str(camera.to_dict()) for camera in cameras)
        results = distributed_map(statistics, cameras, device=device)
        self._statistics_cache.update(zip(keys, results, strict=True))

    def _loss(self, statistics: np.ndarray, content: Sequence[float]) -> float:
        terms = [
            wasserstein(statistics, target.features.statistics) / target.units[: len(STATISTICS)]
            for target in self.targets
        ]
        return float(combine(np.sum(terms, axis=1) / len(TERMS) + content))

    def lower_bounds(self, camera: Camera, best: Scored) -> Iterator[float]:
        """The loss if the embeddings matched exactly. Pruning on it changes no result."""
        yield self._loss(self._statistics(camera), [0] * len(self.targets))

    def estimates(self, camera: Camera, best: Scored) -> Iterator[float]:
        """The loss with `best`'s embedding terms: from patch grids, then from whole images."""
        if self._grids is None or self._grids[0] != best.camera:
            whole = self._statistics(best.camera)
            grids = PatchGrid.batches(self.keyed_renders, best.camera, whole, self.device)
            self._grids = best.camera, grids
        rough = parallel_map(
            lambda grid: grid.apply_camera_batch(camera)[1].cpu().numpy(), self._grids[1]
        )
        yield self._loss(np.concatenate(list(rough)), best.content)
        yield self._loss(self._statistics(camera), best.content)

    def score(self, camera: Camera) -> Scored:
        extractor = self.extractor
        _ = extractor.backbone  # Load it once, before the workers need it.

        def embed(batch: Sequence[KeyedRender]) -> np.ndarray:
            pictures = [
                apply_camera(render, camera, key, extractor.device) for render, key in batch
            ]
            return extractor.backbone.embed(pictures)

        batches = batched(self.keyed_renders[: self.embedded], self.extractor.batch_size)
        statistics = self._statistics(camera)
        embeddings = np.vstack(list(distributed_map(embed, batches, device=extractor.device_name)))
        rendered, content = Features(statistics, embeddings, len(statistics)), []
        for target in self.targets:
            terms = raw_terms(rendered, target.features) / target.units
            content.append(float(terms[len(STATISTICS) :].sum() / len(TERMS)))
        return Scored(camera, self._loss(statistics, content), content)
