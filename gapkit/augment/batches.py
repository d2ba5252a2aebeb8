"""A recipe on batches of frames, which stay on their device from the scene to the codec."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from gapkit.annotations.frame import Frame, Labels
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera, apply_camera_batch
from gapkit.augment.camera.pixels import linear_from_srgb, to_pictures
from gapkit.augment.scene.scene import IndexOf, Scene
from gapkit.augment.stages import KeyedRandom
from gapkit.runs.devices import on_device

BATCHED_DEVICES = {"cuda"}  # on others, one image at a time is faster, or must stay on its thread
MAX_BATCH_PIXELS = 2**23  # which takes about 1 GB on the device


def _groups(values: Iterable[Hashable]) -> list[list[int]]:
    """The indices of each distinct value."""
    groups = defaultdict(list)
    for index, value in enumerate(values):
        groups[value].append(index)
    return list(groups.values())


def _by_group[Item](
    batch: Tensor, owners: Sequence[Item], change: Callable[[Item, Tensor, list[int]], Tensor]
) -> Tensor:
    """Change the images that have the same owner together, and keep their order."""
    if len(groups := _groups(map(id, owners))) == 1:
        return change(owners[0], batch, groups[0])
    order = np.concatenate(groups)
    parts = batch[on_device(order, batch.device)].split([len(group) for group in groups])
    changed = [change(owners[g[0]], part, g) for g, part in zip(groups, parts, strict=True)]
    return torch.cat(changed)[on_device(order.argsort(), batch.device)]


def paint_batch(
    pixels: Tensor,
    labels: Sequence[Labels],
    cameras: Sequence[Camera],
    keys: Sequence[str],
    index_of: IndexOf,
) -> Tensor:
    """Run each frame's painting stages on (B, H, W, 3) uint8 or linear light."""
    scenes = [camera.scene_for(key) or None for camera, key in zip(cameras, keys, strict=True)]

    def paint(scene: Scene | None, part: Tensor, indices: list[int]) -> Tensor:
        own_labels, own_keys = [labels[n] for n in indices], [keys[n] for n in indices]
        return scene.painted(part, own_labels, own_keys, index_of) if scene else part

    return _by_group(pixels, scenes, paint)


def apply_cameras(light: Tensor, cameras: Sequence[Camera], keys: Sequence[str]) -> Tensor:
    """Run (B, 3, H, W) linear light through each image's own camera, differentiably."""

    def apply(camera: Camera, part: Tensor, indices: list[int]) -> Tensor:
        return apply_camera_batch(part, camera, KeyedRandom([keys[n] for n in indices]))

    return _by_group(light, cameras, apply)


def batches_of(pictures: Sequence[np.ndarray]) -> list[list[int]]:
    """The indices of pictures of one shape and type, in batches that fit on a device."""
    return [
        list(batch)
        for group in _groups((picture.shape, picture.dtype) for picture in pictures)
        for batch in batched(group, max(3 * MAX_BATCH_PIXELS // pictures[group[0]].size, 1))
    ]


@torch.inference_mode()
def render_frames(
    frames: Sequence[Frame],
    cameras: Sequence[Camera],
    keys: Sequence[str],
    index_of: IndexOf,
    device: torch.device,
) -> list[Frame]:
    """Paint frames that are laid out, and apply their cameras: in batches on CUDA."""

    def alone(n: int) -> np.ndarray:
        frame, scene = frames[n], cameras[n].scene_for(keys[n])
        [pixels] = scene.painted(frame.pixels[None], [frame.labels], [keys[n]], index_of)
        return apply_camera(pixels, cameras[n], keys[n], device)

    def together(batch: list[int]) -> np.ndarray:
        drawn = [cameras[n] for n in batch], [keys[n] for n in batch]
        pixels = on_device(np.stack([frames[n].pixels for n in batch]), device)
        pixels = paint_batch(pixels, [frames[n].labels for n in batch], *drawn, index_of)
        planes = pixels.permute(0, 3, 1, 2).contiguous()
        light = planes if planes.is_floating_point() else linear_from_srgb(planes / 255)
        return to_pictures(apply_cameras(light, *drawn))

    pictures: dict[int, np.ndarray] = {}
    for batch in batches_of([frame.pixels for frame in frames]):
        # torch has few operations on 16-bit integers.
        is_alone = device.type not in BATCHED_DEVICES or frames[batch[0]].pixels.dtype == np.uint16
        pictures.update(zip(batch, map(alone, batch) if is_alone else together(batch), strict=True))
    return [Frame(pictures[n], frame.labels) for n, frame in enumerate(frames)]
