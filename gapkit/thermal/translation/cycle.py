"""Training the translator on unpaired frames, as a CycleGAN."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from gapkit.runs.devices import has_fused_optimiser, memory_format
from gapkit.thermal.translation.networks import (
    Discriminator,
    Generator,
    UNet,
    downsample,
    local_correlation,
)
from gapkit.thermal.translation.training import input_size, stretch_contrast, to_tensor

BATCH = 4
MIN_CROP_SHARE = 0.7  # of each side, in the random crops
TEXTURE_BATCH, TEXTURE_CROP_PX = 2, 64  # the part of a batch that is trained at full resolution
LEARNING_RATE = 6e-4
AVERAGING_SHARE = 0.1  # of the steps so far, over which the generator's weights are averaged
CYCLE_WEIGHT, EDGE_WEIGHT, TEXTURE_WEIGHT = 1, 1, 0.5


def _random_batch(images: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Random crops of random images, flipped horizontally half of the time."""
    batch = []
    for index in rng.integers(len(images), size=BATCH).tolist():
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


class CycleTrainer:
    """Least-squares adversarial losses and an L1 cycle-consistency loss."""

    def __init__(
        self, rgb: Sequence[np.ndarray], thermal: Sequence[np.ndarray], device: torch.device
    ) -> None:
        self.frames, self.device = (list(map(stretch_contrast, rgb)), thermal), device
        self.to_thermal, self.to_rgb = Generator(), UNet(1, 3)
        # For the coarse thermal image, the coarse RGB image and the thermal texture.
        self.discriminators = nn.ModuleList(
            [Discriminator(1), Discriminator(3), Discriminator(1, high_pass=True)]
        )
        # GAN weights oscillate from step to step, so their moving average is the result.
        self.generator = copy.deepcopy(self.to_thermal)
        self.generator_parameters = [*self.to_thermal.parameters(), *self.to_rgb.parameters()]
        # These names are the keys in a checkpoint.
        self.networks = nn.ModuleDict(
            {
                "there": self.to_thermal,
                "back": self.to_rgb,
                "critics": self.discriminators,
                "mean": self.generator,
            }
        )
        self.networks.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        parameters = [*self.generator_parameters, *self.discriminators.parameters()]
        fused = has_fused_optimiser(device)
        self.optimiser = torch.optim.Adam(parameters, LEARNING_RATE, (0.5, 0.99), fused=fused)

    def _backward(
        self, rgb: Tensor, thermal: Tensor, rng: np.random.Generator, done: float
    ) -> None:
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

    def step(self, step: int, steps: int, rng: np.random.Generator) -> None:
        size = input_size(self.frames[1][0])
        rgb, thermal = (to_tensor(_random_batch(f, rng), size, self.device) for f in self.frames)
        self._backward(rgb, thermal, rng, step / steps)
        # Constant for the first half, then linear decay.
        self.optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 - 2 * step / steps)
        self.optimiser.step()
        weights = zip(self.generator.parameters(), self.to_thermal.parameters(), strict=True)
        for mean, new in weights:
            mean.detach().lerp_(new.detach(), min(1, 1 / (AVERAGING_SHARE * (step + 1))))
