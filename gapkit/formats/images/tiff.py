"""TIFF files of over 8 bits, which Pillow would clip or cut."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage


def first_page(path: Path) -> TiffPage:
    with TiffFile(path) as tiff:
        return tiff.pages.first


def stored_values(path: Path) -> np.ndarray:
    """(H, W) or (H, W, bands)."""
    values = iio.imread(path, plugin="tifffile", index=0, page=0)
    planar = values.ndim == 3 and first_page(path).planarconfig == PLANARCONFIG.SEPARATE
    return np.moveaxis(values, 0, -1) if planar else values


def read_tiff(path: Path) -> np.ndarray:
    """Grey or RGB at full scale, followed by an alpha only if that has yet to be applied."""
    page, pixels = first_page(path), np.atleast_3d(stored_values(path))
    if pixels.dtype == np.uint16:
        if page.bitspersample < 16:
            pixels = (pixels * np.float32(65535 / (2**page.bitspersample - 1))).astype(np.uint16)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels
        if page.photometric == PHOTOMETRIC.SEPARATED:
            return (~pixels[..., :3] * (~pixels[..., 3:4] / np.float32(65535))).astype(np.uint16)
    # A fourth band may be near infrared, or an alpha that is already applied.
    if page.photometric == PHOTOMETRIC.RGB and page.extrasamples != (EXTRASAMPLE.UNASSALPHA,):
        return pixels[..., :3]
    return pixels
