"""The Fréchet Inception distance."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from gapkit.features.pretrained import load_pretrained
from gapkit.formats.images.resizing import resize
from gapkit.runs.devices import memory_format
from gapkit.runs.parallel import parallel_map

INCEPTION = "inception_v3.tv_in1k"
# Feature layers. The last is the standard one, but its FID is biased without thousands of frames.
LAYERS = (-1, 1)


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """The Fréchet distance of two (N, D) samples, by an SVD that is exact and quick for small N."""
    a, b = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (first, second))
    cross_trace = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    mean_term = np.square(first.mean(0) - second.mean(0)).sum()
    return float(mean_term + np.square(a).sum() + np.square(b).sum() - 2 * cross_trace)


class Scorer:
    """Extracts the features for FID."""

    def __init__(self, backbone: str, weights: Path | None, device: torch.device) -> None:
        create = partial(timm.create_model, backbone, pretrained=True, features_only=True)
        model: Any = load_pretrained(backbone, weights, create)
        self.model = model.eval().to(device, memory_format=memory_format(device))
        self.device = device
        self.mean, self.std = (
            torch.tensor(model.pretrained_cfg[key], device=device).view(3, 1, 1)
            for key in ("mean", "std")
        )

    @torch.inference_mode()
    def _embed(self, batch: Sequence[np.ndarray]) -> list[np.ndarray]:
        size = self.model.pretrained_cfg["input_size"][:0:-1]  # (C, H, W) to (W, H)
        resized = np.stack([resize(image, size) for image in batch])
        grey = torch.from_numpy(resized).to(self.device)[:, None] / 255
        feature_maps = self.model((grey - self.mean) / self.std)
        return [feature_maps[n].mean((2, 3)).cpu().double().numpy() for n in LAYERS]

    def features(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The (N, D) pooled features of (H, W) uint8 images, for each of `LAYERS`."""
        batches = parallel_map(self._embed, batched(images, 4))
        return [np.vstack(layer) for layer in zip(*batches, strict=True)]
