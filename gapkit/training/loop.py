"""The training loop of every built-in evaluator."""

import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.augment import jitter
from gapkit.errors import GapkitError, first_line
from gapkit.runs.devices import (
    fastest_precision,
    has_fused_optimiser,
    is_out_of_memory,
    memory_format,
)
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import chunks
from gapkit.training.course import Course

WARM_UP, WEIGHT_DECAY, LARGEST_GRADIENT = 0.1, 0.02, 5
SAVE_EVERY_S = 60


class Network(nn.Module):
    """A model that the loop can train. It takes (B, 3, H, W) from 0 to 1."""

    settings: dict[str, Any]  # what rebuilds it
    mean: Tensor
    std: Tensor
    keeps_statistics = False  # whether the pretrained part's batch statistics stay as they came
    is_continued = False  # from a gapkit model, all of whose batch statistics stay
    pretrained_rate = 1.0  # of the learning rate

    def loss(self, images: Tensor, frames: list[Frame]) -> Tensor:
        raise NotImplementedError

    def pretrained_part(self) -> nn.Module:
        return nn.Identity()

    def start_training(self) -> None:
        self.train().pretrained_part().train(not self.keeps_statistics)
        for layer in self.modules() if self.is_continued else []:
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def to_device(self, device: str) -> Self:
        layout = memory_format(torch.device(device))
        return self.to(device, memory_format=layout).eval()  # type: ignore[call-overload]

    def autocast(self) -> AbstractContextManager:
        if fastest_precision(self.device) == "float32":
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16)

    def tensor(self, arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.device)

    def images(self, pictures: list[np.ndarray], multiple: int = 1) -> Tensor:
        """A batch, filled out with black to a multiple of pixels."""
        rows, columns = (-side % multiple for side in pictures[0].shape[:2])
        if rows or columns:
            pictures = [np.pad(picture, ((0, rows), (0, columns), (0, 0))) for picture in pictures]
        planes = self.tensor(pictures).permute(0, 3, 1, 2)
        return planes.contiguous(memory_format=memory_format(self.device)) / 255

    def arrays(self) -> dict[str, np.ndarray]:
        state = self.state_dict()
        return {name: value.cpu().contiguous().numpy() for name, value in state.items()}

    def restored(self, arrays: dict[str, np.ndarray], device: str) -> Self:
        self.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
        return self.to_device(device)

    def predict(self, picture: np.ndarray) -> Boxes | np.ndarray:
        raise NotImplementedError


@torch.no_grad()
def with_outputs(layer: nn.Conv2d, sources: Sequence[int | None]) -> nn.Conv2d:
    """An output layer whose channels are the `sources` of `layer`. None starts a new class."""
    shape: Any = layer.kernel_size, layer.stride, layer.padding
    new = nn.Conv2d(layer.in_channels, len(sources), *shape)
    assert new.bias is not None and layer.bias is not None
    nn.init.normal_(new.weight, std=0.01)
    nn.init.constant_(new.bias, -3)
    for channel, source in enumerate(sources):
        if source is not None:
            new.weight[channel], new.bias[channel] = layer.weight[source], layer.bias[source]
    return new


def check_any_size(name: str, create: Callable[[], Network]) -> None:
    """Refuses a backbone that cannot take crops and whole images of different sizes."""
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            network = create().eval()
            for sides in ((96, 96), (64, 160)):
                network(torch.zeros(1, 3, *sides))
    except (AssertionError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        cause = f"{name} cannot take images of any size ({first_line(error)})"
        raise GapkitError(f"{cause}; choose another backbone") from error


def seed(number: int) -> None:
    torch.manual_seed(number)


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
        seed(course.seed + step)  # for dropout, the same after resuming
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
