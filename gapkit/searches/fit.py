"""Fitting a camera's ranges to one domain by gradient descent.

Each round draws fresh renders, measures them whole once, and takes some steps on their mosaics.
"""

import io
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ot
import torch
from torch import Tensor

from gapkit.augment.camera import Camera, Stage
from gapkit.augment.catalogue import STAGES
from gapkit.augment.pixels import from_pictures
from gapkit.gap.terms import STATISTICS, TERMS
from gapkit.runs.executor import chunks, parallel_map
from gapkit.runs.files import write_whole
from gapkit.runs.progress import Progress
from gapkit.searches.mosaic import Exposure, Mosaics, whole_statistics
from gapkit.searches.space import Limits, rounded
from gapkit.searches.target import Target

# Two batches run side by side on any machine, so that the result does not depend on its cores.
BATCHES, BATCH = 2, 24
STEPS_A_ROUND = 8
LEARNING_RATE = 0.03  # in shares of a parameter's limits
START_WIDTH = 0.03
COLOUR_WEIGHT, CAST_WEIGHT, RESTRAINT = 1.0, 0.3, 0.02
COLOUR_SAMPLES, COLOUR_DIRECTIONS = 1024, 12


class Knobs:
    """The ranges to fit, as rows of a centre and a half-width in shares of their limits."""

    def __init__(self, start: Camera, limits: Limits, device: torch.device) -> None:
        self.start, self.limits = start, limits
        self.names = [
            (stage, name)
            for stage, parameters in limits.items()
            for name, (low, high) in parameters.items()
            if name != "probability" and STAGES[stage][name].differentiable and low < high
        ]
        bounds = torch.tensor([limits[stage][name] for stage, name in self.names]).view(-1, 2)
        self.low, self.span = bounds[:, :1].to(device), bounds.diff().to(device)
        defaults = torch.tensor([[STAGES[stage][name].default] for stage, name in self.names])
        self.rest = ((defaults.view(-1, 1).to(device) - self.low) / self.span).clamp(0, 1)[:, 0]

    def initial(self) -> Tensor:
        centres = self.rest.clamp(2 * START_WIDTH, 1 - 2 * START_WIDTH)
        return torch.stack([centres, torch.full_like(centres, START_WIDTH)], dim=1)

    @staticmethod
    def confined(values: Tensor) -> Tensor:
        """The nearest ranges that lie within their limits."""
        centres, widths = values[:, 0], values[:, 1].clamp_min(0)
        low, high = (centres - widths).clamp(0, 1), (centres + widths).clamp(0, 1)
        return torch.stack([low + high, high - low], dim=1) / 2

    def camera(self, values: Tensor) -> Camera:
        """Its ranges are tensors if `values` needs a gradient."""
        centres, widths = values.split(1, dim=1)
        bounds = self.low + self.span * torch.cat([centres - widths, centres + widths], dim=1)
        flat: Any = bounds.flatten().unbind() if values.requires_grad else bounds.flatten().tolist()
        fitted = dict(zip(self.names, zip(flat[::2], flat[1::2], strict=True), strict=True))
        stages = {}
        for stage, parameters in self.limits.items():
            ranges = {name: fitted.get((stage, name), one) for name, one in parameters.items()}
            least, most = ranges.pop("probability", (1, 1))
            # What a gradient cannot tune starts as seldom as it may, for the trials to turn on.
            tuned = all(STAGES[stage][name].differentiable for name in ranges)
            stages[stage] = Stage(ranges, most if tuned else least)
        return self.start.with_stages(stages)


def _casts(srgb: Tensor) -> Tensor:
    """(B, 2): each image's mean red and blue, less its green."""
    means = srgb.mean((2, 3))
    return means[:, ::2] - means[:, 1:2]


class Loss:
    """The gap's five statistics, and two colour terms that keep the pictures natural."""

    def __init__(self, target: Target, device: torch.device) -> None:
        self.statistics = torch.from_numpy(target.features.statistics).to(device)
        self.units = torch.from_numpy(target.units[: len(STATISTICS)]).to(self.statistics)
        srgb = from_pictures(target.mosaics, device)
        self.colours, self.casts = srgb.transpose(0, 1).flatten(1), _casts(srgb)

    def __call__(self, srgb: Tensor, statistics: Tensor, rng: np.random.Generator) -> Tensor:
        def some(colours: Tensor) -> Tensor:
            chosen = torch.from_numpy(rng.integers(colours.shape[1], size=COLOUR_SAMPLES))
            return colours.index_select(1, chosen.to(colours.device)).T

        directions = torch.from_numpy(rng.standard_normal((3, COLOUR_DIRECTIONS))).float()
        directions = (directions / directions.norm(dim=0)).to(srgb.device)
        ours, theirs = some(srgb.transpose(0, 1).flatten(1)), some(self.colours)
        colours = ot.wasserstein_1d(ours @ directions, theirs @ directions).mean()
        casts = ot.wasserstein_1d(_casts(srgb), self.casts).mean()
        gap = (ot.wasserstein_1d(statistics, self.statistics) / self.units).sum() / len(TERMS)
        return gap + COLOUR_WEIGHT * colours + CAST_WEIGHT * casts


def draw_exposures(renders: Sequence[np.ndarray], count: int, *seed: int) -> list[Exposure]:
    """`count` renders, each once before any is used twice, under keys of their own."""
    order = np.resize(np.random.default_rng(seed).permutation(len(renders)), count)
    return [(renders[index], f"{seed}/{place}") for place, index in enumerate(order)]


def fit(
    start: Camera,
    limits: Limits,
    renders: Sequence[np.ndarray],
    target: Target,
    *,
    rounds: int,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    progress: Progress,
) -> Camera:
    knobs, loss = Knobs(start, limits, device), Loss(target, device)
    values = knobs.initial()
    if not knobs.names:
        return rounded(knobs.camera(values))
    optimiser, first = torch.optim.Adam([values], betas=(0.8, 0.95)), 0
    if checkpoint.exists():
        first, saved, state = torch.load(checkpoint, weights_only=True)
        values.copy_(saved)
        optimiser.load_state_dict(state)

    def gradient(step: int, numbered: tuple[int, Mosaics]) -> Tensor:
        own = values.clone().requires_grad_()
        rng = np.random.default_rng([seed, step, numbered[0]])
        total = loss(*numbered[1].develop(knobs.camera(own)), rng)
        # Of cameras that fit alike, the mildest: no blur that sharpening must undo.
        total = total + RESTRAINT * (own[:, 0] - knobs.rest).square().sum()
        return torch.autograd.grad(total, own)[0]

    for number in range(first, rounds):
        camera = knobs.camera(values)
        exposures = draw_exposures(renders, BATCHES * BATCH, seed, number)
        whole = np.split(whole_statistics(exposures, camera, device), BATCHES)
        batches = [
            Mosaics.of(batch, camera, exact, device)
            for batch, exact in zip(chunks(exposures, BATCH), whole, strict=True)
        ]
        for step in range(number * STEPS_A_ROUND, (number + 1) * STEPS_A_ROUND):
            gradients = parallel_map(partial(gradient, step), enumerate(batches))
            values.grad = torch.stack(list(gradients)).mean(0)
            cooling = (1 + math.cos(math.pi * step / (rounds * STEPS_A_ROUND))) / 2
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * cooling**2
            optimiser.step()
            values.copy_(knobs.confined(values))
        torch.save([number + 1, values, optimiser.state_dict()], content := io.BytesIO())
        write_whole(checkpoint, content.getvalue())
        progress.advance("fitting", number + 1, rounds)
    return rounded(knobs.camera(values))
