"""A translator that learns from registered pairs which side of each edge is warmer.

A pretrained encoder predicts a coarse thermal image, and the gains with which the frame's own
detail is added to it. The attribute names are the keys of `translator.safetensors`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from gapkit.annotations.geometry import size_of
from gapkit.augment.jitter import strong_colour
from gapkit.features.pretrained import load_pretrained
from gapkit.models.builtin import SMALL_BACKBONE
from gapkit.models.networks.network import without_unused_stages
from gapkit.runs.devices import has_fused_optimiser, memory_format
from gapkit.thermal.translation.networks import box_filter
from gapkit.thermal.translation.training import stretch_contrast, to_tensor

WIDTH, DETAIL_PX = 32, (3, 9)  # the detail is the difference between box filters of these sides
BATCH, CROP_PX, ZOOM_OCTAVES = 6, 128, 0.4
LEARNING_RATE, ENCODER_RATE = 3e-3, 0.2
WARM_UP_STEPS, MAX_GRADIENT_NORM = 50, 5
BAND_PX = (5, 17)  # of the high-pass filters in the loss


def _block() -> nn.Sequential:
    layer = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(WIDTH), nn.ReLU())


class PairedGenerator(nn.Module):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        options |= {"features_only": True, "out_indices": [1, 2, 3]}
        encoder = without_unused_stages(timm.create_model(SMALL_BACKBONE, **options))
        self.encoder, channels = encoder, encoder.feature_info.channels()
        self.lateral = nn.ModuleList(nn.Conv2d(count, WIDTH, 1) for count in channels)
        self.blocks = nn.ModuleList(_block() for _ in channels)
        self.out = nn.Conv2d(WIDTH, 1 + 3 * len(DETAIL_PX), 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        features = images.new_zeros(1, 1, 1, 1)
        # Values from -1 to 1, doubled, are about what the encoder was trained on.
        levels = zip(self.encoder(2 * images), self.lateral, self.blocks, strict=True)
        for level, lateral, block in reversed([*levels]):
            upsampled = functional.interpolate(features, level.shape[2:], mode="bilinear")
            features = block(lateral(level) + upsampled)
        maps = functional.interpolate(self.out(features), images.shape[2:], mode="bilinear")
        fine, coarse = (box_filter(images, side) for side in DETAIL_PX)
        detail = torch.cat([images - fine, fine - coarse], 1)
        return maps[:, :1] + (maps[:, 1:] * detail).sum(1, keepdim=True)


def _random_crop(pair: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A zoomed, perhaps mirrored and recoloured crop of (H, W, 4) RGB and thermal levels."""
    zoom = 2 ** rng.uniform(-ZOOM_OCTAVES, ZOOM_OCTAVES)
    left, top = rng.random(2) * (zoom * np.array(size_of(pair)) - CROP_PX)
    matrix, size = np.array([[zoom, 0, -left], [0, zoom, -top]]), (CROP_PX, CROP_PX)
    crop = cv2.warpAffine(pair, matrix, size, borderMode=cv2.BORDER_REFLECT)
    crop[..., :3] = strong_colour(np.ascontiguousarray(crop[..., :3]), rng)
    return crop[:, :: rng.choice([1, -1])]


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    first, second = ((x - x.mean((2, 3), keepdim=True)).flatten(1) for x in (first, second))
    return functional.cosine_similarity(first, second, eps=1e-2).mean()


class PairedTrainer:
    """An L1 loss, and the correlation of the images and of their detail, which matching needs."""

    def __init__(
        self, pairs: Sequence[tuple[np.ndarray, np.ndarray]], device: torch.device
    ) -> None:
        self.pairs = [np.dstack([stretch_contrast(rgb), thermal]) for rgb, thermal in pairs]
        generator = load_pretrained(SMALL_BACKBONE, None, partial(PairedGenerator, pretrained=True))
        self.networks = self.generator = generator.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        generator.encoder.eval()  # A few scenes would give poor batch norm statistics.
        decoder = nn.ModuleList([generator.lateral, generator.blocks, generator.out])
        groups = [{"params": part.parameters()} for part in (generator.encoder, decoder)]
        fused, self.device = has_fused_optimiser(device), device
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=fused)

    def step(self, step: int, steps: int, rng: np.random.Generator) -> None:
        crops = [
            _random_crop(self.pairs[n], rng)
            for n in rng.integers(len(self.pairs), size=BATCH).tolist()
        ]
        rgb, real = to_tensor(crops, (CROP_PX, CROP_PX), self.device).split([3, 1], 1)
        fake = self.generator(rgb.contiguous(memory_format=memory_format(self.device)))
        loss = functional.l1_loss(fake, real := real.contiguous()) - _correlation(fake, real)
        for side in BAND_PX:
            loss = loss - _correlation(*(x - box_filter(x, side) for x in (fake, real)))
        loss.backward()
        nn.utils.clip_grad_norm_(self.generator.parameters(), MAX_GRADIENT_NORM)
        rate = LEARNING_RATE * min((step + 1) / WARM_UP_STEPS, 1 - step / steps)
        for group, share in zip(self.optimiser.param_groups, (ENCODER_RATE, 1), strict=True):
            group["lr"] = share * rate
        self.optimiser.step()
