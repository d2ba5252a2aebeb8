"""Image files as upright RGB arrays.

A picture is (H, W, 3). Its type says what it holds: uint8 and uint16 are sRGB-encoded for display,
and float32 is linear light.
"""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gapkit.annotations.geometry import Size, working_size
from gapkit.errors import BadFile
from gapkit.formats.images import exr, hdf5, tiff
from gapkit.formats.images.jpeg import decode_jpeg
from gapkit.formats.images.resizing import is_linear, resize
from gapkit.formats.limits import MAX_MEGAPIXELS, check_pixel_count

PNG_BIT_DEPTH_AT = 24
DECODER_ERRORS = (
    *(OSError, EOFError, ValueError, TypeError, SyntaxError, RuntimeError),
    *(LookupError, ArithmeticError, struct.error),
)

# gapkit has its own limit, which lies above the size at which Pillow starts to warn.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn the many ways in which decoders fail into one error that names the file."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise BadFile(path, f"past the limit of {MAX_MEGAPIXELS} megapixels") from error
    except UnidentifiedImageError as error:
        raise BadFile(path, "not an image, or its header is damaged") from error
    except DECODER_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"truncated or corrupt ({error})"
        raise BadFile(path, cause) from error


def _enable_heic(path: Path) -> None:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise BadFile(path, 'HEIC needs an extra: pip install ".[heic]"') from None
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener(thumbnails=False)


def _format(path: Path) -> str:
    """The formats that Pillow reads badly or not at all, by content; `plain` for the rest."""
    with path.open("rb") as file:
        head = file.read(PNG_BIT_DEPTH_AT + 1)
    if head.startswith(b"v/1\x01"):
        return "exr"
    if head.startswith(b"\x89PNG") and head[PNG_BIT_DEPTH_AT:] == b"\x10":
        return "deep png"
    if head.startswith((b"II", b"MM")) and tiff.needs_tifffile(path):
        return "deep tiff"
    if head.startswith(b"\x89HDF"):
        return "hdf5"
    if head[4:8] == b"ftyp" and head[8:12] not in (b"avif", b"avis"):
        _enable_heic(path)
    return "plain"


def _header(path: Path, kind: str) -> tuple[Size, int]:
    """The stored size and the EXIF orientation, without decoding."""
    if kind == "exr":
        return exr.exr_size(path), 1
    if kind == "hdf5":
        size, turn = hdf5.render_size(path), 1
    elif kind == "deep tiff":
        page = tiff.first_page(path)
        size, turn = (page.imagewidth, page.imagelength), page.tags.valueof("Orientation", 1)
        if page.size > 4 * MAX_MEGAPIXELS * 10**6:
            raise BadFile(path, f"its bands are past the limit of {MAX_MEGAPIXELS} megapixels")
    else:
        with Image.open(path) as image:
            # The base method, as the PNG one decodes the whole image in search of EXIF.
            size, turn = image.size, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            # Pillow turns a TIFF upright by itself.
            turn = 1 if image.format == "TIFF" else turn
    check_pixel_count(path, *size)
    return size, turn if turn in range(1, 9) else 1


def orientation_of(path: Path) -> int:
    with decoding(path):
        return _header(path, _format(path))[1]


def upright_size(path: Path) -> Size:
    with decoding(path):
        size, orientation = _header(path, _format(path))
    return size[::-1] if orientation > 4 else size


def is_16_bit(path: Path) -> bool:
    """From its header. A file that cannot be read is named when it is decoded."""
    with suppress(BadFile), decoding(path):
        kind = _format(path)
        return kind == "deep png" or (kind == "deep tiff" and tiff.first_page(path).dtype == "u2")
    return False


def holds_linear(path: Path) -> bool:
    """Whether the file holds linear light: an EXR, or a TIFF of floats."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return path.suffix.lower() == ".exr"
    try:
        with decoding(path):
            return np.dtype(tiff.first_page(path).dtype or "u1").kind == "f"
    except BadFile:
        return False  # It is named when it is read.


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _decode_plain(path: Path, size: Size, long_side: int | None) -> np.ndarray:
    with Image.open(path) as image:
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK"
        if is_jpeg and (pixels := decode_jpeg(path.read_bytes(), size, long_side)) is not None:
            return pixels
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def deep_values(path: Path) -> np.ndarray | None:
    """The stored values of a PNG or TIFF of over 8 bits; None for any other file.

    A file of any kind that is past the size limit is refused here, from its header.
    """
    _header(path, kind := _format(path))
    if kind == "deep png":
        return imagecodecs.png_decode(path.read_bytes())
    return tiff.stored_values(path) if kind == "deep tiff" else None


def as_rgb(path: Path, pixels: np.ndarray) -> np.ndarray:
    """Three channels, with anything transparent laid on black."""
    pixels = np.atleast_3d(pixels)
    if is_linear(pixels):
        pixels = exr.finite_light(pixels.astype(np.float32))
    elif pixels.dtype not in (np.uint8, np.uint16):
        raise BadFile(path, f"{pixels.dtype} pixels have no agreed white; save it as 16-bit")
    if pixels.ndim > 3 or pixels.shape[2] > 4:
        raise BadFile(path, f"{pixels.shape[-1]} bands; gapkit reads grey or RGB")
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if not is_linear(pixels) and alpha.min() < (opaque := np.iinfo(alpha.dtype).max):
            pixels = (pixels * (alpha / np.float32(opaque))).round().astype(alpha.dtype)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)) if pixels.shape[2] == 1 else pixels


def read_image(path: Path, long_side: int | None = None) -> np.ndarray:
    """The upright picture in a file, scaled so that its long side is `long_side`."""
    with decoding(path):
        kind = _format(path)
        size, orientation = _header(path, kind)
        wanted = working_size(size, long_side) if long_side else None
        if kind == "exr":
            pixels = exr.read_exr(path, wanted or size)
        elif kind == "hdf5":
            pixels = as_rgb(path, hdf5.read_array(path, hdf5.RENDER))
        elif kind == "deep tiff":
            pixels = as_rgb(path, tiff.read_tiff(path))
        elif kind == "deep png":
            pixels = as_rgb(path, imagecodecs.png_decode(path.read_bytes()))
        else:
            pixels = as_rgb(path, _decode_plain(path, size, long_side))
    pixels = resize(pixels, wanted) if wanted else pixels
    return np.require(upright(pixels, orientation), requirements="W")
