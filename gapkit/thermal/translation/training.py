"""Training the translator on unpaired frames, and running it."""

import copy
import io
import time
from collections.abc import Sequence
from pathlib import Path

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
    Discriminator,
    Generator,
    UNet,
    downsample,
    local_correlation,
)

BATCH = 4
MIN_CROP_SHARE = 0.7  # of each side, in the random crops
TEXTURE_BATCH, TEXTURE_CROP_PX = 2, 64  # the part of a batch that is trained at full resolution
LEARNING_RATE = 6e-4
AVERAGING_SHARE = 0.1  # of the steps so far, over which the generator's weights are averaged
CYCLE_WEIGHT, EDGE_WEIGHT, TEXTURE_WEIGHT = 1, 1, 0.5
SAVE_EVERY_S = 30


def _input_size(image: np.ndarray) -> Size:
    width, height = (SIDE_MULTIPLE * max(round(n / SIDE_MULTIPLE), 1) for n in size_of(image))
    return width, height


def _to_tensor(images: Sequence[np.ndarray], size: Size, device: torch.device) -> Tensor:
    batch = np.stack([np.atleast_3d(cv2.resize(image, size)) for image in images])
    planes = torch.from_numpy(batch).to(device).permute(0, 3, 1, 2)
    return planes.contiguous(memory_format=memory_format(device)) / 127.5 - 1


def _stretch_contrast(image: np.ndarray) -> np.ndarray:
    """Normalise an RGB image to its own range, as thermal frames are."""
    low, high = np.percentile(image[::4, ::4], [0.3, 99.7])
    return cv2.LUT(image, np.interp(np.arange(256), [low, high + 1], [0, 255]).astype(np.uint8))


def _random_batch(images: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Random crops of random images, flipped horizontally half of the time."""
    batch = []
    for index in rng.integers(len(images), size=BATCH):
        shape = np.array(images[index].shape[:2])
        crop_shape = (shape * rng.uniform(MIN_CROP_SHARE, 1)).astype(int)
        top, left = rng.integers(shape - crop_shape + 1)
        crop = images[index][top : top + crop_shape[0], left : left + crop_shape[1]]
        batch.append(crop[:, :: rng.choice([1, -1])])
    return batch


def _texture_crop(images: Tensor, rng: np.random.Generator) -> Tensor:
    top, left = rng.integers(np.subtract(images.shape[2:], TEXTURE_CROP_PX - 1))
    return images[:, :, top : top + TEXTURE_CROP_PX, left : left + TEXTURE_CROP_PX]


def _lsgan_loss(scores: Tensor, target: float) -> Tensor:
    return (scores - target).square().mean()


class _CycleGAN:
    """Least-squares adversarial losses and an L1 cycle-consistency loss."""

    def __init__(self, device: torch.device) -> None:
        self.to_thermal, self.to_rgb = Generator(), UNet(1, 3)
        # For the coarse thermal image, the coarse RGB image and the thermal texture.
        self.discriminators = nn.ModuleList(
            [Discriminator(1), Discriminator(3), Discriminator(1, high_pass=True)]
        )
        # GAN weights oscillate from step to step, so their moving average is the result.
        self.averaged = copy.deepcopy(self.to_thermal)
        self.generator_parameters = [*self.to_thermal.parameters(), *self.to_rgb.parameters()]
        # These names are the keys in a checkpoint.
        self.networks = nn.ModuleDict(
            {
                "there": self.to_thermal,
                "back": self.to_rgb,
                "critics": self.discriminators,
                "mean": self.averaged,
            }
        )
        self.networks.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]

    def backward(self, rgb: Tensor, thermal: Tensor, rng: np.random.Generator, done: float) -> None:
        """Compute every network's gradients. `done` is the share of the training, from 0 to 1."""
        generator = self.to_thermal
        coarse_thermal, coarse_rgb = downsample(thermal), downsample(rgb)
        real_texture = _texture_crop(thermal[:TEXTURE_BATCH], rng)
        fake_thermal, fake_rgb = generator.layout(coarse_rgb), self.to_rgb(coarse_thermal)
        layout = fake_thermal[:TEXTURE_BATCH].detach()
        inputs = _texture_crop(generator.texture_inputs(rgb[:TEXTURE_BATCH], layout), rng)
        fake_texture = generator.add_texture(inputs)

        cycle = l1_loss(self.to_rgb(fake_thermal), coarse_rgb)
        cycle = cycle + l1_loss(generator.layout(fake_rgb), coarse_thermal)
        # At full weight from the start, the cycle and edge losses would converge on plain grey.
        loss = CYCLE_WEIGHT * np.interp(done, [0.1, 0.6], [0.2, 1]) * cycle
        loss = loss + TEXTURE_WEIGHT * l1_loss(fake_texture, inputs[:, :1] + inputs[:, 1:2])
        correlation, _ = local_correlation(coarse_rgb.mean(1, keepdim=True), fake_thermal)
        edge_weight = EDGE_WEIGHT * np.interp(done, [0.4, 0.7], [0, 1])
        loss = loss - edge_weight * correlation.square().mean()

        reals = coarse_thermal, coarse_rgb, real_texture
        fakes = fake_thermal, fake_rgb, fake_texture
        for discriminator, real, fake in zip(self.discriminators, reals, fakes, strict=True):
            loss = loss + _lsgan_loss(discriminator(fake), 1)
            real_scores, fake_scores = discriminator(torch.cat([real, fake.detach()])).chunk(2)
            (_lsgan_loss(real_scores, 1) + _lsgan_loss(fake_scores, 0)).backward()
        loss.backward(inputs=self.generator_parameters)

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        for mean, new in zip(self.averaged.parameters(), self.to_thermal.parameters(), strict=True):
            mean.lerp_(new, min(1, 1 / (AVERAGING_SHARE * (step + 1))))


def train(
    rgb: Sequence[np.ndarray],
    thermal: Sequence[np.ndarray],
    steps: int,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    progress: Progress,
) -> Generator:
    """Train on uint8 frames, resuming from `checkpoint` if it exists."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        gan = _CycleGAN(device)
    parameters = [*gan.generator_parameters, *gan.discriminators.parameters()]
    fused = has_fused_optimiser(device)
    optimiser = torch.optim.Adam(parameters, LEARNING_RATE, (0.5, 0.99), fused=fused)
    start, size, last_saved = 0, _input_size(thermal[0]), time.monotonic()
    rgb = list(map(_stretch_contrast, rgb))
    if checkpoint.exists():
        start, weights, optimiser_state = torch.load(checkpoint, device, weights_only=True)
        gan.networks.load_state_dict(weights)
        optimiser.load_state_dict(optimiser_state)
    for step in range(start, steps):
        rng = np.random.default_rng([seed, step])
        rgb_batch = _to_tensor(_random_batch(rgb, rng), size, device)
        thermal_batch = _to_tensor(_random_batch(thermal, rng), size, device)
        gan.backward(rgb_batch, thermal_batch, rng, step / steps)
        # Constant for the first half, then linear decay.
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 - 2 * step / steps)
        optimiser.step()
        optimiser.zero_grad()
        gan.update_average(step)
        if time.monotonic() - last_saved > SAVE_EVERY_S:
            buffer = io.BytesIO()
            torch.save([step + 1, gan.networks.state_dict(), optimiser.state_dict()], buffer)
            atomic_write(checkpoint, buffer.getvalue())
            last_saved = time.monotonic()
        progress.advance("training", step + 1, steps)
    return gan.averaged


@torch.inference_mode()
def translate_image(generator: Generator, image: np.ndarray) -> np.ndarray:
    """Translate an RGB image at the working size to (H, W) uint8."""
    device = next(generator.parameters()).device
    output = generator(_to_tensor([_stretch_contrast(image)], _input_size(image), device))
    grey = ((output[0, 0] + 1) * 127.5).clamp(0, 255).round().byte().cpu().numpy()
    return cv2.resize(grey, size_of(image), interpolation=cv2.INTER_CUBIC)
