"""Running a camera: drawing each image's settings and passing it through the stages."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera import processor, sensor
from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.camera.pixels import srgb_from_linear, to_linear, to_pictures
from gapkit.augment.camera.registry import DISPLAY_STAGES, LINEAR_STAGES, STAGES
from gapkit.augment.stages import KeyedRandom, Range, Stage
from gapkit.formats.images.encoding import jpeg_bytes, png_bytes, through_jpeg
from gapkit.formats.images.resizing import is_linear

NOISY_STAGES = {"uneven_lighting", "noise"}  # they read from the noise bank
NEVER = Stage(probability=0)


def _range(camera: Camera, stage: str, name: str) -> Range:
    default = STAGES[stage][name].default
    return camera.stages.get(stage, NEVER).ranges.get(name, (default, default))


def _running(camera: Camera, stage: str, random: KeyedRandom) -> np.ndarray:
    return random.uniform(f"{stage}.probability") < camera.stages.get(stage, NEVER).probability


def _arguments(camera: Camera, stage: str, random: KeyedRandom, like: Tensor) -> dict[str, Any]:
    """Draw a stage's parameters for each image. Gradients reach any range made of tensors."""
    names = list(STAGES[stage])
    ends: list[Any] = [end for name in names for end in _range(camera, stage, name)]
    shares = np.array([random.uniform(f"{stage}.{name}") for name in names], np.float32)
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
        # From the range, so that an image's kernel size does not depend on its batch.
        arguments["max_sigma_px"] = torch.as_tensor(_range(camera, stage, "sigma_px")[1]).item()
    if stage in NOISY_STAGES:
        arguments["noise_offsets"] = random.uniform(f"{stage}.chance")
    return arguments


def _run(
    images: Tensor, module: ModuleType, stages: Iterable[str], camera: Camera, random: KeyedRandom
) -> Tensor:
    for stage in stages:
        if not (running := _running(camera, stage, random)).any():
            continue
        changed = getattr(module, stage)(images, **_arguments(camera, stage, random, images))
        if not running.all():
            chosen = torch.from_numpy(running).to(images.device).view(-1, 1, 1, 1)
            changed = torch.where(chosen, changed, images)
        images = changed
    return images


def _uncompressed(light: Tensor, camera: Camera, random: KeyedRandom) -> Tensor:
    if light.ndim != 4 or light.shape[:2] != (len(random.keys), 3) or not light.is_floating_point():
        got = f"{light.dtype} {tuple(light.shape)}"
        raise ValueError(f"light must be float ({len(random.keys)}, 3, H, W), got {got}")
    srgb = srgb_from_linear(_run(light, sensor, LINEAR_STAGES, camera, random))
    return _run(srgb, processor, DISPLAY_STAGES, camera, random).clamp(0, 1)


def _qualities(camera: Camera, random: KeyedRandom) -> list[int | None]:
    low, high = _range(camera, "jpeg", "quality")
    drawn = zip(random.uniform("jpeg.quality"), _running(camera, "jpeg", random), strict=True)
    return [round(low + (high - low) * share) if on else None for share, on in drawn]


def apply_camera_batch(light: Tensor, camera: Camera, random: KeyedRandom) -> Tensor:
    """Linear light (B, 3, H, W) to sRGB in 8-bit steps from 0 to 1, differentiably."""
    return processor.jpeg(_uncompressed(light, camera, random), _qualities(camera, random))


@torch.inference_mode()
def _before_codec(
    picture: np.ndarray, camera: Camera, key: str, device: torch.device
) -> tuple[np.ndarray, int | None]:
    """The uint8 image before JPEG compression, and its drawn quality, or None for no JPEG."""
    random = KeyedRandom([key])
    if camera.stages or picture.dtype != np.uint8:
        picture = to_pictures(_uncompressed(to_linear(picture[None], device), camera, random))[0]
    return np.ascontiguousarray(picture), _qualities(camera, random)[0]


def apply_camera(picture: np.ndarray, camera: Camera, key: str, device: torch.device) -> np.ndarray:
    """Run one 8-bit, 16-bit or linear image through the camera. Returns uint8."""
    pixels, quality = _before_codec(picture, camera, key, device)
    return through_jpeg(pixels, quality) if quality else pixels


def encode_through_camera(
    picture: np.ndarray, camera: Camera, key: str, device: torch.device, as_jpeg: bool
) -> bytes:
    """As `apply_camera`, but encoded. A JPEG is the `jpeg` stage's own, so is compressed once."""
    if as_jpeg:
        return jpeg_bytes(*_before_codec(picture, camera, key, device))
    return png_bytes(apply_camera(picture, camera, key, device))


def to_display(picture: np.ndarray) -> np.ndarray:
    """Convert an 8-bit, 16-bit or linear image to uint8 for display, without a recipe."""
    return apply_camera(picture, plain_camera(is_linear(picture)), "", torch.device("cpu"))
