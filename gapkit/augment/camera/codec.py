"""JPEG compression of a batch: by libjpeg on a CPU, and by the same arithmetic on a GPU."""

import io
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from gapkit.augment.camera.pixels import BT601_LUMA, from_pictures, straight_through, to_pictures
from gapkit.formats.images.encoding import jpeg_bytes, through_jpeg
from gapkit.runs.devices import on_device

BLOCK = 8
MIN_EXACT_QUALITY = 96  # below it, the encoder takes its fast integer DCT


@cache
def _quantisation(quality: int) -> np.ndarray:
    """(2, 2, 64): for luma and chroma, the DCT's divisors, and the steps that they stand for."""
    file: Any = Image.open(io.BytesIO(jpeg_bytes(np.zeros((1, 1, 3), np.uint8), quality)))
    steps = np.array([file.quantization[0], file.quantization[1]])
    gains = np.cos(np.arange(BLOCK) * np.pi / 16) * np.sqrt([1] + [2] * 7)
    is_fast = quality < MIN_EXACT_QUALITY
    divisors = np.floor(steps * BLOCK * np.kron(gains, gains) + 0.5) if is_fast else steps
    # A little less, so that ties round away from zero.
    return np.stack([divisors * (1 - 1e-6), steps], 1).astype(np.float32)


def _fast_dct() -> tuple[np.ndarray, ...]:
    """Arai, Agui and Nakajima's DCT in libjpeg's integers, as `x @ a + floor(x @ b) @ c`."""
    inputs, (z1, z5, p2, p4, z3) = np.split(np.eye(BLOCK + 5), [BLOCK])
    (s0, s1, s2, s3), (d0, d1, d2, d3) = inputs[:4] + inputs[:3:-1], inputs[:4] - inputs[:3:-1]
    products = [s1 - s2 + s0 - s3, d3 + d2 - d1 - d0, d3 + d2, d1 + d0, d2 + d1]
    fixed_point = np.transpose(products)[:BLOCK] * np.array([181, 98, 139, 334, 181]) / 256
    low = [s0 + s3 + s1 + s2, d0 + z3 + p4 + z5, s0 - s3 + z1, d0 - z3 - p2 - z5]
    high = [s0 + s3 - s1 - s2, d0 - z3 + p2 + z5, s0 - s3 - z1, d0 + z3 - p4 - z5]
    sums = np.transpose(low + high)
    return sums[:BLOCK], fixed_point, sums[BLOCK:]


@cache
def _matrices(device: torch.device) -> list[Tensor]:
    """RGB to YCbCr, its inverse, the inverse DCT of a flattened block, and the fast DCT's three."""
    luma, (red, _, blue) = np.array(BT601_LUMA), np.eye(3)
    colour = np.stack([luma, (blue - luma) / (2 - 2 * luma[2]), (red - luma) / (2 - 2 * luma[0])])
    cosines = cv2.dct(np.eye(BLOCK), flags=cv2.DCT_ROWS).T
    matrices = (
        np.rint(colour * 2**16) / 2**16,
        np.linalg.inv(colour),
        np.kron(cosines, cosines),
        *_fast_dct(),
    )
    return [torch.tensor(matrix, dtype=torch.float32, device=device) for matrix in matrices]


def _quantised(planes: Tensor, tables: Tensor, exact: np.ndarray) -> Tensor:
    """Planes from -128 to 127 after quantisation. `exact` lists the images with the exact DCT."""
    *_, inverse, direct, fixed_point, products = _matrices(planes.device)
    if spare_rows := -planes.shape[2] % BLOCK:
        planes = functional.pad(planes, (0, 0, 0, spare_rows), "replicate")
    fast = blocks = planes.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK)).transpose(3, 4)
    for _ in ("rows", "columns"):
        lines = fast.reshape(-1, BLOCK)
        fast = (lines @ direct).addmm_((lines @ fixed_point).floor_(), products).view(fast.shape).mT
    coefficients = fast.reshape(len(planes), -1, BLOCK**2)
    if len(exact):
        chosen = on_device(exact, planes.device)
        coefficients[chosen] = blocks[chosen].reshape(len(exact), -1, BLOCK**2) @ inverse.T
    divisors, steps = tables.split(1, 1)
    rounded = (coefficients / divisors).round_().mul_(steps)
    restored = (rounded @ inverse).round_().clamp_(-128, 127)
    return restored.view(blocks.shape).transpose(3, 4).reshape(planes.shape)


def compressed_on_device(levels: Tensor, qualities: list[int]) -> Tensor:
    """(B, 3, H, W) float levels from 0 to 255, as they are after 4:2:0 JPEG compression."""
    (height, width), (to_ycc, to_rgb, *_) = levels.shape[2:], _matrices(levels.device)
    tables = on_device(np.stack([_quantisation(quality) for quality in qualities]), levels.device)
    exact = np.flatnonzero(np.greater_equal(qualities, MIN_EXACT_QUALITY))
    padded = functional.pad(levels - 128, (0, -width % (2 * BLOCK), 0, height % 2), "replicate")
    ycc = (to_ycc @ padded.flatten(2)).add_(0.5 - 2**-16).floor_().view(padded.shape)
    # libjpeg rounds the means of even and odd columns differently, to leave no bias.
    chroma = functional.avg_pool2d(ycc[:, 1:], 2).add_(0.25)
    chroma[..., 1::2] += 0.25
    chroma = _quantised(chroma.floor_(), tables[:, 1], exact)
    chroma = chroma[..., : (height + 1) // 2, : (width + 1) // 2]
    chroma = functional.interpolate(chroma, scale_factor=2, mode="bilinear").add_(15 / 32).floor_()
    luma = _quantised(ycc[:, :1], tables[:, 0], exact)
    ycc = torch.cat([planes[..., :height, :width] for planes in (luma, chroma)], 1)
    return (to_rgb @ ycc.flatten(2)).add_(128).round_().clamp_(0, 255).view(levels.shape)


def jpeg(srgb: Tensor, qualities: list[int | None]) -> Tensor:
    """Round to 8 bits, and compress the images that have a quality. Gradients pass straight."""
    if srgb.is_cpu and any(qualities):
        pairs = zip(to_pictures(srgb), qualities, strict=True)
        pictures = [through_jpeg(image, quality) if quality else image for image, quality in pairs]
        return straight_through(srgb, from_pictures(np.stack(pictures), srgb.device))
    levels = (srgb.detach() * 255).round_()
    if all(qualities):
        levels = compressed_on_device(levels, list(filter(None, qualities)))
    elif any(qualities):
        chosen = on_device(np.flatnonzero(list(map(bool, qualities))), srgb.device)
        levels[chosen] = compressed_on_device(levels[chosen], list(filter(None, qualities)))
    return straight_through(srgb, levels.div_(255))
