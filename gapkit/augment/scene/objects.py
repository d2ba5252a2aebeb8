"""The `objects` stage: recolouring the pixels of one class."""

import cv2
import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment.scene.stage import SceneStage, Values
from gapkit.augment.stages import CHANNELS, Parameter
from gapkit.formats.images.resizing import is_linear
from gapkit.tasks.registry import task_of

OBJECTS = dict.fromkeys(CHANNELS, Parameter(0, -1, 1)) | {
    "contrast": Parameter(1, 0.1, 10, ratio=True),
    "strength": Parameter(1, 0, 2),
}
GAMMA, MIDDLE_GREY = 2.2, 0.18
CORE = 0.5  # the central part of a box, as a share of its sides
COLOUR_STEPS = 16


def white_level(pixels: np.ndarray) -> float:
    """The value of white. Linear light has none, so its mean is taken to be middle grey."""
    if is_linear(pixels):
        return max(float(pixels[::7, ::7].mean()) / MIDDLE_GREY, 1e-12)
    return np.iinfo(pixels.dtype).max


def display_levels(values: np.ndarray, white: float) -> np.ndarray:
    """Gamma-encoded values, with white at 1."""
    return (values / np.float32(white)) ** (1 / GAMMA if is_linear(values) else 1)


def stored_values(levels: np.ndarray, white: float, dtype: np.dtype) -> np.ndarray:
    """The inverse of `display_levels`, clipped to what the type can hold."""
    linear = dtype.kind == "f"
    values = levels.clip(0) ** GAMMA * white if linear else (levels.clip(0, 1) * white).round()
    return values.astype(dtype)


def coverage(frame: Frame, index: int) -> np.ndarray:
    """A soft mask of the class, (H, W) float32 in 0..1.

    A box holds background too, so it is segmented by colour: a pixel counts if its colour is more
    common at the centres of boxes than outside them.
    """
    pixels, task = frame.pixels, task_of(frame.labels)
    inside = task.region(frame.labels, pixels.shape, [index])
    if task.pixel_exact or not inside.any():
        return inside.astype(np.float32)
    white = white_level(pixels)

    def bins(values: np.ndarray) -> np.ndarray:
        # The square root gives dark colours more bins.
        steps = (np.sqrt(display_levels(values, white)) * COLOUR_STEPS).astype(np.int32)
        red, green, blue = np.minimum(steps, COLOUR_STEPS - 1).T
        return (red * COLOUR_STEPS + green) * COLOUR_STEPS + blue

    indices = np.flatnonzero(inside)
    colours = bins(pixels.reshape(-1, 3).take(indices, 0))
    samples = (
        colours[task.region(frame.labels, pixels.shape, [index], CORE).take(indices)],
        bins(pixels[::4, ::4][~inside[::4, ::4]]),
    )
    core, outside = (np.bincount(b, minlength=COLOUR_STEPS**3) / max(len(b), 1) for b in samples)
    likelihood = np.zeros(inside.shape, np.float32)
    likelihood.put(indices, (core / (core + outside + 1e-5))[colours])
    return (cv2.GaussianBlur(likelihood, (5, 5), 0.8) * 2.5 - 0.9).clip(0, 1)


def recolour(frame: Frame, index: int, values: Values) -> Frame:
    """Shift a class's display levels, and stretch them about their mean."""
    weights = coverage(frame, index).ravel()
    if not len(indices := np.flatnonzero(weights > 0)):
        return frame
    pixels, white, weights = frame.pixels.copy(), white_level(frame.pixels), weights[indices, None]
    levels = display_levels(pixels.reshape(-1, 3).take(indices, 0), white)
    strength = values["strength"]
    centred = levels - weights.T @ levels / weights.sum()
    shift = strength * np.array([values[name] for name in CHANNELS], np.float32)
    levels = levels + weights * (shift + centred * (values["contrast"] ** strength - 1))
    pixels.reshape(-1, 3)[indices] = stored_values(levels, white, pixels.dtype)
    return Frame(pixels, frame.labels)


STAGE = SceneStage(OBJECTS, paint=recolour, per_class=True)
