"""How well a model trained on a camera's renders should carry over, judged patch by patch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment import jitter
from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.fitting import render_frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.examples import Example
from gapkit.features.extractor import FeatureExtractor
from gapkit.runs.parallel import chunks, parallel_map
from gapkit.tasks.registry import task_of

CROP_SHARE = 0.3  # of the long side: small enough that an object spans several patches
RENDER_CROPS, REAL_CROPS = 20, 48
MOSTLY = 0.6  # of a patch, for it to count as an object's


def _covered(frame: Frame, categories: Sequence[int]) -> np.ndarray:
    return task_of(frame.labels).region(frame.labels, frame.pixels.shape, categories, 0.8)


@dataclass(frozen=True)
class Patches:
    features: np.ndarray  # (n, d), crop by crop and row by row
    crops: Sequence[Frame]

    @property
    def grid(self) -> int:
        return math.isqrt(len(self.features) // len(self.crops))

    def shares(self, categories: Sequence[int]) -> np.ndarray:
        """(n,): how much of each patch the objects of these classes cover."""
        covers = (_covered(crop, categories).astype(np.float32) for crop in self.crops)
        size = self.grid, self.grid
        return np.ravel([cv2.resize(one, size, interpolation=cv2.INTER_AREA) for one in covers])


def _unit(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    centred = features - centre
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)


class PatchFeatures:
    def __init__(
        self,
        compositor: SceneCompositor,
        real: Sequence[Example],
        extractor: FeatureExtractor,
        seed: int,
    ) -> None:
        self.compositor, self.extractor, self.seed = compositor, extractor, seed
        self.real = self.photographs(real, on_objects=False)

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.patches(plain_camera(self.compositor.renders[0].sample.linear)).features.mean(0)

    def _embedded(
        self, compositor: SceneCompositor, camera: Camera, count: int, on_objects: bool
    ) -> Patches:
        """The same renders and random draws for every camera, so that only the camera differs."""
        side = max(round(CROP_SHARE * compositor.size), 8)
        order = np.resize(
            np.random.default_rng(self.seed).permutation(len(compositor.renders)), count
        )

        def embed(numbers: list[int]) -> tuple[np.ndarray, list[Frame]]:
            crops = []
            for n in numbers:
                frame = render_frame(
                    compositor, compositor.renders[order[n]], camera, f"{self.seed}/{n}"
                )
                window = min(side, *frame.size)
                rng = np.random.default_rng([self.seed, n])
                crops.append(jitter.crop(frame, (window, window), rng, on_objects))
            grids = self.extractor.backbone.patches([crop.pixels for crop in crops])
            return grids.reshape(-1, grids.shape[-1]), crops

        batches = parallel_map(embed, chunks(range(count), self.extractor.batch_size))
        features, crops = zip(*batches, strict=True)
        return Patches(np.concatenate(features), [crop for own in crops for crop in own])

    def photographs(self, real: Sequence[Example], on_objects: bool) -> Patches:
        compositor = SceneCompositor(real, self.compositor.classes, self.compositor.size)
        return self._embedded(
            compositor, plain_camera(real[0].sample.linear), REAL_CROPS, on_objects
        )

    def patches(self, camera: Camera, count: int = RENDER_CROPS) -> Patches:
        return self._embedded(self.compositor, camera, count, on_objects=True)

    def terms(self, ours: Patches) -> dict[str, float]:
        """Lower is better. Each set is centred on its own mean, which is most of its content."""
        real, on_objects = self.real.features, ours.shares(self.compositor.categories) > MOSTLY
        alike = _unit(ours.features, self._centre) @ _unit(real, real.mean(0)).T
        return {
            # Real patches that no render resembles: it rises where variety collapses.
            "uncovered": 1 - float(alike.max(0).mean()),
            # Rendered objects that resemble nothing real.
            "unlike": 1 - float(alike.max(1)[on_objects if on_objects.any() else ...].mean()),
        }
