"""The training loop of every built-in evaluator."""

import io
import math
import time
from collections.abc import Iterator
from itertools import batched, islice, pairwise
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.augment import jitter
from gapkit.errors import GapkitError
from gapkit.models.networks.folding import fold_frozen_norms
from gapkit.models.networks.network import Network
from gapkit.runs.devices import avoid_slow_gradients, has_fused_optimiser, is_out_of_memory
from gapkit.runs.files import atomic_write
from gapkit.training.course import Course
from gapkit.training.patch_probe import PatchProbe
from gapkit.training.teacher import Completion, Teacher

WARM_UP_FRACTION, MAX_WARM_UP_STEPS = 0.1, 200
WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.02, 5
AVERAGE_EVERY, AVERAGED_FRACTION = 4, 0.07  # steps, and the average's time constant over all steps
STUDENT_RATE = 0.5  # of the peak learning rate, once there are pseudo-labels
SAVE_EVERY_S = 60


def _optimiser(network: Network) -> torch.optim.Optimizer:
    pretrained = set(network.pretrained_part().parameters())
    groups: dict[tuple[bool, bool], list] = {}
    for weight in (weight for weight in network.parameters() if weight.requires_grad):
        groups.setdefault((weight in pretrained, weight.ndim > 1), []).append(weight)
    settings = [
        {
            "params": weights,
            "is_pretrained": is_pretrained,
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


def _schedule_with_teacher(step: int, steps: int, burn_in: int) -> float:
    """Anneal fully before the pseudo-labels, for a good teacher, and then start lower."""
    if step < burn_in:
        return _schedule(step, burn_in)
    return STUDENT_RATE * _schedule(step - burn_in, steps - burn_in)


def _backward(network: Network, frames: list[Frame], chunk_size: int) -> Tensor | None:
    """Accumulate a batch's gradients in chunks. Return its loss, or None if memory ran out."""
    losses = []
    try:
        for chunk in batched(frames, chunk_size):
            with network.autocast():
                loss = network.loss(network.images([frame.pixels for frame in chunk]), [*chunk])
            (loss * (len(chunk) / len(frames))).backward()
            losses.append(loss.detach())
    except RuntimeError as error:
        if chunk_size == 1 or not is_out_of_memory(error):
            raise
        return None
    return torch.stack(losses).mean()


class _Training:
    """The student, its optimiser, the moving average of its weights, and its teacher."""

    def __init__(self, network: Network, teacher: Teacher) -> None:
        self.course, self.teacher = (course := teacher.course), teacher
        self.network = network.to_device(course.device)
        decay = max(1 - AVERAGE_EVERY / max(AVERAGED_FRACTION * course.steps, 1), 0)
        self.average = AveragedModel(
            network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True
        )
        self.averaged = cast(Network, self.average.module)
        self.optimiser = _optimiser(network)
        self.chunk_size = course.batch_size
        network.start_training()
        fold_frozen_norms(network)
        avoid_slow_gradients(network)

    def save(self, path: Path, step: int) -> None:
        parts = self.network, self.average, self.optimiser, self.teacher.model
        states = [None if part is None else part.state_dict() for part in parts]
        torch.save([step, *states], content := io.BytesIO())
        atomic_write(path, content.getvalue())

    def resume(self, path: Path) -> int:
        """Load what `save` wrote, and return the step to start at."""
        saved = torch.load(path, self.course.device, weights_only=True)
        step, network, average, optimiser, teacher = saved
        self.course.progress.say(f"resuming at step {step}")
        if teacher:
            self.averaged.load_state_dict(teacher)
            self.teacher.label_with(self.averaged)
        self.network.load_state_dict(network)
        self.average.load_state_dict(average)
        self.optimiser.load_state_dict(optimiser)
        return step

    def batches(
        self, crop: Size | None, augment: jitter.Jitter, start: int
    ) -> Iterator[list[Frame]]:
        """Yield the batches from `start`, with pseudo-labels once the burn-in is over."""
        teacher, steps = self.teacher, self.course.steps
        stops = sorted(n for n in {teacher.burn_in, teacher.renders_end, steps} if n > start)
        for first, stop in pairwise([start, *stops]):
            if first == teacher.burn_in:
                teacher.label_with(self.averaged)
            # The last phase runs out by itself, so that its last step is counted too.
            count = stop - first if stop < steps else None
            yield from islice(teacher.course_from(first).batches(crop, augment, first), count)

    def step(self, step: int, frames: list[Frame]) -> None:
        course, optimiser, is_last = self.course, self.optimiser, step + 1 == self.course.steps
        rate = _schedule_with_teacher(step, course.steps, self.teacher.burn_in)
        pretrained_rate = self.network.pretrained_rate
        if not self.teacher.labels:
            pretrained_rate *= self.network.burn_in_rate
        for group in optimiser.param_groups:
            group["lr"] = course.learning_rate * rate * pretrained_rate ** group["is_pretrained"]
        torch.manual_seed(course.seed + step)  # so that dropout is the same after resuming
        while (loss := _backward(self.network, frames, self.chunk_size)) is None:
            optimiser.zero_grad()
            self.chunk_size = size = math.ceil(self.chunk_size / 2)
            course.progress.say(f"out of device memory; splitting batches in parts of {size}")
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        optimiser.zero_grad()
        if (step % 50 == 0 or is_last) and not loss.isfinite():
            raise GapkitError(f"training diverged by step {step}; lower the learning rate")
        if (step + 1) % AVERAGE_EVERY == 0 or is_last:
            self.average.update_parameters(self.network)


def fit(
    network: Network,
    course: Course,
    crop: Size | None,
    augment: jitter.Jitter,
    complete: Completion,
    probe: PatchProbe | None,
) -> Iterator[Network]:
    """Train with AdamW, and yield the averaged weights in eval mode at each checkpoint."""
    training = _Training(network, Teacher(course, complete, probe))
    saved, saved_at = course.saved_state, time.monotonic()
    start = training.resume(saved) if saved and saved.exists() else 0
    checkpoints = {course.steps * n // course.checkpoints for n in range(1, course.checkpoints)}
    for step, frames in enumerate(training.batches(crop, augment, start), start):
        training.step(step, frames)
        if step + 1 in checkpoints:
            yield complete(training.averaged)
        if saved and time.monotonic() - saved_at > SAVE_EVERY_S:
            training.save(saved, step + 1)
            saved_at = time.monotonic()
    yield complete(training.teacher.sound_model(training.averaged))
