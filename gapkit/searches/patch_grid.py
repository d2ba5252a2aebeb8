"""A cheap stand-in for a batch of renders: a grid of small tiles cut from each.

A mosaic keeps a picture's layout and its finest detail in a fiftieth of its pixels. Its statistics
are a little off, so each is corrected by its ratio to the whole picture's under a nearby camera.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera, apply_camera_batch
from gapkit.augment.camera.pixels import to_linear
from gapkit.augment.stages import KeyedRandom
from gapkit.features.statistics import picture_statistics, statistics
from gapkit.runs.parallel import parallel_map

TILES, TILE_PX, SEAM_PX = 5, 10, 1
SIDE_PX = TILES * TILE_PX
# Keeps the ratio of two statistics sane where both are near zero.
PEDESTAL = 0.05

Exposure = tuple[np.ndarray, str]  # a render, and the key of its random draws


def draw_exposures(renders: Sequence[np.ndarray], count: int, *seed: int) -> list[Exposure]:
    """`count` renders, each once before any is used twice, under keys of their own."""
    order = np.resize(np.random.default_rng(seed).permutation(len(renders)), count)
    return [(renders[index], f"{seed}/{place}") for place, index in enumerate(order.tolist())]


def sample_patches(picture: np.ndarray, key: str) -> np.ndarray:
    """(SIDE_PX, SIDE_PX, 3): one tile from a random place in each cell of a grid."""
    random, lines = KeyedRandom([key]), []
    for axis, side in enumerate(picture.shape[:2]):
        shifts = np.concatenate([random.uniform(f"mosaic.{axis}.{tile}") for tile in range(TILES)])
        starts = (np.arange(TILES) + shifts) / TILES * max(side - TILE_PX + 1, 1)
        lines.append((starts.astype(int)[:, None] + np.arange(TILE_PX)).ravel().clip(max=side - 1))
    return picture.take(lines[0], axis=0).take(lines[1], axis=1)


def tile_statistics(srgb: Tensor) -> Tensor:
    """Of the tiles' interiors, as the seams between them are not edges in the picture."""
    inside = slice(SEAM_PX, -SEAM_PX)
    tiles = srgb.view(-1, 3, TILES, TILE_PX, TILES, TILE_PX)[:, :, :, inside, :, inside]
    return statistics(tiles.transpose(3, 4).flatten(2, 3))


def whole_statistics(
    exposures: Sequence[Exposure], camera: Camera, device: torch.device
) -> np.ndarray:
    def one(exposure: Exposure) -> np.ndarray:
        return picture_statistics(apply_camera(exposure[0], camera, exposure[1], device), device)

    return np.stack(list(parallel_map(one, exposures)))


@dataclass(frozen=True)
class PatchGrid:
    BATCH: ClassVar[int] = 24

    light: Tensor
    random: KeyedRandom
    correction: Tensor

    @classmethod
    def batches(
        cls, exposures: Sequence[Exposure], camera: Camera, whole: np.ndarray, device: torch.device
    ) -> list["PatchGrid"]:
        """Exact under `camera`, for which `whole` holds the whole pictures' statistics."""

        def batch(start: int) -> PatchGrid:
            some = exposures[start : start + cls.BATCH]
            light = torch.cat(
                [to_linear(sample_patches(*exposure)[None], device) for exposure in some]
            )
            random = KeyedRandom([key for _, key in some])
            rough = tile_statistics(apply_camera_batch(light, camera, random))
            exact = torch.from_numpy(whole[start : start + cls.BATCH]).to(rough)
            return cls(light, random, (exact + PEDESTAL) / (rough + PEDESTAL))

        return list(parallel_map(batch, range(0, len(exposures), cls.BATCH)))

    def apply_camera_batch(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """The developed mosaics, and their estimate of the whole pictures' statistics."""
        srgb = apply_camera_batch(self.light, camera, self.random)
        return srgb, (tile_statistics(srgb) + PEDESTAL) * self.correction - PEDESTAL
