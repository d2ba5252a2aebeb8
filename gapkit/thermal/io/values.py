"""What a thermal file stores, before anything is known of its unit."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gapkit.errors import BadFile
from gapkit.formats.images import tiff
from gapkit.formats.images.discovery import GRID_SUFFIXES
from gapkit.formats.images.reading import decoding, deep_values, orientation_of, read_image, upright
from gapkit.thermal.io.flir import Thermogram, is_flir
from gapkit.thermal.io.grids import read_grid

PICTURE, COUNTS, NUMBERS = "picture", "counts", "numbers"
LOWEST = -300  # no unit goes lower, so such values mark missing pixels
FILL_SHARE = 0.005
CLIPPED = 0.3  # percent at each end, so that a reflector or a hot spot does not set the contrast
GDAL_NO_DATA = 42113


@dataclass(frozen=True)
class Stored:
    values: np.ndarray  # (H, W) float32 with NaN where missing, or a picture's uint8
    kind: str
    unit: str | None = None


def _without_fill(values: np.ndarray) -> np.ndarray:
    """Maps are filled out with zeros, which are told from 0 °C by having no near neighbours."""
    values = np.where(np.isfinite(values) & (values > LOWEST), values, np.nan).astype(np.float32)
    zeros = values == 0
    if zeros.mean() > FILL_SHARE and (np.abs(values[~zeros]) <= 1).sum() < zeros.sum() / 20:
        values[zeros] = np.nan
    return values


def read_stored(path: Path) -> Stored:
    """Of any file but a FLIR JPEG."""
    if path.suffix.lower() in GRID_SUFFIXES:
        grid, unit = read_grid(path)
        return Stored(_without_fill(grid), NUMBERS, unit)
    orientation = orientation_of(path)
    with decoding(path):
        deep = deep_values(path)
    if deep is None:
        return Stored(read_image(path), PICTURE)
    bands = np.atleast_3d(upright(deep, orientation))
    # A second or fourth band is an alpha, which maps use to mark their outline.
    values, colours = bands[..., 0].astype(np.float32), bands[..., : 1 if bands.shape[2] < 3 else 3]
    if not np.array_equal(colours, colours[..., :1].repeat(colours.shape[2], 2), equal_nan=True):
        if deep.dtype.kind == "f" or bands.shape[2] > 4:
            raise BadFile(path, f"{bands.shape[2]} bands; save the thermal one alone")
        return Stored((read_image(path) >> 8).astype(np.uint8), PICTURE)
    if bands.shape[2] in (2, 4):
        values[bands[..., -1] == 0] = np.nan
    with suppress(ValueError, TypeError):
        values[values == np.float32(tiff.first_page(path).tags.valueof(GDAL_NO_DATA))] = np.nan
    return Stored(_without_fill(values), NUMBERS if deep.dtype.kind == "f" else COUNTS)


def read_view(path: Path) -> np.ndarray:
    """Any thermal file as something to align on: (H, W) float32, or false colours as uint8."""
    values = Thermogram(path).apparent() if is_flir(path) else read_stored(path).values
    if values.ndim == 3:
        sparse = values[::4, ::4]
        return values if (sparse != sparse[..., :1]).any() else values[..., 0].astype(np.float32)
    if not len(known := values[::2, ::2][np.isfinite(values[::2, ::2])]):
        raise BadFile(path, "it holds no values")
    low, middle, high = np.percentile(known, [CLIPPED, 50, 100 - CLIPPED]).astype(np.float32)
    return np.nan_to_num(values, nan=middle).clip(low, high) - low


def as_grey(view: np.ndarray) -> np.ndarray:
    """(H, W) uint8 over its own range."""
    grey = view.mean(2, np.float32) if view.ndim == 3 else view
    return ((grey - grey.min()) * (255 / max(float(np.ptp(grey)), 1e-6))).round().astype(np.uint8)
