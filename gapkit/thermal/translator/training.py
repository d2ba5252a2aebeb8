"""Training the translator on frames that are not paired, and running it."""

import copy
import io
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gapkit.runs.files import write_whole
from gapkit.runs.progress import Progress
from gapkit.thermal.translator.networks import SIDE_MULTIPLE, Generator, Translator, critic

CROP_PX, BATCH = 96, 2
RATE, CYCLE_WEIGHT, AVERAGED_OVER = 6e-4, 4, 0.1
SAVE_EVERY_S = 30


def _tensor(pictures: Sequence[np.ndarray], device: torch.device) -> Tensor:
    batch = torch.from_numpy(np.stack([np.atleast_3d(one) for one in pictures])).to(device)
    return batch.permute(0, 3, 1, 2) / 127.5 - 1


def _crops(pictures: Sequence[np.ndarray], side: int, rng: np.random.Generator) -> list[np.ndarray]:
    crops = []
    for index in rng.integers(len(pictures), size=BATCH):
        top, left = rng.integers(np.subtract(pictures[index].shape[:2], side - 1))
        crops.append(
            pictures[index][top : top + side, left : left + side][:, :: rng.choice([1, -1])]
        )
    return crops


def _apart(verdicts: Tensor, wanted: float) -> Tensor:
    return (verdicts - wanted).square().mean()


def _sharpened(pictures: Tensor) -> Tensor:
    """With their detail beside them, which a small critic would otherwise be slow to notice."""
    detail = pictures - functional.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False)
    return torch.cat([pictures, (8 * detail).tanh()], 1)


def train(
    rgb: Sequence[np.ndarray],
    thermal: Sequence[np.ndarray],
    steps: int,
    seed: int,
    device: torch.device,
    saved: Path,
    progress: Progress,
) -> Generator:
    """Least-squares adversaries and an L1 cycle, as in CycleGAN. It resumes from `saved`."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        pair, critics = Translator(), nn.ModuleList([critic(2), critic(6)])
    # An adversary's weights swing from step to step, so their running mean is what is kept.
    every = nn.ModuleList([pair, critics, mean := copy.deepcopy(pair.to_thermal)])
    every.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    fused = device.type != "mps"
    optimisers = [
        torch.optim.Adam(one.parameters(), RATE, (0.5, 0.99), fused=fused)
        for one in (pair, critics)
    ]
    start, kept, last_saved = 0, [every, *optimisers], time.monotonic()
    if saved.exists():
        start, *states = torch.load(saved, device, weights_only=True)
        for part, state in zip(kept, states, strict=True):
            part.load_state_dict(state)  # type: ignore[attr-defined]
    smallest = min(min(picture.shape[:2]) for picture in (*rgb, *thermal))
    side = min(CROP_PX, smallest // SIDE_MULTIPLE * SIDE_MULTIPLE)
    for step in range(start, steps):
        rng = np.random.default_rng([seed, step])
        warm, colour = (_tensor(_crops(own, side, rng), device) for own in (thermal, rgb))
        reals, fakes = (warm, colour), (pair.to_thermal(colour), pair.to_rgb(warm))
        cycle = functional.l1_loss(pair.to_rgb(fakes[0]), colour)
        cycle = cycle + functional.l1_loss(pair.to_thermal(fakes[1]), warm)
        fooled = sum(
            _apart(judge(_sharpened(fake)), 1) for judge, fake in zip(critics, fakes, strict=True)
        )
        (fooled + CYCLE_WEIGHT * cycle).backward(inputs=list(pair.parameters()))
        for judge, real, fake in zip(critics, reals, fakes, strict=True):
            of_real, of_fake = judge(_sharpened(torch.cat([real, fake.detach()]))).chunk(2)
            (_apart(of_real, 1) + _apart(of_fake, 0)).backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * min(1, 2 - 2 * step / steps)
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            for old, new in zip(mean.parameters(), pair.to_thermal.parameters(), strict=True):
                old.lerp_(new, min(1, 1 / (AVERAGED_OVER * (step + 1))))
        if time.monotonic() - last_saved > SAVE_EVERY_S or step + 1 == steps:
            torch.save([step + 1, *(part.state_dict() for part in kept)], content := io.BytesIO())  # type: ignore[attr-defined]
            write_whole(saved, content.getvalue())
            last_saved = time.monotonic()
        progress.advance("training", step + 1, steps)
    return mean


@torch.inference_mode()
def run(generator: Generator, picture: np.ndarray) -> np.ndarray:
    """(H, W) uint8 from an RGB picture at the working size."""
    (height, width), device = picture.shape[:2], next(generator.parameters()).device
    spare = [(0, -side % SIDE_MULTIPLE) for side in (height, width)]
    made = generator(_tensor([np.pad(picture, (*spare, (0, 0)), "edge")], device))
    return ((made[0, 0, :height, :width] + 1) * 127.5).round().byte().cpu().numpy()
