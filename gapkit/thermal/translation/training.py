"""Training the translator on frames that are not paired, and running it."""

import copy
import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from gapkit.annotations.geometry import Size, size_of
from gapkit.runs.devices import has_fused_optimiser, memory_format
from gapkit.runs.files import atomic_write
from gapkit.runs.progress import Progress
from gapkit.thermal.translation.networks import (
    SIDE_MULTIPLE,
    Critic,
    Generator,
    Layout,
    compared,
    small,
)

BATCH, TEXTURED, CROP_PX, LEAST_SHOWN = 4, 2, 64, 0.7
RATE, AVERAGED_OVER = 6e-4, 0.1
CYCLE_WEIGHT, EDGE_WEIGHT, TEXTURE_WEIGHT = 1, 1, 0.5
SAVE_EVERY_S = 30


def _shape(picture: np.ndarray) -> Size:
    width, height = (SIDE_MULTIPLE * max(round(n / SIDE_MULTIPLE), 1) for n in size_of(picture))
    return width, height


def _tensor(pictures: Sequence[np.ndarray], shape: Size, device: torch.device) -> Tensor:
    batch = np.stack([np.atleast_3d(cv2.resize(one, shape)) for one in pictures])
    planes = torch.from_numpy(batch).to(device).permute(0, 3, 1, 2)
    return planes.contiguous(memory_format=memory_format(device)) / 127.5 - 1


def _stretched(picture: np.ndarray) -> np.ndarray:
    """To its own range, as thermal frames are."""
    low, high = np.percentile(picture[::4, ::4], [0.3, 99.7])
    return cv2.LUT(picture, np.interp(np.arange(256), [low, high + 1], [0, 255]).astype(np.uint8))


def _views(pictures: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    views = []
    for index in rng.integers(len(pictures), size=BATCH):
        whole = np.array(pictures[index].shape[:2])
        top, left = rng.integers(
            whole - (sides := (whole * rng.uniform(LEAST_SHOWN, 1)).astype(int)) + 1
        )
        views.append(
            pictures[index][top : top + sides[0], left : left + sides[1]][:, :: rng.choice([1, -1])]
        )
    return views


def _crop(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    top, left = rng.integers(np.subtract(pictures.shape[2:], CROP_PX - 1))
    return pictures[:, :, top : top + CROP_PX, left : left + CROP_PX]


def _apart(verdicts: Tensor, wanted: float) -> Tensor:
    return (verdicts - wanted).square().mean()


class _Game(nn.Module):
    """Least-squares adversaries and an L1 cycle, as in CycleGAN."""

    def __init__(self) -> None:
        super().__init__()
        self.there, self.back = Generator(), Layout(1, 3)
        self.critics = nn.ModuleList([Critic(1), Critic(3), Critic(1, of_texture=True)])
        # An adversary's weights swing from step to step, so their running mean is what is kept.
        self.mean = copy.deepcopy(self.there)
        self.makers = [*self.there.parameters(), *self.back.parameters()]

    def play(self, colour: Tensor, warm: Tensor, rng: np.random.Generator, done: float) -> None:
        """Leaves the gradients of both sides."""
        reals = small(warm), small(colour), _crop(warm[:TEXTURED], rng)
        layout, painted = self.there.layout(reals[1]), self.back(reals[0])
        parts = _crop(self.there.parts(colour[:TEXTURED], layout[:TEXTURED].detach()), rng)
        fakes = layout, painted, self.there.finish(parts)
        cycle = l1_loss(self.back(layout), reals[1]) + l1_loss(self.there.layout(painted), reals[0])
        # At full weight from the start, the cycle and the edges would settle on plain grey.
        loss = CYCLE_WEIGHT * np.interp(done, [0.1, 0.6], [0.2, 1]) * cycle
        loss = loss + TEXTURE_WEIGHT * l1_loss(fakes[2], parts[:, :1] + parts[:, 1:2])
        agreement, _ = compared(reals[1].mean(1, keepdim=True), layout)
        loss = loss - EDGE_WEIGHT * np.interp(done, [0.4, 0.7], [0, 1]) * agreement.square().mean()
        for critic, real, fake in zip(self.critics, reals, fakes, strict=True):
            loss = loss + _apart(critic(fake), 1)
            of_real, of_fake = critic(torch.cat([real, fake.detach()])).chunk(2)
            (_apart(of_real, 1) + _apart(of_fake, 0)).backward()
        loss.backward(inputs=self.makers)


def train(
    rgb: Sequence[np.ndarray],
    thermal: Sequence[np.ndarray],
    steps: int,
    seed: int,
    device: torch.device,
    saved: Path,
    progress: Progress,
) -> Generator:
    """It resumes from `saved`."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        game = _Game().to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
    weights = [*game.makers, *game.critics.parameters()]
    optimiser = torch.optim.Adam(weights, RATE, (0.5, 0.99), fused=has_fused_optimiser(device))
    start, shape, last_saved = 0, _shape(thermal[0]), time.monotonic()
    rgb = list(map(_stretched, rgb))
    kept: list[Any] = [game, optimiser]
    if saved.exists():
        start, *states = torch.load(saved, device, weights_only=True)
        for part, state in zip(kept, states, strict=True):
            part.load_state_dict(state)
    for step in range(start, steps):
        rng = np.random.default_rng([seed, step])
        colour, warm = (_tensor(_views(own, rng), shape, device) for own in (rgb, thermal))
        game.play(colour, warm, rng, step / steps)
        optimiser.param_groups[0]["lr"] = RATE * min(1, 2 - 2 * step / steps)
        optimiser.step()
        optimiser.zero_grad()
        with torch.no_grad():
            for old, new in zip(game.mean.parameters(), game.there.parameters(), strict=True):
                old.lerp_(new, min(1, 1 / (AVERAGED_OVER * (step + 1))))
        if time.monotonic() - last_saved > SAVE_EVERY_S:
            torch.save([step + 1, *(part.state_dict() for part in kept)], content := io.BytesIO())
            atomic_write(saved, content.getvalue())
            last_saved = time.monotonic()
        progress.advance("training", step + 1, steps)
    return game.mean


@torch.inference_mode()
def run(generator: Generator, picture: np.ndarray) -> np.ndarray:
    """(H, W) uint8 from an RGB picture at the working size."""
    made = generator(
        _tensor([_stretched(picture)], _shape(picture), next(generator.parameters()).device)
    )
    levels = ((made[0, 0] + 1) * 127.5).clamp(0, 255).round().byte().cpu().numpy()
    return cv2.resize(levels, size_of(picture), interpolation=cv2.INTER_CUBIC)
