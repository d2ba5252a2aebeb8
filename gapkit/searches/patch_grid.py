"""A cheap proxy for a batch of renders: a grid of small patches cut from each.

A patch grid keeps an image's layout and finest detail in a fiftieth of its pixels. Its statistics
are slightly biased, so each is corrected by its ratio to the whole image's under a similar camera.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.batches import BATCHED_DEVICES, batches_of
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera, apply_camera_batch
from gapkit.augment.camera.pixels import to_linear
from gapkit.augment.stages import KeyedRandom
from gapkit.features.statistics import image_statistics, picture_statistics, statistics
from gapkit.runs.parallel import parallel_map

PATCHES_PER_SIDE, PATCH_PX, SEAM_PX = 5, 10, 1
SIDE_PX = PATCHES_PER_SIDE * PATCH_PX
# Keeps the ratio of two statistics stable where both are near zero.
PEDESTAL = 0.05
CPU = torch.device("cpu")

KeyedRender = tuple[np.ndarray, str]  # a render, and the key of its random draws


def draw_renders(renders: Sequence[np.ndarray], count: int, *seed: int) -> list[KeyedRender]:
    """Draw `count` renders, using all before repeating any, each with its own random key."""
    order = np.resize(np.random.default_rng(seed).permutation(len(renders)), count)
    return [(renders[index], f"{seed}/{n}") for n, index in enumerate(order.tolist())]


def sample_patches(picture: np.ndarray, key: str) -> np.ndarray:
    """(SIDE_PX, SIDE_PX, 3): one patch from a random position in each cell of a grid."""
    random, lines, cells = KeyedRandom([key]), [], np.arange(PATCHES_PER_SIDE)
    for axis, side in enumerate(picture.shape[:2]):
        # Renaming this key would change every search's result.
        shifts = np.concatenate([random.uniform(f"mosaic.{axis}.{n}") for n in cells.tolist()])
        starts = (cells + shifts) / PATCHES_PER_SIDE * max(side - PATCH_PX + 1, 1)
        lines.append((starts.astype(int)[:, None] + np.arange(PATCH_PX)).ravel().clip(max=side - 1))
    return picture.take(lines[0], axis=0).take(lines[1], axis=1)


def patch_statistics(srgb: Tensor) -> Tensor:
    """The statistics of the patches' interiors, as their seams are not edges in the image."""
    inside = slice(SEAM_PX, -SEAM_PX)
    patches = srgb.view(-1, 3, PATCHES_PER_SIDE, PATCH_PX, PATCHES_PER_SIDE, PATCH_PX)
    return statistics(patches[:, :, :, inside, :, inside].transpose(3, 4).flatten(2, 3))


def whole_statistics(
    keyed_renders: Sequence[KeyedRender], camera: Camera, device: torch.device
) -> np.ndarray:
    """(n, 5): the statistics of each whole render through the camera."""

    def statistics_of(keyed_render: KeyedRender) -> np.ndarray:
        render, key = keyed_render
        return picture_statistics(apply_camera(render, camera, key, device), device)

    if device.type not in BATCHED_DEVICES:
        return np.stack(list(parallel_map(statistics_of, keyed_renders)))
    renders, keys = zip(*keyed_renders, strict=True)
    batches, rows = batches_of(renders), []
    for batch in batches:
        light = to_linear(np.stack([renders[n] for n in batch]), device)
        srgb = apply_camera_batch(light, camera, KeyedRandom([keys[n] for n in batch]))
        rows.append(image_statistics(srgb))
    return torch.cat(rows).cpu().numpy()[np.concatenate(batches).argsort()]


@dataclass(frozen=True)
class PatchGrid:
    BATCH: ClassVar[int] = 24

    light: Tensor
    random: KeyedRandom
    correction: Tensor

    @classmethod
    def batches(
        cls,
        keyed_renders: Sequence[KeyedRender],
        camera: Camera,
        whole: np.ndarray,
        device: torch.device,
    ) -> list[PatchGrid]:
        """Build batches calibrated to `whole`, the whole images' statistics under `camera`."""

        def batch(start: int) -> PatchGrid:
            chunk = keyed_renders[start : start + cls.BATCH]
            grids = (sample_patches(render, key) for render, key in chunk)
            light = torch.cat([to_linear(grid[None], CPU) for grid in grids]).to(device)
            random = KeyedRandom([key for _, key in chunk])
            rough = patch_statistics(apply_camera_batch(light, camera, random))
            exact = torch.from_numpy(whole[start : start + cls.BATCH]).to(rough)
            return cls(light, random, (exact + PEDESTAL) / (rough + PEDESTAL))

        return list(parallel_map(batch, range(0, len(keyed_renders), cls.BATCH)))

    def apply_camera_batch(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """Return the grids through the camera, and the whole images' estimated statistics."""
        srgb = apply_camera_batch(self.light, camera, self.random)
        return srgb, (patch_statistics(srgb) + PEDESTAL) * self.correction - PEDESTAL
