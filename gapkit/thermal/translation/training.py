"""Training a translator, paired or unpaired, and running it."""

import io
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from gapkit.annotations.geometry import Size, size_of
from gapkit.runs.devices import memory_format
from gapkit.runs.files import atomic_write
from gapkit.runs.progress import Progress
from gapkit.thermal.translation.networks import SIDE_MULTIPLE

SAVE_EVERY_S = 30


class Trainer(Protocol):
    @property
    def networks(self) -> nn.Module: ...

    @property
    def generator(self) -> nn.Module: ...

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    def step(self, step: int, steps: int, rng: np.random.Generator) -> None: ...


def input_size(image: np.ndarray) -> Size:
    width, height = (SIDE_MULTIPLE * max(round(n / SIDE_MULTIPLE), 1) for n in size_of(image))
    return width, height


def to_tensor(images: Sequence[np.ndarray], size: Size, device: torch.device) -> Tensor:
    batch = np.stack([np.atleast_3d(cv2.resize(image, size)) for image in images])
    planes = torch.from_numpy(batch).to(device).permute(0, 3, 1, 2)
    return planes.contiguous(memory_format=memory_format(device)) / 127.5 - 1


def stretch_contrast(image: np.ndarray) -> np.ndarray:
    """Normalise an RGB image to its own range, as thermal frames are."""
    low, high = np.percentile(image[::4, ::4], [0.3, 99.7])
    return cv2.LUT(image, np.interp(np.arange(256), [low, high + 1], [0, 255]).astype(np.uint8))


def train(
    create: Callable[[], Trainer], steps: int, seed: int, checkpoint: Path, progress: Progress
) -> nn.Module:
    """Return the trained generator. It resumes from `checkpoint`, if that exists."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        trainer = create()
    networks, optimiser, start, last_saved = (
        trainer.networks,
        trainer.optimiser,
        0,
        time.monotonic(),
    )
    if checkpoint.exists():
        start, weights, optimiser_state = torch.load(checkpoint, "cpu", weights_only=True)
        networks.load_state_dict(weights)
        optimiser.load_state_dict(optimiser_state)
    for step in range(start, steps):
        trainer.step(step, steps, np.random.default_rng([seed, step]))
        optimiser.zero_grad()
        if time.monotonic() - last_saved > SAVE_EVERY_S:
            buffer = io.BytesIO()
            torch.save([step + 1, networks.state_dict(), optimiser.state_dict()], buffer)
            atomic_write(checkpoint, buffer.getvalue())
            last_saved = time.monotonic()
        progress.advance("training", step + 1, steps)
    return trainer.generator


@torch.inference_mode()
def translate_image(generator: nn.Module, image: np.ndarray) -> np.ndarray:
    """Translate an RGB image at the working size to (H, W) uint8."""
    device = next(generator.parameters()).device
    output = generator(to_tensor([stretch_contrast(image)], input_size(image), device))
    grey = ((output[0, 0] + 1) * 127.5).clamp(0, 255).round().byte().cpu().numpy()
    return cv2.resize(grey, size_of(image), interpolation=cv2.INTER_CUBIC)
