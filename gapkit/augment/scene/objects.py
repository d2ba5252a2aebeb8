"""Finding an object's own pixels, reading its look, and changing it. Nothing here needs torch."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.augment.camera.registry import CHANNELS
from gapkit.formats.images.resizing import is_linear

GAMMA, MIDDLE_GREY = 2.2, 0.18
CORE, SURROUNDINGS = 0.5, 2.2  # of a box's sides
COLOUR_STEPS = 16


def _white(pixels: np.ndarray) -> float:
    """Linear light has none, so its mean is taken for middle grey."""
    if is_linear(pixels):
        return max(float(pixels[::7, ::7].mean()) / MIDDLE_GREY, 1e-12)
    return np.iinfo(pixels.dtype).max


def _levels(values: np.ndarray, white: float) -> np.ndarray:
    """As a display shows them, with white at 1."""
    return (values / np.float32(white)) ** (1 / GAMMA if is_linear(values) else 1)


def boxed(boxes: Boxes, shape: tuple[int, ...], share: float = 1) -> np.ndarray:
    """(H, W) bool: inside the boxes, each grown or shrunk about its centre."""
    inside, margin = np.zeros(shape[:2], bool), boxes.sides * (1 - share) / 2
    ends = boxes.corners + np.hstack([margin, -margin])
    for left, top, right, bottom in ends.round().clip(0).astype(int).tolist():
        inside[top:bottom, left:right] = True
    return inside


def coverage(frame: Frame, category: int) -> np.ndarray:
    """(H, W) float32. In a box, it is the colours that are commoner at centres than outside."""
    if not isinstance(frame.labels, Boxes):
        return (frame.labels == category).astype(np.float32)
    pixels, own = frame.pixels, frame.labels[frame.labels.classes == category]
    inside, white = boxed(own, pixels.shape), _white(pixels)

    def bins(values: np.ndarray) -> np.ndarray:
        # The root gives dark colours their share of the steps.
        steps = (np.sqrt(_levels(values, white)) * COLOUR_STEPS).astype(np.int32)
        red, green, blue = np.minimum(steps, COLOUR_STEPS - 1).T
        return (red * COLOUR_STEPS + green) * COLOUR_STEPS + blue

    places = np.flatnonzero(inside)
    colours = bins(pixels.reshape(-1, 3).take(places, 0))
    samples = (
        colours[boxed(own, pixels.shape, CORE).take(places)],
        bins(pixels[::4, ::4][~inside[::4, ::4]]),
    )
    core, outside = (
        np.bincount(one, minlength=COLOUR_STEPS**3) / max(len(one), 1) for one in samples
    )
    likely = np.zeros(inside.shape, np.float32)
    likely.put(places, (core / (core + outside + 1e-5))[colours])
    return (cv2.GaussianBlur(likely, (5, 5), 0.8) * 2.5 - 0.9).clip(0, 1)


def mean_colour(frames: Iterable[Frame], category: int) -> np.ndarray | None:
    """Of a class's own pixels, in display levels."""
    own = np.concatenate(
        [_levels(f.pixels[coverage(f, category) > 0.5], _white(f.pixels)) for f in frames]
    )
    return own.mean(0) if len(own) else None


def recolour(frame: Frame, category: int, settings: dict[str, float]) -> Frame:
    """Shifts a class's display levels, and stretches them about their mean."""
    weights = coverage(frame, category).ravel()
    if not len(places := np.flatnonzero(weights > 0)):
        return frame
    pixels, white, weights = frame.pixels.copy(), _white(frame.pixels), weights[places, None]
    levels, strength = _levels(pixels.reshape(-1, 3).take(places, 0), white), settings["strength"]
    centred = levels - weights.T @ levels / weights.sum()
    shift = strength * np.array([settings[name] for name in CHANNELS], np.float32)
    levels = (levels + weights * (shift + centred * (settings["contrast"] ** strength - 1))).clip(0)
    stored = levels**GAMMA * white if is_linear(pixels) else (levels.clip(0, 1) * white).round()
    pixels.reshape(-1, 3)[places] = stored
    return Frame(pixels, frame.labels)


@dataclass(frozen=True)
class ColourStats:
    """A class in a set of images: each a mean over the images, in display levels."""

    difference: np.ndarray  # its colour less that of its surroundings
    spread: float  # of brightness within the objects

    @classmethod
    def of(cls, frames: Iterable[Frame], category: int, reach_px: int = 0) -> "ColourStats | None":
        rows = []
        for frame in frames:
            pixels, labels = frame.pixels, frame.labels
            if isinstance(labels, Boxes):
                own = labels[(labels.classes == category) & (labels.scores > 0)]
                core = boxed(own, pixels.shape, CORE)
                around = boxed(own, pixels.shape, SURROUNDINGS) & ~boxed(labels, pixels.shape)
            else:
                core, reach = labels == category, reach_px or max(pixels.shape) // 20
                around = cv2.dilate(core.view(np.uint8), np.ones((reach, reach))).view(bool) & (
                    labels == 0
                )
            if core.any() and around.any():
                inner, outer = (
                    _levels(pixels[part][:: 1 + part.sum() // 4000], _white(pixels))
                    for part in (core, around)
                )
                low, high = np.percentile(inner.mean(1), [16, 84])
                rows.append([*np.median(inner, 0), *np.median(outer, 0), high - low])
        if not rows:
            return None
        means = np.mean(rows, 0)
        return cls(means[:3] - means[3:6], float(means[6]))


@dataclass(frozen=True)
class SizeStats:
    """The typical object of a class, in pixels."""

    side: float  # of a box of its area; for masks, the width of its parts
    tallness: float
    count: float  # of boxes in an image; for masks, its share of the pixels

    @classmethod
    def of(cls, frames: Iterable[Frame], category: int) -> "SizeStats | None":
        sides, sums, images = [], np.zeros(3), 0
        for images, frame in enumerate(frames, 1):  # noqa: B007
            if isinstance(labels := frame.labels, Boxes):
                sides.append(labels[(labels.classes == category) & (labels.scores > 0)].sides)
            else:
                own = labels == category
                edges = (own[1:] != own[:-1]).sum() + (own[:, 1:] != own[:, :-1]).sum()
                sums += own.sum(), edges, own.mean()
        if sums[1]:
            return cls(4 * sums[0] / sums[1], 1, sums[2] / images)
        if not sides or not len(every := np.concatenate(sides)):
            return None
        side, tallness = np.median([np.sqrt(every.prod(1)), every[:, 1] / every[:, 0]], axis=1)
        return cls(float(side), float(tallness), len(every) / images)
