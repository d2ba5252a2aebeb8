"""Running a camera, on a batch with gradients or on one image."""

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.camera.codec import jpeg
from gapkit.augment.camera.draws import draw_qualities, draw_steps
from gapkit.augment.camera.pixels import to_linear, to_pictures
from gapkit.augment.camera.tables import run_fused
from gapkit.augment.stages import KeyedRandom
from gapkit.formats.images.encoding import jpeg_bytes, png_bytes, through_jpeg
from gapkit.formats.images.resizing import is_linear


def _uncompressed(light: Tensor, camera: Camera, random: KeyedRandom) -> Tensor:
    if light.ndim != 4 or light.shape[:2] != (len(random.keys), 3) or not light.is_floating_point():
        got = f"{light.dtype} {tuple(light.shape)}"
        raise ValueError(f"light must be float ({len(random.keys)}, 3, H, W), got {got}")
    images = light
    for step in draw_steps(camera, random, light):
        images = step(images)
    return images.clamp(0, 1)


def apply_camera_batch(light: Tensor, camera: Camera, random: KeyedRandom) -> Tensor:
    """Linear light (B, 3, H, W) to sRGB in 8-bit steps from 0 to 1, differentiably."""
    return jpeg(_uncompressed(light, camera, random), draw_qualities(camera, random))


@torch.inference_mode()
def _before_codec(
    picture: np.ndarray, camera: Camera, key: str, device: torch.device
) -> tuple[np.ndarray, int | None]:
    """The uint8 image before JPEG compression, and its drawn quality, or None for no JPEG."""
    random = KeyedRandom([key])
    if camera.stages or picture.dtype != np.uint8:
        if device.type == "cpu":
            srgb = run_fused(picture, draw_steps(camera, random, torch.empty(0).float()))
        else:
            srgb = _uncompressed(to_linear(picture[None], device), camera, random)
        [picture] = to_pictures(srgb)
    return np.ascontiguousarray(picture), draw_qualities(camera, random)[0]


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
