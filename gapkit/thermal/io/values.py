"""Reading a thermal file's stored values, before any conversion to degrees."""

import re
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
MIN_VALUE = -300  # no unit goes lower, so such values mark missing pixels
MIN_FILL_SHARE = 0.005  # of the pixels, for zeros to count as padding
CLIP_PERCENT = 0.3  # at each end, so that a reflector or a hot spot does not set the contrast
GDAL_NO_DATA, XMP = 42113, 700  # TIFF tags
BAND_NAME = re.compile(
    r'Camera:BandName(?:>|=")\s*(\w[\w -]*)'
)  # as multispectral cameras write it
LWIR = re.compile("(?i)lwir|thermal|tir")


@dataclass(frozen=True)
class StoredValues:
    values: np.ndarray  # (H, W) float32 with NaN where missing, or a picture's uint8
    source: str  # PICTURE, COUNTS or NUMBERS
    unit: str | None = None
    note: str = ""  # on the pages or bands that are not read


def _without_fill(values: np.ndarray) -> np.ndarray:
    """Set no-data pixels to NaN. Zeros are padding, not 0 °C, if few other values are near 0."""
    values = np.where(np.isfinite(values) & (values > MIN_VALUE), values, np.nan).astype(np.float32)
    zeros = values == 0
    if zeros.mean() > MIN_FILL_SHARE and (np.abs(values[~zeros]) <= 1).sum() < zeros.sum() / 20:
        values[zeros] = np.nan
    return values


def _is_alpha(band: np.ndarray) -> bool:
    return bool(((band == 0) | (band == band.max())).mean() > 0.9)


def read_stored(path: Path) -> StoredValues:
    """Read any thermal file but a FLIR JPEG."""
    if path.suffix.lower() in GRID_SUFFIXES:
        grid, unit = read_grid(path)
        return StoredValues(_without_fill(grid), NUMBERS, unit)
    orientation = orientation_of(path)
    with decoding(path):
        deep = deep_values(path)
    if deep is None:
        return StoredValues(read_image(path), PICTURE)
    bands = np.atleast_3d(upright(deep, orientation))
    # A second or fourth band is alpha, which orthomosaics use to mark their outline.
    values = bands[..., 0].astype(np.float32)
    colours = bands[..., : 1 if bands.shape[2] < 3 else 3]
    if not np.array_equal(colours, colours[..., :1].repeat(colours.shape[2], 2), equal_nan=True):
        if deep.dtype.kind == "f" or bands.shape[2] > 4:
            raise BadFile(path, f"{bands.shape[2]} bands; save the thermal one alone")
        return StoredValues((read_image(path) >> 8).astype(np.uint8), PICTURE)
    notes = []
    if bands.shape[2] in (2, 4) and _is_alpha(bands[..., -1]):
        values[bands[..., -1] == 0] = np.nan
    elif bands.shape[2] not in (1, 3):
        notes.append(f"only the first of its {bands.shape[2]} bands is read")
    with decoding(path):
        (no_data, xmp), pages = tiff.tags_and_pages(path, GDAL_NO_DATA, XMP)
    if (band := BAND_NAME.search(str(xmp))) and not LWIR.search(band[1]):
        raise BadFile(path, f"its band is {band[1]}, which is reflectance and no temperature")
    with suppress(ValueError, TypeError):
        values[values == np.float32(no_data)] = np.nan
    if pages > 1:
        notes.append(f"only the first of its {pages} pages is read; save each as a file")
    source = NUMBERS if deep.dtype.kind == "f" else COUNTS
    return StoredValues(_without_fill(values), source, note="; ".join(notes))


def read_thermal_image(path: Path) -> np.ndarray:
    """Read any thermal file for its contrast alone: (H, W) float32, or false colours as uint8."""
    values = Thermogram(path).apparent() if is_flir(path) else read_stored(path).values
    if values.ndim == 3:
        subsampled = values[::4, ::4]
        has_colour = (subsampled != subsampled[..., :1]).any()
        return values if has_colour else values[..., 0].astype(np.float32)
    sample: np.ndarray = values[::2, ::2]
    if not len(finite := sample[np.isfinite(sample)]):
        raise BadFile(path, "it holds no values")
    percents = [CLIP_PERCENT, 50, 100 - CLIP_PERCENT]
    low, median, high = np.percentile(finite, percents).astype(np.float32)
    return np.nan_to_num(values, nan=median).clip(low, high) - low


def as_grey(image: np.ndarray) -> np.ndarray:
    """Convert to (H, W) uint8, min-max normalised."""
    grey = image.mean(2, np.float32) if image.ndim == 3 else image
    return ((grey - grey.min()) * (255 / max(float(np.ptp(grey)), 1e-6))).round().astype(np.uint8)
