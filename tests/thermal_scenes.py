"""Made-up scenes in both bands, whose every answer is known."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gapkit.thermal.registration.warp import Warp, lattice, pixel_grid, through

RGB, THERMAL = (400, 300), (160, 120)
SOIL_C, LEAF_C = 40, 25


def field(seed, size=RGB, leaves=45):
    """A photograph, degrees and a mask. Leaves are cold, whether brighter than the soil or not."""
    rng = np.random.default_rng(seed)
    rgb = np.full((*size[::-1], 3), (110, 90, 70), np.uint8)
    celsius, mask = np.full(size[::-1], SOIL_C, np.float32), np.zeros(size[::-1], np.uint8)
    for _ in range(leaves * size[0] * size[1] // (RGB[0] * RGB[1])):
        leaf = (
            rng.integers(size).tolist(),
            rng.integers(8, 30, 2).tolist(),
            rng.uniform(0, 180),
            0,
            360,
        )
        cv2.ellipse(rgb, *leaf, (np.array([60, 130, 50]) * rng.uniform(0.5, 1.6)).tolist(), -1)
        cv2.ellipse(celsius, *leaf, LEAF_C + rng.uniform(-1, 1), -1)
        cv2.ellipse(mask, *leaf, 1, -1)
    return rgb, celsius, mask


def rig(scale=0.55, turn=1, shift=(-28, -20)):
    matrix = np.vstack([cv2.getRotationMatrix2D((0, 0), turn, scale), [0, 0, 1]])
    matrix[:2, 2] = shift
    return matrix


def seen(values, matrix, size=THERMAL):
    return cv2.warpPerspective(cv2.GaussianBlur(values, (0, 0), 0.7), matrix, size, borderMode=1)


def put(path, values):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def shoot(seed, rgb_name, thermal_name=None, matrix=None, blank=False):
    rgb, celsius, mask = field(seed)
    celsius = seen(celsius, rig() if matrix is None else matrix)
    if blank:
        celsius = np.random.default_rng(seed).normal(30, 0.1, celsius.shape).astype(np.float32)
    put(f"rgb/{rgb_name}.png", rgb)
    put(f"masks/{rgb_name}.png", mask)
    put(f"thermal/{thermal_name or rgb_name}.tif", celsius)


def error(pair, matrix):
    return Warp(matrix).distance(
        Warp(np.array(pair["transform"])), pair["rgb_size"], pair["thermal_size"]
    )


def bent_error(pair, shown):
    """`shown` gives the true RGB point of thermal points."""
    points, warp = lattice(10, np.subtract(THERMAL, 10)), Warp.from_dict(pair)
    found, true = (
        through(warp.matrix, one) for one in (warp.sources(points, THERMAL), shown(points))
    )
    return np.linalg.norm(found - true, axis=-1).mean()


def through_lens(values, shown):
    return cv2.remap(values, shown(pixel_grid(THERMAL)).astype(np.float32), None, cv2.INTER_LINEAR)
