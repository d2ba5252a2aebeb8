"""Running a camera: drawing each image's settings and passing it through the stages."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gapkit.augment import processor, sensor
from gapkit.augment.camera import Camera
from gapkit.augment.catalogue import DISPLAY_STAGES, LINEAR_STAGES, STAGES
from gapkit.augment.pixels import srgb_from_linear, to_linear, to_pictures
from gapkit.augment.stages import Dice, Range, Stage
from gapkit.data.encoding import jpeg_bytes, png_bytes, through_jpeg

NEED_CHANCE = {"uneven_lighting", "noise"}
NEVER = Stage(probability=0)


def _range(camera: Camera, stage: str, name: str) -> Range:
    default = STAGES[stage][name].default
    return camera.stages.get(stage, NEVER).ranges.get(name, (default, default))


def _running(camera: Camera, stage: str, dice: Dice) -> np.ndarray:
    return dice.roll(f"{stage}.probability") < camera.stages.get(stage, NEVER).probability


def _arguments(camera: Camera, stage: str, dice: Dice, like: Tensor) -> dict[str, Any]:
    """Ranges may hold tensors, and then gradients reach them."""
    names = list(STAGES[stage])
    ends: list[Any] = [end for name in names for end in _range(camera, stage, name)]
    shares = np.array([dice.roll(f"{stage}.{name}") for name in names], np.float32)
    shares = shares[..., None, None, None]
    if any(isinstance(end, Tensor) for end in ends):
        bounds = torch.stack([torch.as_tensor(end).to(like) for end in ends]).view(-1, 1, 1, 1, 1)
        values = torch.lerp(bounds[::2], bounds[1::2], torch.from_numpy(shares).to(like))
    else:
        # In NumPy, as many small torch calls make the workers queue for the GIL.
        low, high = (np.array(ends[n::2], np.float32).reshape(-1, 1, 1, 1, 1) for n in (0, 1))
        values = torch.from_numpy(low + (high - low) * shares).to(like)
    arguments: dict[str, Any] = dict(zip(names, values.unbind(), strict=True))
    if "sigma_px" in names:
        # From the range, so that an image's kernel does not depend on its batch.
        arguments["widest_px"] = torch.as_tensor(_range(camera, stage, "sigma_px")[1]).item()
    if stage in NEED_CHANCE:
        arguments["chance"] = dice.roll(f"{stage}.chance")
    return arguments


def _run(
    images: Tensor, home: ModuleType, stages: Iterable[str], camera: Camera, dice: Dice
) -> Tensor:
    for stage in stages:
        if not (running := _running(camera, stage, dice)).any():
            continue
        changed = getattr(home, stage)(images, **_arguments(camera, stage, dice, images))
        if not running.all():
            chosen = torch.from_numpy(running).to(images.device).view(-1, 1, 1, 1)
            changed = torch.where(chosen, changed, images)
        images = changed
    return images


def _uncompressed(light: Tensor, camera: Camera, dice: Dice) -> Tensor:
    if light.ndim != 4 or light.shape[:2] != (len(dice.keys), 3) or not light.is_floating_point():
        got = f"{light.dtype} {tuple(light.shape)}"
        raise ValueError(f"light must be float ({len(dice.keys)}, 3, H, W), got {got}")
    srgb = srgb_from_linear(_run(light, sensor, LINEAR_STAGES, camera, dice))
    return _run(srgb, processor, DISPLAY_STAGES, camera, dice).clamp(0, 1)


def _qualities(camera: Camera, dice: Dice) -> list[int | None]:
    low, high = _range(camera, "jpeg", "quality")
    drawn = zip(dice.roll("jpeg.quality"), _running(camera, "jpeg", dice), strict=True)
    return [round(low + (high - low) * share) if on else None for share, on in drawn]


def develop(light: Tensor, camera: Camera, dice: Dice) -> Tensor:
    """Linear light (B, 3, H, W) to sRGB in 8-bit steps from 0 to 1, differentiably."""
    return processor.jpeg(_uncompressed(light, camera, dice), _qualities(camera, dice))


@torch.inference_mode()
def _shoot(
    picture: np.ndarray, camera: Camera, key: str, device: torch.device
) -> tuple[np.ndarray, int | None]:
    dice = Dice([key])
    if camera.stages or picture.dtype != np.uint8:
        picture = to_pictures(_uncompressed(to_linear(picture[None], device), camera, dice))[0]
    return np.ascontiguousarray(picture), _qualities(camera, dice)[0]


def photograph(picture: np.ndarray, camera: Camera, key: str, device: torch.device) -> np.ndarray:
    """One picture of any kind through the camera, as uint8."""
    pixels, quality = _shoot(picture, camera, key, device)
    return through_jpeg(pixels, quality) if quality else pixels


def photograph_file(
    picture: np.ndarray, camera: Camera, key: str, device: torch.device, as_jpeg: bool
) -> bytes:
    """The same as a file. A JPEG is the camera's own, so nothing is compressed twice."""
    if as_jpeg:
        return jpeg_bytes(*_shoot(picture, camera, key, device))
    return png_bytes(photograph(picture, camera, key, device))
