"""The Fréchet Inception distance, over tiles, as a growth stage may have few frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from gapkit.gap.pretrained import loading
from gapkit.runs.executor import chunks, parallel_map

INCEPTION = "inception_v3.tv_in1k"
TILE_PX, MOST_TILES, TILES_A_FRAME = 96, 400, 16


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """Through the samples and not their covariances, which is exact and quick for few samples."""
    a, b = ((one - one.mean(0)) / np.sqrt(len(one) - 1) for one in (first, second))
    shared = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    shift = np.square(first.mean(0) - second.mean(0)).sum()
    return float(shift + np.square(a).sum() + np.square(b).sum() - 2 * shared)


def tiles(pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """As many from each picture, at places that depend only on its place in the list."""
    found = []
    for number, picture in enumerate(pictures):
        spare = [(0, max(TILE_PX - side, 0)) for side in picture.shape]
        picture, rng = np.pad(picture, spare, "reflect"), np.random.default_rng(number)
        shares = rng.random((min(TILES_A_FRAME, max(MOST_TILES // len(pictures), 1)), 2))
        for top, left in (shares * np.subtract(picture.shape, TILE_PX - 1)).astype(int):
            found.append(picture[top : top + TILE_PX, left : left + TILE_PX])
    return found


class Scorer:
    def __init__(self, backbone: str, weights: Path | None, device: torch.device) -> None:
        with loading(backbone, weights) as options:
            model: Any = timm.create_model(backbone, pretrained=True, num_classes=0, **options)
        self.model, self.device = model.eval().to(device, memory_format=torch.channels_last), device
        self.mean, self.std = (
            torch.tensor(model.pretrained_cfg[key], device=device).view(3, 1, 1)
            for key in ("mean", "std")
        )

    @torch.inference_mode()
    def _embed(self, batch: list[np.ndarray]) -> np.ndarray:
        grey = torch.from_numpy(np.stack(batch)).to(self.device)[:, None] / 255
        return self.model((grey - self.mean) / self.std).double().cpu().numpy()

    def features(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """Of (H, W) uint8 pictures."""
        return np.vstack(list(parallel_map(self._embed, chunks(tiles(pictures), 32))))
