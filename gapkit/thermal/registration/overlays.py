"""A mask on the thermal frame, and a picture by which to judge it."""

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


def carried(mask: IndexedRaster, warp: Warp, rgb: Size, thermal: Size) -> np.ndarray:
    """What the RGB camera does not see is not labelled."""
    size = working_size(rgb, round(max(rgb) * min(1.5 * scale_of(warp.matrix), 1)))
    sources = warp.sources(pixel_grid(thermal), thermal)
    places = cv2.transform(sources, scaling(np.divide(size, rgb))[:2])
    drawn = cv2.remap(mask.draw(size), places, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    return np.where(inside(sources, rgb), drawn, np.uint8(IGNORE_INDEX))


def overlay(
    rgb: Pyramid, thermal: Pyramid, warp: Warp, mask: np.ndarray | None, classes: Mapping[int, str]
) -> np.ndarray:
    """The photograph under the thermal frame's edges, beside that frame under the mask."""
    zoom = PANEL_PX / max(thermal.size)
    view = thermal.picture(zoom)
    grey = as_grey(view.clip(*np.percentile(view[::4, ::4], [2, 98]).astype(view.dtype)))
    size = thermal.size_at(zoom)
    points = cv2.transform(pixel_grid(size), scaling(np.divide(thermal.size, size))[:2])
    sources = warp.sources(points, thermal.size)
    left = rgb.sampled(sources, zoom * scale_of(warp.matrix)) * inside(sources, rgb.size)[..., None]
    left[cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.5), 40, 90) > 0] = 255, 0, 255
    right = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if mask is not None:
        mask = nearest(mask, size)
        rim = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
        rim &= (mask > 0) & (mask != IGNORE_INDEX)
        right[rim] = palette(classes)[mask[rim]]
    return np.hstack([left, right])
