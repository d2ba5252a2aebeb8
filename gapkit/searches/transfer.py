"""How well a model trained on a camera's renders should carry over, judged patch by patch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gapkit.augment import jitter
from gapkit.augment.camera import Camera, plain_camera
from gapkit.augment.frames import Frame
from gapkit.augment.objects import boxed
from gapkit.augment.staging import shoot
from gapkit.augment.studio import Studio
from gapkit.data.labels.examples import Example
from gapkit.data.labels.truth import Boxes
from gapkit.gap.features import Describer
from gapkit.runs.executor import chunks, parallel_map

CROP_SHARE = 0.3  # of the long side: small enough that an object spans several patches
RENDER_CROPS, REAL_CROPS = 20, 48
MOSTLY = 0.6  # of a patch, for it to count as an object's


def _covered(frame: Frame, categories: Sequence[int]) -> np.ndarray:
    if isinstance(labels := frame.labels, Boxes):
        return boxed(labels[np.isin(labels.classes, categories)], frame.pixels.shape, 0.8)
    return np.isin(labels, categories)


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


class Transfer:
    def __init__(
        self, studio: Studio, real: Sequence[Example], describer: Describer, seed: int
    ) -> None:
        self.studio, self.describer, self.seed = studio, describer, seed
        self.real = self.photographs(real, on_objects=False)

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.patches(plain_camera(self.studio.renders[0].sample.linear)).features.mean(0)

    def _embedded(self, studio: Studio, camera: Camera, count: int, on_objects: bool) -> Patches:
        """The same renders and random draws for every camera, so that only the camera differs."""
        side = max(round(CROP_SHARE * studio.size), 8)
        order = np.resize(np.random.default_rng(self.seed).permutation(len(studio.renders)), count)

        def embed(numbers: list[int]) -> tuple[np.ndarray, list[Frame]]:
            crops = []
            for n in numbers:
                frame = shoot(studio, studio.renders[order[n]], camera, f"{self.seed}/{n}")
                window = min(side, *frame.size)
                rng = np.random.default_rng([self.seed, n])
                crops.append(jitter.crop(frame, (window, window), rng, on_objects))
            grids = self.describer.backbone.patches([crop.pixels for crop in crops])
            return grids.reshape(-1, grids.shape[-1]), crops

        batches = parallel_map(embed, chunks(range(count), self.describer.batch_size))
        features, crops = zip(*batches, strict=True)
        return Patches(np.concatenate(features), [crop for own in crops for crop in own])

    def photographs(self, real: Sequence[Example], on_objects: bool) -> Patches:
        studio = Studio(real, self.studio.classes, self.studio.size)
        return self._embedded(studio, plain_camera(real[0].sample.linear), REAL_CROPS, on_objects)

    def patches(self, camera: Camera, count: int = RENDER_CROPS) -> Patches:
        return self._embedded(self.studio, camera, count, on_objects=True)

    def terms(self, ours: Patches) -> dict[str, float]:
        """Lower is better. Each set is centred on its own mean, which is most of its content."""
        real, on_objects = self.real.features, ours.shares(self.studio.categories) > MOSTLY
        alike = _unit(ours.features, self._centre) @ _unit(real, real.mean(0)).T
        return {
            # Real patches that no render resembles: it rises where variety collapses.
            "uncovered": 1 - float(alike.max(0).mean()),
            # Rendered objects that resemble nothing real.
            "unlike": 1 - float(alike.max(1)[on_objects if on_objects.any() else ...].mean()),
        }
