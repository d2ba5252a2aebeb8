"""Standard random augmentation for real images. Renders get the recipe instead."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size, cut_padded, of_pixel_centres
from gapkit.tasks.registry import task_of

Jitter = Callable[[Frame, Size, Generator], Frame]

LEVELS = np.arange(256, dtype=np.float32)


def _object_point(frame: Frame, rng: Generator) -> np.ndarray | None:
    """The x and y of a random point on an object. Every class in the image is equally likely."""
    classes, points = task_of(frame.labels).object_points(frame.labels)
    return rng.choice(points[classes == rng.choice(np.unique(classes))]) if len(classes) else None


def _corner(
    frame: Frame, window: np.ndarray, rng: Generator, on_object: bool | None = None
) -> np.ndarray:
    """A crop's top-left corner. A share of crops hold an object, as these may be few and small."""
    slack = frame.size - window
    share = task_of(frame.labels).crops_on_objects if on_object is None else on_object
    if (point := _object_point(frame, rng) if rng.random() < share else None) is None:
        return rng.random(2) * slack
    corner = point - rng.uniform(0.1, 0.9, 2) * window
    return corner.clip(np.minimum(slack, 0), np.maximum(slack, 0))


def crop(frame: Frame, size: Size, rng: Generator, on_object: bool | None = None) -> Frame:
    """A random crop, padded with black, with no other augmentation."""
    left, top = _corner(frame, np.array(size), rng, on_object).clip(0).round().astype(int).tolist()
    window = left, top, left + size[0], top + size[1]
    return Frame(cut_padded(frame.pixels, window), task_of(frame.labels).crop(frame.labels, window))


def warp(frame: Frame, matrix: np.ndarray, size: Size) -> Frame:
    """Apply a homography in pixel-edge coordinates. The border is black and unlabelled."""
    pixels = cv2.warpPerspective(
        frame.pixels, of_pixel_centres(matrix), size, flags=cv2.INTER_LINEAR
    )
    return Frame(pixels, task_of(frame.labels).warp(frame.labels, matrix, size))


def _zoom_matrix(frame: Frame, size: Size, zoom: float | np.ndarray, rng: Generator) -> np.ndarray:
    """The homography to a random crop at one zoom, or at one for x and one for y."""
    left, top = _corner(frame, np.array(size) / zoom, rng) * zoom
    x_zoom, y_zoom = np.broadcast_to(zoom, 2)
    return np.array([[x_zoom, 0, -left], [0, y_zoom, -top], [0, 0, 1]])


def zoomed_crop(frame: Frame, size: Size, rng: Generator, zoom: float) -> Frame:
    """A random crop of the enlarged frame, with no other augmentation."""
    if zoom == 1:
        return crop(frame, size, rng)
    return warp(frame, _zoom_matrix(frame, size, zoom, rng), size)


def crop_matrix(frame: Frame, size: Size, zoom: float | np.ndarray, rng: Generator) -> np.ndarray:
    """The homography to a random crop at this zoom, mirrored half of the time."""
    matrix = _zoom_matrix(frame, size, zoom, rng)
    mirror = np.array([[-1, 0, size[0]], [0, 1, 0], [0, 0, 1]])
    return mirror @ matrix if rng.random() < 0.5 else matrix


def apply_lut(pixels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cv2.LUT(pixels, levels.clip(0, 255).round().astype(np.uint8))


def _hsv(
    pixels: np.ndarray, hue_shift: float, saturations: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """`hue_shift` is in OpenCV's steps of two degrees. The other two are lookup tables."""
    levels = np.dstack([(LEVELS + round(hue_shift)) % 180, saturations, values])
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    return cv2.cvtColor(apply_lut(hsv, levels), cv2.COLOR_HSV2RGB)


def _hsv_jitter(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    saturation, value = rng.uniform(0.6, 1.4), rng.uniform(0.7, 1.3)
    return _hsv(pixels, rng.uniform(-3, 3), LEVELS * saturation, LEVELS * value)


def standard(frame: Frame, size: Size, rng: Generator) -> Frame:
    """A random horizontal flip, a zoom of 0.7 to 1.4, and HSV jitter."""
    frame = warp(frame, crop_matrix(frame, size, 2 ** rng.uniform(-0.5, 0.5), rng), size)
    return Frame(_hsv_jitter(frame.pixels, rng), frame.labels)


def strong_colour(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """HSV jitter, then random channel gains, contrast and gamma."""
    pixels = _hsv_jitter(pixels, rng)
    gains, contrast, gamma = (
        2 ** rng.uniform(-n, n, k) for n, k in ((0.15, 3), (0.4, 1), (0.5, 1))
    )
    mean = pixels[::8, ::8].mean() / 255
    levels = ((LEVELS[:, None] / 255 * gains - mean) * contrast + mean).clip(0, 1)
    return apply_lut(pixels, 255 * levels[None] ** gamma)


def strong(frame: Frame, size: Size, rng: Generator) -> Frame:
    """A random horizontal flip, a zoom of 0.7 to 1.4, a stretch of up to 1.3, and colour jitter."""
    zooms = 2 ** (rng.uniform(-0.5, 0.5) + rng.uniform(-0.2, 0.2) * np.array([1, -1]))
    frame = warp(frame, crop_matrix(frame, size, zooms, rng), size)
    return Frame(strong_colour(frame.pixels, rng), frame.labels)


def _clahe(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    lightness, *chroma = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB))
    lightness = cv2.createCLAHE(rng.uniform(1, 4), (8, 8)).apply(lightness)
    return cv2.cvtColor(cv2.merge([lightness, *chroma]), cv2.COLOR_LAB2RGB)


def _brightness_contrast(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return apply_lut(pixels, LEVELS * rng.uniform(0.8, 1.2) + 255 * rng.uniform(-0.2, 0.2))


def _gamma(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return apply_lut(pixels, 255 * (LEVELS / 255) ** rng.uniform(0.8, 1.2))


def _sharpen(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    share, lightness = rng.uniform(0.2, 0.5), rng.uniform(0.5, 1)
    kernel = np.full((3, 3), -share)
    kernel[1, 1] = 1 - share + share * (8 + lightness)
    return cv2.filter2D(pixels, -1, kernel)


def _blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.blur(pixels, (3, 3))


def _motion_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    kernel, end = np.zeros(9), int(rng.integers(4))
    kernel[[end, 4, 8 - end]] = 1 / 3
    return cv2.filter2D(pixels, -1, kernel.reshape(3, 3))


def _hue_saturation_value(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    hue_shift, saturation, value = rng.uniform(-1, 1, 3) * (20, 30, 20)
    return _hsv(pixels, hue_shift, LEVELS + saturation, LEVELS + value)


def table_s1(frame: Frame, size: Size, rng: Generator) -> Frame:
    """For masks: Table S1 of arXiv 2509.19208, at the default strengths of Albumentations 1.4."""
    matrix = crop_matrix(frame, size, rng.uniform(0.5, 1.5), rng)
    matrix[:2, 2] += rng.uniform(-0.1, 0.1, 2) * size
    if rng.random() < 0.5:
        square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        inwards = np.abs(rng.normal(0, rng.uniform(0.05, 0.1), (4, 2))) % 0.32
        ends = [(corners * size).astype(np.float32) for corners in (abs(square - inwards), square)]
        matrix = cv2.getPerspectiveTransform(ends[0], ends[1]) @ matrix
    frame = warp(frame, matrix, size)
    pixels = frame.pixels
    if rng.random() < 0.2:
        noise = rng.standard_normal(pixels.shape, np.float32) * rng.uniform(10, 50) ** 0.5
        pixels = (pixels + noise).clip(0, 255).round().astype(np.uint8)
    for choices in (
        [_clahe, _brightness_contrast, _gamma],
        [_sharpen, _blur, _motion_blur],
        [_brightness_contrast, _hue_saturation_value],
    ):
        if rng.random() < 0.9:
            pixels = choices[rng.integers(len(choices))](pixels, rng)
    return Frame(pixels, frame.labels)
