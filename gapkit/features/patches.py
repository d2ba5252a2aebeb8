"""Patch features of renders and photographs, to compare their objects without real labels."""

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
MIN_OBJECT_COVERAGE = 0.6  # the share of a patch that objects must cover for it to be an object


def _covered(frame: Frame, categories: Sequence[int]) -> np.ndarray:
    return task_of(frame.labels).region(frame.labels, frame.pixels.shape, categories, 0.8)


@dataclass(frozen=True)
class Patches:
    features: np.ndarray  # (n, d), crop by crop and row by row
    crops: Sequence[Frame]

    @property
    def grid(self) -> int:
        return math.isqrt(len(self.features) // len(self.crops))

    def coverage(self, categories: Sequence[int]) -> np.ndarray:
        """(n,): how much of each patch the objects of these classes cover."""
        masks = (_covered(crop, categories).astype(np.float32) for crop in self.crops)
        size = self.grid, self.grid
        return np.ravel([cv2.resize(mask, size, interpolation=cv2.INTER_AREA) for mask in masks])


def _normalised(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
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
        """Embed random crops. Every camera gets the same images and random draws."""
        side = max(round(CROP_SHARE * compositor.size), 8)
        order = np.random.default_rng(self.seed).permutation(len(compositor.renders))
        order = np.resize(order, count)

        def embed(numbers: list[int]) -> tuple[np.ndarray, list[Frame]]:
            crops = []
            for n in numbers:
                render = compositor.renders[order[n]]
                frame = render_frame(compositor, render, camera, f"{self.seed}/{n}")
                window = min(side, *frame.size)
                rng = np.random.default_rng([self.seed, n])
                crops.append(jitter.crop(frame, (window, window), rng, on_objects))
            grids = self.extractor.backbone.patches([crop.pixels for crop in crops])
            return grids.reshape(-1, grids.shape[-1]), crops

        batches = parallel_map(embed, chunks(range(count), self.extractor.batch_size))
        features, crops = zip(*batches, strict=True)
        return Patches(np.concatenate(features), [crop for batch in crops for crop in batch])

    def photographs(self, real: Sequence[Example], on_objects: bool) -> Patches:
        compositor = SceneCompositor(real, self.compositor.classes, self.compositor.size)
        camera = plain_camera(real[0].sample.linear)
        return self._embedded(compositor, camera, REAL_CROPS, on_objects)

    def patches(self, camera: Camera, count: int = RENDER_CROPS) -> Patches:
        return self._embedded(self.compositor, camera, count, on_objects=True)

    def terms(self, rendered: Patches) -> dict[str, float]:
        """Two cosine distances. Each set is centred first, as its mean is mostly content."""
        real = self.real.features
        on_objects = rendered.coverage(self.compositor.categories) > MIN_OBJECT_COVERAGE
        cosine = _normalised(rendered.features, self._centre) @ _normalised(real, real.mean(0)).T
        return {
            # Real patches that no render resembles: it rises where variety collapses.
            "uncovered": 1 - float(cosine.max(0).mean()),
            # Rendered objects that resemble nothing real.
            "unlike": 1 - float(cosine.max(1)[on_objects if on_objects.any() else ...].mean()),
        }
