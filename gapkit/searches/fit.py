"""Fitting a camera's ranges to one domain by gradient descent.

Each round draws fresh renders, measures them whole once, and takes some steps on their mosaics.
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
from gapkit.searches.patch_grid import PatchGrid, draw_exposures, whole_statistics
from gapkit.searches.space import Limits, rounded
from gapkit.searches.target import Target

# Two batches run side by side on any machine, so that the result does not depend on its cores.
BATCHES, STEPS_A_ROUND = 2, 8
LEARNING_RATE = 0.03  # in shares of a parameter's limits
# Once the camera has settled, steps go round this many rounds' renders, not to fit the last few.
REPLAYED = 4
RESTRAINT = 0.01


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
    parameters, loss = CameraParameters(start, limits, target.jpeg, device), Loss(target, device)
    values = parameters.initial()
    if not parameters.names:
        return rounded(parameters.camera(values))
    optimiser = torch.optim.Adam([values], betas=(0.8, 0.95))
    measured: list[tuple[Tensor, Tensor]] = []  # each round's values, and whole statistics
    if checkpoint.exists():
        saved, state, measured = torch.load(checkpoint, weights_only=True)
        values.copy_(saved)
        optimiser.load_state_dict(state)

    def exposures(number: int) -> list:
        return draw_exposures(renders, BATCHES * PatchGrid.BATCH, seed, number)

    def mosaics(number: int) -> list[PatchGrid]:
        then, whole = measured[number]
        return PatchGrid.batches(exposures(number), parameters.camera(then), whole.numpy(), device)

    def gradient(step: int, batches: list[PatchGrid], place: int) -> Tensor:
        torch.set_flush_denormal(True)  # For this worker alone: tiny gradients are slow.
        own = values.clone().requires_grad_()
        rng = np.random.default_rng([seed, step, place])
        total = loss(*batches[place].apply_camera_batch(parameters.camera(own)), rng)
        # Of cameras that fit alike, the mildest: no blur that sharpening must undo.
        total = total + RESTRAINT * (
            (own[:, 0] - parameters.rest).abs().sum() + own[:, 1].square().sum()
        )
        return torch.autograd.grad(total, own)[0]

    recent = [mosaics(number) for number in range(len(measured))[-REPLAYED:]]
    for number in range(len(measured), rounds):
        whole = whole_statistics(exposures(number), parameters.camera(values), device)
        measured.append((values.clone(), torch.from_numpy(whole)))
        recent = [*recent, mosaics(number)][-REPLAYED:]
        replayed = recent if 2 * number >= rounds else recent[-1:]
        for step in range(number * STEPS_A_ROUND, (number + 1) * STEPS_A_ROUND):
            of_batch = partial(gradient, step, replayed[step % len(replayed)])
            values.grad = torch.stack(list(parallel_map(of_batch, range(BATCHES)))).mean(0)
            cooling = (1 + math.cos(math.pi * step / (rounds * STEPS_A_ROUND))) / 2
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * cooling**2
            optimiser.step()
            values.copy_(parameters.confined(values))
        torch.save([values, optimiser.state_dict(), measured], content := io.BytesIO())
        atomic_write(checkpoint, content.getvalue())
        progress.advance("fitting", number + 1, rounds)
    return rounded(parameters.camera(values))
