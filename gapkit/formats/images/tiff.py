"""TIFF files of over 8 bits or with extra bands, which Pillow would clip, cut or misread."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import imageio.v3 as iio
import numpy as np

if TYPE_CHECKING:
    from tifffile import TiffPage

# Tag values from TIFF 6.0.
MIN_IS_WHITE, MIN_IS_BLACK, RGB, CMYK = 0, 1, 2, 5  # PhotometricInterpretation
UNASSOCIATED_ALPHA = 2  # ExtraSamples
PLANAR = 2  # PlanarConfiguration


def first_page(path: Path) -> TiffPage:
    from tifffile import TiffFile  # It is slow to import, and few sets need it.

    with TiffFile(path) as tiff:
        return tiff.pages.first


def tags_and_pages(path: Path, *codes: int) -> tuple[list, int]:
    """The values of these tags, and the number of pages other than overviews and masks.

    A file of another format has no tags and one page.
    """
    from tifffile import TiffFile, TiffFileError

    with suppress(TiffFileError), TiffFile(path) as tiff:
        pages = (page.aspage() for page in tiff.pages)
        count = sum(not (page.is_reduced or page.is_mask) for page in pages)
        return [tiff.pages.first.tags.valueof(code) for code in codes], count
    return [None] * len(codes), 1


def needs_tifffile(path: Path) -> bool:
    page = first_page(path)
    return page.bitspersample > 8 or (page.bitspersample == 8 and _has_untagged_bands(page))


def _has_untagged_bands(page: TiffPage) -> bool:
    """Extra bands that are no alpha to apply: near infrared, or an alpha that is premultiplied."""
    bands = {RGB: 3, MIN_IS_BLACK: 1}.get(page.photometric)
    extra = page.samplesperpixel - (bands or page.samplesperpixel)
    return extra > 0 and page.extrasamples[-1:] != (UNASSOCIATED_ALPHA,)


def stored_values(path: Path) -> np.ndarray:
    """(H, W) or (H, W, bands)."""
    values = iio.imread(path, plugin="tifffile", index=0, page=0)
    planar = values.ndim == 3 and first_page(path).planarconfig == PLANAR
    return np.moveaxis(values, 0, -1) if planar else values


def read_tiff(path: Path) -> np.ndarray:
    """Grey or RGB at full scale, followed by an alpha only if that has yet to be applied."""
    page, pixels = first_page(path), np.atleast_3d(stored_values(path))
    if pixels.dtype == np.uint16:
        if page.bitspersample < 16:
            pixels = (pixels * np.float32(65535 / (2**page.bitspersample - 1))).astype(np.uint16)
        if page.photometric == MIN_IS_WHITE:
            pixels = ~pixels
        if page.photometric == CMYK:
            return (~pixels[..., :3] * (~pixels[..., 3:4] / np.float32(65535))).astype(np.uint16)
    if _has_untagged_bands(page) and (page.photometric == RGB or pixels.shape[2] < 5):
        return pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    return pixels
