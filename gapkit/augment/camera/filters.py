"""Gaussian blur and Gaussian noise."""

import math
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

NOISE_STARTS = 2**21
NEGLIGIBLE_TAP = 3e-5


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _spectrum(radius: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The log frequency response of a unit variance, and the transform from a response to taps."""
    offsets = torch.arange(-radius, radius + 1, device=device, dtype=torch.float32)
    frequencies = offsets * (2 * math.pi / len(offsets))
    return frequencies.cos() - 1, torch.outer(frequencies, offsets).cos() / len(offsets)


def gaussian_blur(images: Tensor, sigma_px: Tensor, max_sigma_px: float) -> Tensor:
    """The discrete Gaussian kernel: unlike a sampled one, its sigma is exact down to zero."""
    log_response, to_taps = _spectrum(math.ceil(3 * max_sigma_px) + 1, images.device)
    kernel = (sigma_px.reshape(-1, 1).square() * log_response).exp() @ to_taps
    if not images.is_cpu or images.requires_grad or kernel.requires_grad:
        from kornia.filters import filter2d_separable

        return filter2d_separable(images, kernel, kernel, border_type="replicate")
    # The same convolution in OpenCV, which is several times faster on a CPU.
    blurred = torch.empty_like(images, memory_format=torch.contiguous_format)
    for planes, results, taps in zip(images.numpy(), blurred.numpy(), kernel.numpy(), strict=True):
        # It takes half as long again for taps that are not exactly symmetric.
        taps = (taps + taps[::-1]) / 2
        taps = taps[taps > NEGLIGIBLE_TAP]
        taps /= taps.sum()
        for plane, result in zip(planes, results, strict=True):
            cv2.sepFilter2D(plane, -1, taps, taps, result, borderType=cv2.BORDER_REPLICATE)
    return blurred


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _noise_bank(length: int, device: torch.device) -> Tensor:
    # The legacy generator is the one whose stream NumPy promises never to change.
    values = np.random.RandomState(0).standard_normal(length).astype(np.float32)
    return torch.from_numpy(values).to(device)


def normal_noise(shape: tuple[int, ...], offsets: np.ndarray, device: torch.device) -> Tensor:
    """Standard normal values, (len(offsets), *shape), read from a precomputed bank.

    Each offset, in [0, 1), picks where one image's values start. Reading is many times faster
    than drawing, and gives the same values on every device.
    """
    count = math.prod(shape)
    bank = _noise_bank(NOISE_STARTS * (2 + count // NOISE_STARTS), device)
    starts = (offsets * NOISE_STARTS).astype(int)
    rows = [bank[start : start + count] for start in starts]
    return (rows[0] if len(rows) == 1 else torch.stack(rows)).view(-1, *shape)
