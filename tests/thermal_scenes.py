"""Synthetic RGB and thermal frames with known transforms, masks and temperatures."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gapkit.thermal.registration.warp import Warp, lattice, pixel_grid, transform_points

RGB, THERMAL = (400, 300), (160, 120)
SOIL_C, LEAF_C = 40, 25


def field(seed, size=RGB, leaves=45):
    """An RGB image, °C and a mask. Leaves are cold, whether brighter than the soil or not."""
    rng = np.random.default_rng(seed)
    rgb = np.full((*size[::-1], 3), (110, 90, 70), np.uint8)
    celsius, mask = np.full(size[::-1], SOIL_C, np.float32), np.zeros(size[::-1], np.uint8)
    for _ in range(leaves * size[0] * size[1] // (RGB[0] * RGB[1])):
        centre, axes = rng.integers(size).tolist(), rng.integers(8, 30, 2).tolist()
        leaf = centre, axes, rng.uniform(0, 180), 0, 360
        cv2.ellipse(rgb, *leaf, (np.array([60, 130, 50]) * rng.uniform(0.5, 1.6)).tolist(), -1)
        cv2.ellipse(celsius, *leaf, LEAF_C + rng.uniform(-1, 1), -1)
        cv2.ellipse(mask, *leaf, 1, -1)
    return rgb, celsius, mask


def rig(scale=0.55, rotation=1, shift=(-28, -20)):
    """The matrix from RGB to thermal pixels."""
    matrix = np.vstack([cv2.getRotationMatrix2D((0, 0), rotation, scale), [0, 0, 1]])
    matrix[:2, 2] = shift
    return matrix


def thermal_view(values, matrix, size=THERMAL):
    return cv2.warpPerspective(cv2.GaussianBlur(values, (0, 0), 0.7), matrix, size, borderMode=1)


def save_image(path, values):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def write_frame_pair(seed, rgb_name, thermal_name=None, matrix=None, blank=False):
    """Write a frame to each of `rgb/`, `thermal/` and `masks/`. A `blank` thermal one is noise."""
    rgb, celsius, mask = field(seed)
    celsius = thermal_view(celsius, rig() if matrix is None else matrix)
    if blank:
        celsius = np.random.default_rng(seed).normal(30, 0.1, celsius.shape).astype(np.float32)
    save_image(f"rgb/{rgb_name}.png", rgb)
    save_image(f"masks/{rgb_name}.png", mask)
    save_image(f"thermal/{thermal_name or rgb_name}.tif", celsius)


def matrix_error(pair, matrix):
    """The mean distance between the pair's transform and the true one, in thermal pixels."""
    estimated = Warp(np.array(pair["transform"]))
    return Warp(matrix).distance(estimated, pair["rgb_size"], pair["thermal_size"])


def warp_error(pair, to_rgb):
    """The same with the bend included. `to_rgb` maps thermal points to their true RGB points."""
    points, warp = lattice(10, np.subtract(THERMAL, 10)), Warp.from_dict(pair)
    estimated = transform_points(warp.matrix, warp.to_rgb(points, THERMAL))
    true = transform_points(warp.matrix, to_rgb(points))
    return np.linalg.norm(estimated - true, axis=-1).mean()


def through_lens(values, to_rgb):
    return cv2.remap(values, to_rgb(pixel_grid(THERMAL)).astype(np.float32), None, cv2.INTER_LINEAR)
