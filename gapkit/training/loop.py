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
from gapkit.runs.devices import has_fused_optimiser, is_out_of_memory
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import chunks
from gapkit.training.course import Course

WARM_UP_FRACTION, MAX_WARM_UP_STEPS = 0.1, 200
WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.02, 5
SAVE_EVERY_S = 60


def _optimiser(network: Network) -> torch.optim.Optimizer:
    pretrained = set(network.pretrained_part().parameters())
    groups: dict[tuple[bool, bool], list] = {}
    for weight in (weight for weight in network.parameters() if weight.requires_grad):
        groups.setdefault((weight in pretrained, weight.ndim > 1), []).append(weight)
    settings = [
        {
            "params": weights,
            "rate": network.pretrained_rate**is_pretrained,
            "weight_decay": WEIGHT_DECAY * decays,
        }
        for (is_pretrained, decays), weights in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=has_fused_optimiser(network.device))


def _schedule(step: int, steps: int) -> float:
    """Return the learning rate's multiplier: linear warm-up, then linear decay to zero."""
    warm_up = (step + 1) / min(math.ceil(WARM_UP_FRACTION * steps), MAX_WARM_UP_STEPS)
    decay = (steps - step) / (steps * (1 - WARM_UP_FRACTION))
    return min(warm_up, decay, 1)


def _backward(network: Network, frames: list[Frame], chunk_size: int) -> Tensor | None:
    """Accumulate a batch's gradients in chunks. Return its loss, or None if memory ran out."""
    losses = []
    try:
        for chunk in chunks(frames, chunk_size):
            with network.autocast():
                loss = network.loss(network.images([frame.pixels for frame in chunk]), chunk)
            (loss * (len(chunk) / len(frames))).backward()
            losses.append(loss.detach())
    except RuntimeError as error:
        if chunk_size == 1 or not is_out_of_memory(error):
            raise
        return None
    return torch.stack(losses).mean()


def fit(
    network: Network, course: Course, crop: Size | None, augment: jitter.Jitter = jitter.standard
) -> Iterator[Network]:
    """Train with AdamW, and yield the network in eval mode at each checkpoint."""
    network.to_device(course.device)
    optimiser, start, saved_at = _optimiser(network), 0, time.monotonic()
    if course.saved_state and course.saved_state.exists():
        saved = torch.load(course.saved_state, course.device, weights_only=True)
        start, weights, optimiser_state = saved
        network.load_state_dict(weights)
        optimiser.load_state_dict(optimiser_state)
        course.progress.say(f"resuming at step {start}")
    chunk_size = course.batch_size
    checkpoint_steps = {
        course.steps * n // course.checkpoints for n in range(1, course.checkpoints)
    }
    for step, frames in enumerate(course.batches(crop, augment, start), start):
        if not network.training:
            network.start_training()
        for group in optimiser.param_groups:
            group["lr"] = course.learning_rate * group["rate"] * _schedule(step, course.steps)
        torch.manual_seed(course.seed + step)  # so that dropout is the same after resuming
        while (loss := _backward(network, frames, chunk_size)) is None:
            optimiser.zero_grad()
            chunk_size = math.ceil(chunk_size / 2)
            course.progress.say(f"out of device memory; splitting batches in parts of {chunk_size}")
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        optimiser.zero_grad()
        if (step % 50 == 0 or step + 1 == course.steps) and not loss.isfinite():
            raise GapkitError(f"training diverged by step {step}; lower the learning rate")
        if step + 1 in checkpoint_steps:
            yield network.eval()
        if course.saved_state and time.monotonic() - saved_at > SAVE_EVERY_S:
            content = io.BytesIO()
            torch.save([step + 1, network.state_dict(), optimiser.state_dict()], content)
            atomic_write(course.saved_state, content.getvalue())
            saved_at = time.monotonic()
    yield network.eval()
