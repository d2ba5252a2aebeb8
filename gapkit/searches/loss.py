"""What the gradient fit minimises."""

import os
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.pixels import from_pictures, luma
from gapkit.features.feature_set import STATISTICS, TERMS
from gapkit.searches.patch_grid import TILE_PX
from gapkit.searches.target import Target

# POT starts every framework that it finds, and JAX then takes most of the GPU's memory.
for framework in ("JAX", "TENSORFLOW", "CUPY"):
    os.environ.setdefault(f"POT_BACKEND_DISABLE_{framework}", "1")
ot = import_module("ot")

COLOUR_WEIGHT, CAST_WEIGHT, LAYOUT_WEIGHT = 2.0, 2.0, 2.0
COLOUR_SAMPLES, COLOUR_DIRECTIONS = 512, 8
# A small batch matches a distribution best by being too narrow, so it is shown a wider one.
WIDENING = 1.08


def _colours(srgb: Tensor) -> Tensor:
    return srgb.transpose(0, 1).flatten(1)


def _casts(srgb: Tensor) -> Tensor:
    """(B, 2): each image's mean red and blue, less its green."""
    means = srgb.mean((2, 3))
    return means[:, ::2] - means[:, 1:2]


def _layout(srgb: Tensor) -> Tensor:
    """(B, tiles): how much brighter each part of the frame is than the whole."""
    tiles = torch.nn.functional.avg_pool2d(luma(srgb), TILE_PX).flatten(1)
    return tiles - tiles.mean(1, keepdim=True)


class Loss:
    """The gap's five statistics, which many odd cameras can match, and what keeps one natural.

    That is the pixels' colours (sliced Wasserstein), each image's cast, and the layout of light.
    """

    def __init__(self, target: Target, device: torch.device) -> None:
        real = torch.from_numpy(target.features.statistics).to(device)
        self.statistics = torch.lerp(real.mean(0), real, WIDENING)
        self.units = torch.from_numpy(target.units[: len(STATISTICS)]).to(self.statistics)
        srgb = from_pictures(target.mosaics, device)
        self.colours, self.casts, self.layout = _colours(srgb), _casts(srgb), _layout(srgb)

    def __call__(self, srgb: Tensor, statistics: Tensor, rng: np.random.Generator) -> Tensor:
        directions = torch.from_numpy(rng.standard_normal((3, COLOUR_DIRECTIONS))).float()
        directions = (directions / directions.norm(dim=0)).to(srgb.device)

        def slices(colours: Tensor) -> Tensor:
            chosen = torch.from_numpy(rng.integers(colours.shape[1], size=COLOUR_SAMPLES))
            return colours.index_select(1, chosen.to(colours.device)).T @ directions

        terms = ot.wasserstein_1d(statistics, self.statistics) / self.units
        return (
            terms.sum() / len(TERMS)
            + COLOUR_WEIGHT * ot.wasserstein_1d(slices(_colours(srgb)), slices(self.colours)).mean()
            + CAST_WEIGHT * ot.wasserstein_1d(_casts(srgb), self.casts).mean()
            + LAYOUT_WEIGHT * ot.wasserstein_1d(_layout(srgb), self.layout).mean()
        )
