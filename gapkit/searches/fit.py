"""Fitting a camera's ranges to one domain by gradient descent.

Each round draws fresh renders, measures them whole once, and takes steps on their patch grids.
"""

import io
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.camera import Camera
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.searches.loss import Loss
from gapkit.searches.parameters import CameraParameters
from gapkit.searches.patch_grid import KeyedRender, PatchGrid, draw_renders, whole_statistics
from gapkit.searches.space import Limits, rounded
from gapkit.searches.target import Target

# Two batches run side by side on any machine, so that the result does not depend on its cores.
BATCHES, STEPS_PER_ROUND = 2, 8
LEARNING_RATE = 0.03  # in shares of a parameter's limits
# In the second half, steps cycle through this many rounds' renders, so as not to overfit the last.
REPLAYED_ROUNDS = 4
REGULARISATION = 0.01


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
    """Return `start` with its ranges fitted to `target`. Resumes from `checkpoint`."""
    parameters, loss = CameraParameters(start, limits, target.jpeg, device), Loss(target, device)
    values = parameters.initial()
    if not parameters.names:
        return rounded(parameters.camera(values))
    optimiser = torch.optim.Adam([values], betas=(0.8, 0.95))
    measured: list[tuple[Tensor, Tensor]] = []  # each round's values, and whole-image statistics
    if checkpoint.exists():
        saved, state, measured = torch.load(checkpoint, weights_only=True)
        values.copy_(saved)
        optimiser.load_state_dict(state)

    def renders_of(number: int) -> list[KeyedRender]:
        return draw_renders(renders, BATCHES * PatchGrid.BATCH, seed, number)

    def grids_of(number: int) -> list[PatchGrid]:
        round_values, whole = measured[number]
        camera = parameters.camera(round_values)
        return PatchGrid.batches(renders_of(number), camera, whole.numpy(), device)

    def gradient(step: int, batches: list[PatchGrid], index: int) -> Tensor:
        torch.set_flush_denormal(True)  # For this worker alone: denormal gradients are slow.
        leaf = values.clone().requires_grad_()
        rng = np.random.default_rng([seed, step, index])
        total = loss(*batches[index].apply_camera_batch(parameters.camera(leaf)), rng)
        # Among equally good cameras prefer the mildest: no blur that sharpening must undo.
        penalty = (leaf[:, 0] - parameters.neutral).abs().sum() + leaf[:, 1].square().sum()
        return torch.autograd.grad(total + REGULARISATION * penalty, leaf)[0]

    recent = [grids_of(number) for number in range(len(measured))[-REPLAYED_ROUNDS:]]
    for number in range(len(measured), rounds):
        whole = whole_statistics(renders_of(number), parameters.camera(values), device)
        measured.append((values.clone(), torch.from_numpy(whole)))
        recent = [*recent, grids_of(number)][-REPLAYED_ROUNDS:]
        replayed = recent if 2 * number >= rounds else recent[-1:]
        for step in range(number * STEPS_PER_ROUND, (number + 1) * STEPS_PER_ROUND):
            of_batch = partial(gradient, step, replayed[step % len(replayed)])
            values.grad = torch.stack(list(parallel_map(of_batch, range(BATCHES)))).mean(0)
            cosine_decay = (1 + math.cos(math.pi * step / (rounds * STEPS_PER_ROUND))) / 2
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * cosine_decay**2
            optimiser.step()
            values.copy_(parameters.clamped(values))
        torch.save([values, optimiser.state_dict(), measured], content := io.BytesIO())
        atomic_write(checkpoint, content.getvalue())
        progress.advance("fitting", number + 1, rounds)
    return rounded(parameters.camera(values))
