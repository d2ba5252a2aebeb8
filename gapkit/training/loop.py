"""The training loop of every built-in evaluator."""

import io
import math
import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.augment import jitter
from gapkit.errors import GapkitError
from gapkit.models.networks.network import Network
from gapkit.runs.devices import (
    has_fused_optimiser,
    is_out_of_memory,
)
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import chunks
from gapkit.training.course import Course

WARM_UP, WEIGHT_DECAY, LARGEST_GRADIENT = 0.1, 0.02, 5
SAVE_EVERY_S = 60


def _optimiser(network: Network) -> torch.optim.Optimizer:
    pretrained = set(network.pretrained_part().parameters())
    groups: dict[tuple[bool, bool], list] = {}
    for weight in (weight for weight in network.parameters() if weight.requires_grad):
        groups.setdefault((weight in pretrained, weight.ndim > 1), []).append(weight)
    settings = [
        {"params": own, "rate": network.pretrained_rate**old, "weight_decay": WEIGHT_DECAY * decays}
        for (old, decays), own in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=has_fused_optimiser(network.device))


def _schedule(step: int, steps: int) -> float:
    """A short rise, then a straight fall to zero."""
    return min(
        (step + 1) / min(math.ceil(WARM_UP * steps), 200),
        (steps - step) / (steps * (1 - WARM_UP)),
        1,
    )


def _gradients(network: Network, frames: list[Frame], at_once: int) -> Tensor | None:
    """Leaves a batch's gradients and gives its loss; None if fewer frames at once may still fit."""
    losses = []
    try:
        for some in chunks(frames, at_once):
            with network.autocast():
                loss = network.loss(network.images([frame.pixels for frame in some]), some)
            (loss * (len(some) / len(frames))).backward()
            losses.append(loss.detach())
    except RuntimeError as error:
        if at_once == 1 or not is_out_of_memory(error):
            raise
        return None
    return torch.stack(losses).mean()


def fit(
    network: Network, course: Course, crop: Size | None, augment: jitter.Jitter = jitter.usual
) -> Iterator[Network]:
    network.to_device(course.device)
    optimiser, start, saved = _optimiser(network), 0, time.monotonic()
    if course.saved_state and course.saved_state.exists():
        start, weights, moments = torch.load(course.saved_state, course.device, weights_only=True)
        network.load_state_dict(weights)
        optimiser.load_state_dict(moments)
        course.progress.say(f"resuming at step {start}")
    at_once = course.batch_size
    stops = {course.steps * n // course.checkpoints for n in range(1, course.checkpoints)}
    for step, frames in enumerate(course.batches(crop, augment, start), start):
        if not network.training:
            network.start_training()
        for group in optimiser.param_groups:
            group["lr"] = course.learning_rate * group["rate"] * _schedule(step, course.steps)
        torch.manual_seed(course.seed + step)  # for dropout, the same after resuming
        while (loss := _gradients(network, frames, at_once)) is None:
            optimiser.zero_grad()
            at_once = math.ceil(at_once / 2)
            course.progress.say(f"short of device memory, so each batch goes {at_once} at a time")
        nn.utils.clip_grad_norm_(network.parameters(), LARGEST_GRADIENT)
        optimiser.step()
        optimiser.zero_grad()
        if (step % 50 == 0 or step + 1 == course.steps) and not loss.isfinite():
            raise GapkitError(f"training diverged by step {step}; lower the learning rate")
        if step + 1 in stops:
            yield network.eval()
        if course.saved_state and time.monotonic() - saved > SAVE_EVERY_S:
            torch.save(
                [step + 1, network.state_dict(), optimiser.state_dict()], content := io.BytesIO()
            )
            atomic_write(course.saved_state, content.getvalue())
            saved = time.monotonic()
    yield network.eval()
