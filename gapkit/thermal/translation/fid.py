"""The Fréchet Inception distance."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from gapkit.features.pretrained import load_pretrained
from gapkit.formats.images.resizing import resize
from gapkit.runs.devices import memory_format
from gapkit.runs.parallel import chunks, parallel_map

INCEPTION = "inception_v3.tv_in1k"
# The last is the usual one, but it needs thousands of frames to get clear of its floor.
LEVELS = (-1, 1)


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """Through the samples and not their covariances, which is exact and quick for few samples."""
    a, b = ((one - one.mean(0)) / np.sqrt(len(one) - 1) for one in (first, second))
    shared = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    shift = np.square(first.mean(0) - second.mean(0)).sum()
    return float(shift + np.square(a).sum() + np.square(b).sum() - 2 * shared)


class Scorer:
    def __init__(self, backbone: str, weights: Path | None, device: torch.device) -> None:
        create = partial(timm.create_model, backbone, pretrained=True, features_only=True)
        model: Any = load_pretrained(backbone, weights, create)
        self.model, self.device = (
            model.eval().to(device, memory_format=memory_format(device)),
            device,
        )
        self.mean, self.std = (
            torch.tensor(model.pretrained_cfg[key], device=device).view(3, 1, 1)
            for key in ("mean", "std")
        )

    @torch.inference_mode()
    def _embed(self, batch: list[np.ndarray]) -> list[np.ndarray]:
        size = self.model.pretrained_cfg["input_size"][:0:-1]
        squares = np.stack([resize(picture, size) for picture in batch])
        grey = torch.from_numpy(squares).to(self.device)[:, None] / 255
        levels = self.model((grey - self.mean) / self.std)
        return [levels[n].mean((2, 3)).cpu().double().numpy() for n in LEVELS]

    def features(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Of (H, W) uint8 pictures, at each of the levels."""
        batches = parallel_map(self._embed, chunks(pictures, 4))
        return [np.vstack(level) for level in zip(*batches, strict=True)]
