"""Finding objects of unknown size and colour in photographs, with no real labels.

A detector learns the rendered objects at one size, in random colours, and proposes boxes over an
image pyramid. It also fires on leaves and shadows, so `verification` then ranks its proposals.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size, size_of, working_size
from gapkit.augment import jitter
from gapkit.augment.camera.pipeline import to_display
from gapkit.augment.scene.objects import coverage
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.formats.images.resizing import resize
from gapkit.models.builtin import Detector
from gapkit.models.evaluator import Model
from gapkit.models.networks.detector import detections
from gapkit.models.scaling import DetectorScale, object_sides
from gapkit.searches.probes import Probe
from gapkit.training.course import Course

OBJECT_PX, CROP_PX = 40, 128
ZOOM_OCTAVES, STRETCH_OCTAVES = 0.35, 0.4
HUE_PROBABILITY, RECOLOUR_PROBABILITY = 0.4, 0.7
# The pyramid's long sides, in half octaves, up to this many times the working size.
PYRAMID_PX, MAX_ENLARGEMENT = 98 * 2 ** (np.arange(11) / 2), 5.5
PROPOSALS_PER_PX = 0.127  # on a level, times the root of its long side


def _hue_rotation(rng: Generator) -> np.ndarray:
    """An RGB matrix that turns hues by a random angle, and scales saturation. Grey stays grey."""
    grey = np.full((3, 3), 1 / 3)
    rotation = cv2.Rodrigues(np.full(3, rng.uniform(0, 2 * np.pi) / 3**0.5))[0]
    return (grey + rng.uniform(0, 1.2) * (rotation - grey)).astype(np.float32)


def randomly_recoloured(frame: Frame, rng: Generator) -> np.ndarray:
    """The pixels, with a random hue, brightness and contrast for the objects of class 0."""
    weights = coverage(frame.pixels[None], [frame.labels], 0)[0, ..., None]
    pixels = frame.pixels.astype(np.float32)
    mean = (pixels * weights).sum((0, 1)) / max(weights.sum(), 1)
    recoloured = ((pixels - mean) * 2 ** rng.uniform(-0.5, 1.4) + mean) @ _hue_rotation(rng).T
    recoloured += rng.uniform(30, 200) - mean.mean() + rng.uniform(-30, 30, 3)
    return (pixels + weights * (recoloured - pixels)).clip(0, 255).astype(np.uint8)


def _random_camera(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    mean, gain = pixels[::8, ::8].mean(), 2 ** rng.uniform(-1, 1)
    levels = (jitter.LEVELS - mean) * gain + mean + 0.6 * (rng.uniform(50, 170) - mean)
    pixels = jitter.strong_colour(jitter.apply_lut(pixels, levels), rng)
    if rng.random() < 0.5:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 2))
    if rng.random() < 0.5:
        noise, amount = rng.integers(0, 256, pixels.shape, np.uint8), rng.uniform(0, 0.12)
        pixels = cv2.addWeighted(pixels, 1, noise, amount, -128 * amount)
    return pixels


def _randomised(
    typical_px: float, recolours: bool, frame: Frame, size: Size, rng: Generator
) -> Frame:
    """A crop whose objects are near `OBJECT_PX`, through a random camera."""
    sides = np.sqrt(frame.boxes[frame.boxes.scores > 0].sides.prod(1))
    side = np.sqrt(typical_px * np.median(sides)) if len(sides) else typical_px
    zoom, stretch = rng.uniform(-1, 1, 2) * (ZOOM_OCTAVES, STRETCH_OCTAVES)
    zooms = OBJECT_PX / side * 2 ** np.array([zoom + stretch, zoom - stretch])
    frame = jitter.warp(frame, jitter.crop_matrix(frame, size, zooms, rng), size)
    pixels = frame.pixels
    if recolours and rng.random() < RECOLOUR_PROBABILITY:
        pixels = randomly_recoloured(frame, rng)
    if recolours and rng.random() < HUE_PROBABILITY:
        pixels = cv2.transform(pixels, _hue_rotation(rng))
    return Frame(_random_camera(pixels, rng), frame.labels)


def as_class_zero(example: Example) -> Example:
    return replace(example, truth=replace(example.truth, classes=example.truth.classes * 0))


class Locator(Detector):
    """A detector of one class. With `recolours`, it learns to ignore the objects' colour."""

    steps, batch_size = 400, 8

    def __init__(self, recolours: bool) -> None:
        super().__init__()
        self.recolours = recolours

    def scale_for(self, course: Course, two_stage: bool) -> DetectorScale:
        return DetectorScale.unzoomed(OBJECT_PX)

    def fit(self, course: Course) -> Iterator[Model]:
        torch.manual_seed(course.seed)
        augment = partial(_randomised, object_sides(course)[0], self.recolours)
        # As real images, the renders get a new augmentation for every crop.
        renders = list(map(as_class_zero, course.renders))
        course = replace(course, classes=["object"], renders=(), real=renders)
        detector = self._from_backbone(course)
        detector.keep_real_features()
        yield from course.fit(detector, (CROP_PX, CROP_PX), augment)


def detailed_picture(photograph: Example, size: int) -> np.ndarray:
    """The photograph in uint8, with as many of its own pixels as the pyramid can use."""
    long_side = min(max(photograph.size), round(min(MAX_ENLARGEMENT * size, PYRAMID_PX[-1])))
    return to_display(load_frame(photograph, size if photograph.whole else long_side).pixels)


@dataclass(frozen=True)
class Proposer(Probe):
    """A `Locator`'s best few boxes on each level of the pyramid."""

    @torch.inference_mode()
    def predict(self, model: Any, photograph: Example) -> Boxes:
        size, levels = self.course.size, []
        picture = detailed_picture(photograph, size)
        for long_side in PYRAMID_PX[MAX_ENLARGEMENT * size >= PYRAMID_PX]:
            level = resize(picture, working_size(size_of(picture), round(long_side)))
            with model.autocast():
                logits, corners = model(model.images([level], model.stride))
            scores = logits[0].sigmoid().flatten(1).cpu()
            boxes, _ = detections(scores, corners[0].flatten(1).T.cpu())
            best = boxes[: int(PROPOSALS_PER_PX * long_side**0.5)].clipped(size_of(level))
            levels.append(best.moved(size / round(long_side)))
        proposals = Boxes.joined([Boxes.of(), *levels])
        return proposals[(proposals.sides > 0).all(1)]
