"""Warping a mask on to the thermal frame, and drawing the overlay that shows the alignment."""

from collections.abc import Mapping

import cv2
import numpy as np

from gapkit.annotations.categories import IGNORE_INDEX, palette
from gapkit.annotations.geometry import Size, nearest, working_size
from gapkit.annotations.masks import IndexedRaster
from gapkit.thermal.io.values import as_grey
from gapkit.thermal.registration.structure import Pyramid
from gapkit.thermal.registration.warp import Warp, inside, pixel_grid, scale_of, scaling

PANEL_PX = 480


def warp_mask(mask: IndexedRaster, warp: Warp, rgb_size: Size, thermal_size: Size) -> np.ndarray:
    """The mask in thermal pixels, with `IGNORE_INDEX` outside the RGB camera's view."""
    size = working_size(rgb_size, round(max(rgb_size) * min(1.5 * scale_of(warp.matrix), 1)))
    rgb_points = warp.to_rgb(pixel_grid(thermal_size), thermal_size)
    points = cv2.transform(rgb_points, scaling(np.divide(size, rgb_size))[:2])
    warped = cv2.remap(mask.draw(size), points, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    return np.where(inside(rgb_points, rgb_size), warped, np.uint8(IGNORE_INDEX))


def draw_overlay(
    rgb: Pyramid, thermal: Pyramid, warp: Warp, mask: np.ndarray | None, classes: Mapping[int, str]
) -> np.ndarray:
    """Left: thermal edges on the warped RGB frame. Right: mask outlines on the thermal frame."""
    zoom = PANEL_PX / max(thermal.size)
    image = thermal.resized(zoom)
    grey = as_grey(image.clip(*np.percentile(image[::4, ::4], [2, 98]).astype(image.dtype)))
    size = thermal.size_at(zoom)
    points = cv2.transform(pixel_grid(size), scaling(np.divide(thermal.size, size))[:2])
    rgb_points = warp.to_rgb(points, thermal.size)
    in_view = inside(rgb_points, rgb.size)[..., None]
    left = rgb.sample(rgb_points, zoom * scale_of(warp.matrix)) * in_view
    left[cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.5), 40, 90) > 0] = 255, 0, 255
    right = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if mask is not None:
        mask = nearest(mask, size)
        outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
        outline &= (mask > 0) & (mask != IGNORE_INDEX)
        right[outline] = palette(classes)[mask[outline]]
    return np.hstack([left, right])
