"""Drawing each image's settings: which of a camera's stages run, and with what values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera import processor, sensor
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pixels import metered, srgb_from_linear
from gapkit.augment.camera.registry import DISPLAY_STAGES, LINEAR_STAGES, STAGES
from gapkit.augment.stages import KeyedRandom, Range, Stage
from gapkit.runs.devices import on_device

NOISY = {"uneven_lighting", "noise"}  # they read from the noise bank
METERED = {"auto_exposure", "auto_white_balance", "brightness", "contrast", "saturation"}
OPTIONAL = {"auto", "shot"}  # parameters that are left out where they are 0, which saves work
NEVER = Stage(probability=0)


@dataclass(frozen=True)
class Step:
    """A stage with its drawn values."""

    function: Callable[..., Tensor]
    arguments: dict[str, Any] = field(default_factory=dict)
    running: Tensor | None = None  # which images it changes, if not all

    @property
    def name(self) -> str:
        return self.function.__name__

    def __call__(self, images: Tensor, meter: Tensor | None = None) -> Tensor:
        """`meter` holds the pixels that the stage measures: by default, a sample of `images`."""
        if self.name in METERED:
            meter = metered(images) if meter is None else meter
            changed = self.function(images, meter, **self.arguments)
        else:
            changed = self.function(images, **self.arguments)
        return changed if self.running is None else torch.where(self.running, changed, images)


def _range(camera: Camera, stage: str, name: str) -> Range:
    default = STAGES[stage][name].default
    return camera.stages.get(stage, NEVER).ranges.get(name, (default, default))


def _running(camera: Camera, stage: str, random: KeyedRandom) -> np.ndarray:
    if (probability := camera.stages.get(stage, NEVER).probability) in (0, 1):
        return np.full(len(random.keys), bool(probability))
    return random.uniform(f"{stage}.probability") < probability


def _values(ranges: dict[tuple[str, str], Any], random: KeyedRandom, like: Tensor) -> Tensor:
    """(ranges, B): a value in each range for each image. Gradients reach ends that are tensors."""
    shares = np.zeros((len(ranges), len(random.keys)), np.float32)
    for row, ((stage, name), (low, high)) in zip(shares, ranges.items(), strict=True):
        if isinstance(low, Tensor) or isinstance(high, Tensor) or low != high:
            row[:] = random.uniform(f"{stage}.{name}")
    ends = [end for pair in ranges.values() for end in pair]
    # All stages at once, as each small call queues for the GIL, or for the device.
    fixed = np.array([0 if isinstance(end, Tensor) else end for end in ends], np.float32)[:, None]
    if not (fitted := [n for n, end in enumerate(ends) if isinstance(end, Tensor)]):
        return on_device(fixed[::2] + (fixed[1::2] - fixed[::2]) * shares, like.device).to(like)
    bounds, rows, weights = (on_device(a, like.device) for a in (fixed, np.array(fitted), shares))
    bounds = bounds.index_copy(0, rows, torch.stack([ends[n] for n in fitted]).to(bounds)[:, None])
    return torch.lerp(bounds[::2], bounds[1::2], weights).to(like)


def draw_steps(camera: Camera, random: KeyedRandom, like: Tensor) -> list[Step]:
    """The steps from linear light to sRGB, with values of the type and device of `like`."""
    drawn = ((s, _running(camera, s, random)) for s in STAGES if s in camera.stages and s != "jpeg")
    running = {stage: images for stage, images in drawn if images.any()}
    ranges = {
        (stage, name): ends
        for stage in running
        for name in STAGES[stage]
        if (ends := _range(camera, stage, name))
        and (name not in OPTIONAL or any(isinstance(end, Tensor) or end for end in ends))
    }
    values = _values(ranges, random, like)[..., None, None, None].unbind()
    arguments: dict[str, dict[str, Any]] = {stage: {} for stage in running}
    for ((stage, name), (_, high)), value in zip(ranges.items(), values, strict=True):
        arguments[stage][name] = value
        if name == "sigma_px":
            # From the range, so that an image's kernel size does not depend on its batch.
            arguments[stage]["max_sigma_px"] = high.item() if isinstance(high, Tensor) else high
    for stage in NOISY & running.keys():
        arguments[stage]["noise_offsets"] = random.uniform(f"{stage}.chance")

    def step(module: Any, stage: str) -> Step:
        images = running[stage].reshape(-1, 1, 1, 1)
        chosen = None if images.all() else on_device(images, like.device)
        return Step(getattr(module, stage), arguments[stage], chosen)

    linear = [step(sensor, stage) for stage in running if stage in LINEAR_STAGES]
    display = [step(processor, stage) for stage in running if stage in DISPLAY_STAGES]
    return [*linear, Step(srgb_from_linear), *display]


def draw_qualities(camera: Camera, random: KeyedRandom) -> list[int | None]:
    """Each image's JPEG quality, or None if it is not compressed."""
    low, high = _range(camera, "jpeg", "quality")
    drawn = zip(random.uniform("jpeg.quality"), _running(camera, "jpeg", random), strict=True)
    return [round(low + (high - low) * share) if on else None for share, on in drawn]
