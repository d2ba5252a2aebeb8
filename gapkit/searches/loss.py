"""What the gradient fit minimises."""

import os
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.pixels import from_pictures, luma
from gapkit.features.feature_set import STATISTICS, TERMS
from gapkit.searches.patch_grid import PATCH_PX
from gapkit.searches.target import Target

# POT starts every framework that it finds, and JAX then takes most of the GPU's memory.
for framework in ("JAX", "TENSORFLOW", "CUPY"):
    os.environ.setdefault(f"POT_BACKEND_DISABLE_{framework}", "1")
ot = import_module("ot")

COLOUR_WEIGHT, COLOUR_CAST_WEIGHT, LAYOUT_WEIGHT = 2.0, 2.0, 2.0
COLOUR_SAMPLES, COLOUR_DIRECTIONS = 512, 8
# A small batch matches a distribution best by being too narrow, so the target is widened.
WIDENING = 1.08


def _colours(srgb: Tensor) -> Tensor:
    return srgb.transpose(0, 1).flatten(1)


def _colour_casts(srgb: Tensor) -> Tensor:
    """(B, 2): each image's mean red and blue, minus its mean green."""
    means = srgb.mean((2, 3))
    return means[:, ::2] - means[:, 1:2]


def _layout(srgb: Tensor) -> Tensor:
    """(B, patches): how much brighter each part of the frame is than the whole."""
    patches = torch.nn.functional.avg_pool2d(luma(srgb), PATCH_PX).flatten(1)
    return patches - patches.mean(1, keepdim=True)


class Loss:
    """The Wasserstein distance in the gap's five statistics, plus three regularising terms.

    Many unnatural cameras match the statistics, so the loss also compares pixel colours (sliced
    Wasserstein), each image's colour cast, and the spatial layout of brightness.
    """

    def __init__(self, target: Target, device: torch.device) -> None:
        real = torch.from_numpy(target.features.statistics).to(device)
        self.statistics = torch.lerp(real.mean(0), real, WIDENING)
        self.units = torch.from_numpy(target.units[: len(STATISTICS)]).to(self.statistics)
        srgb = from_pictures(target.patch_grids, device)
        self.colours, self.colour_casts = _colours(srgb), _colour_casts(srgb)
        self.layout = _layout(srgb)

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
            + COLOUR_CAST_WEIGHT * ot.wasserstein_1d(_colour_casts(srgb), self.colour_casts).mean()
            + LAYOUT_WEIGHT * ot.wasserstein_1d(_layout(srgb), self.layout).mean()
        )
