"""Scaling pictures with antialiasing, and masks without."""

import numpy as np
from PIL import Image

from gapkit.annotations.geometry import Size, size_of

LARGE_PX = 2 * 10**6
STRIP_ROWS = 128


def is_linear(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "f"


def resize_plane(plane: np.ndarray, size: Size) -> np.ndarray:
    """(H, W) as float32. Across in strips and then down, so no copy of the whole is made."""
    if size_of(plane) == size:
        return plane.astype(np.float32)
    kernel = Image.Resampling.BICUBIC
    if is_linear(plane):
        # A negative lobe would draw a black ring around the sun.
        shrinking = size[0] < plane.shape[1]
        kernel = Image.Resampling.HAMMING if shrinking else Image.Resampling.BILINEAR

    def scaled(values: np.ndarray, height: int) -> np.ndarray:
        image = Image.fromarray(values.astype(np.float32))
        return np.asarray(image.resize((size[0], height), kernel))

    strips = np.split(plane, range(STRIP_ROWS, len(plane), STRIP_ROWS))
    return scaled(np.vstack([scaled(strip, len(strip)) for strip in strips]), size[1])


def resize_by_torch(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Pillow's bicubic, to a level, at ten times its speed. Large pictures repay the import."""
    import torch

    planes = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(planes, size[::-1], mode="bicubic", antialias=True)
    return resized[0].permute(1, 2, 0).contiguous().numpy()


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Bicubic for display values, and without negative lobes for linear light."""
    if size_of(pixels) == size:
        return pixels
    if pixels.dtype != np.uint8:
        resized = np.dstack([resize_plane(pixels[..., band], size) for band in range(3)])
        return resized if is_linear(pixels) else resized.round().clip(0, 65535).astype(np.uint16)
    if pixels.size >= 3 * LARGE_PX and pixels.ndim == 3:
        return resize_by_torch(pixels, size)
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
