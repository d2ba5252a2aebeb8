"""Image files as upright RGB arrays.

A picture is (H, W, 3). Its type says what it holds: uint8 and uint16 are sRGB-encoded for display,
and float32 is linear light.
"""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from gapkit.data import exr
from gapkit.data.limits import MAX_MEGAPIXELS, check_pixel_count
from gapkit.errors import BadFile

Size = tuple[int, int]  # width, height

# A JPEG decoded at a fraction of its size keeps its sharpness if it is still shrunk this much.
MIN_SHRINK_AFTER_DECODING = 4
PNG_BIT_DEPTH_AT = 24

# gapkit has its own limit, which lies above the size at which Pillow starts to warn.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def working_size(source: Size, long_side: int) -> Size:
    width, height = (max(1, round(side * (long_side / max(source)))) for side in source)
    return width, height


def size_of(pixels: np.ndarray) -> Size:
    return pixels.shape[1], pixels.shape[0]


def is_linear(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "f"


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn the many ways in which decoders fail into one error that names the file."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise BadFile(path, f"past the limit of {MAX_MEGAPIXELS} megapixels") from error
    except UnidentifiedImageError as error:
        raise BadFile(path, "not an image, or its header is damaged") from error
    except (OSError, ValueError, SyntaxError, RuntimeError, LookupError, struct.error) as error:
        cause = getattr(error, "strerror", None) or f"truncated or corrupt ({error})"
        raise BadFile(path, cause) from error


def _format(path: Path) -> str:
    """The formats that Pillow reads badly or not at all, by content; `plain` for the rest."""
    with path.open("rb") as file:
        head = file.read(PNG_BIT_DEPTH_AT + 1)
    if head.startswith(b"v/1\x01"):
        return "exr"
    if head.startswith(b"\x89PNG") and head[PNG_BIT_DEPTH_AT:] == b"\x10":
        return "deep png"
    if head.startswith((b"II", b"MM")):
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return "deep tiff" if tiff.pages.first.bitspersample > 8 else "plain"
    return "plain"


def _header(path: Path, kind: str) -> tuple[Size, int]:
    """The stored size and the EXIF orientation, without decoding."""
    if kind == "exr":
        return exr.exr_size(path), 1
    if kind == "deep tiff":
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            size, turn = (page.imagewidth, page.imagelength), page.tags.valueof("Orientation", 1)
    else:
        with Image.open(path) as image:
            # The base method, as the PNG one decodes the whole image in search of EXIF.
            size, turn = image.size, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            # Pillow turns a TIFF upright by itself.
            turn = 1 if image.format == "TIFF" else turn
    check_pixel_count(path, *size)
    return size, turn if turn in range(1, 9) else 1


def upright_size(path: Path) -> Size:
    with decoding(path):
        size, orientation = _header(path, _format(path))
    return size[::-1] if orientation > 4 else size


def holds_linear(path: Path) -> bool:
    """Whether the file holds linear light: an EXR, or a TIFF of floats."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return path.suffix.lower() == ".exr"
    import tifffile

    try:
        with decoding(path), tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
    except BadFile:
        return False  # It is named when it is read.


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _harmless(warning: str, content: bytes) -> bool:
    """Some cameras pad their JPEGs or bend the standard. Lost image data is another matter."""
    if stray := re.search(r"(\d+) extraneous bytes before marker 0xd[0-79]", warning):
        padding = content[: content.rfind(b"\xff\xd9")][-8:]
        return int(stray[1]) < 32 or not padding.strip(b"\x00")
    return not re.search(r"(?i)premature|bad huffman|bad arithmetic|instead of RST", warning)


def _decode_jpeg(path: Path, size: Size, long_side: int | None) -> np.ndarray | None:
    """Unlike Pillow, this decoder reports damage inside a file. None leaves the file to Pillow."""
    content = path.read_bytes()
    least = MIN_SHRINK_AFTER_DECODING * (long_side or max(size))
    # Only a whole fraction: a part-filled last block would shift the picture against its labels.
    fraction = next(
        n for n in (8, 4, 2, 1) if n == 1 or (max(size) >= n * least and not np.mod(size, n).any())
    )
    width, height = (side // fraction for side in size)
    try:
        return simplejpeg.decode_jpeg(content, min_width=width, min_height=height)
    except ValueError as warning:
        if _harmless(str(warning), content):
            return None
        raise


def _decode_plain(path: Path, size: Size, long_side: int | None) -> np.ndarray:
    with Image.open(path) as image:
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK"
        if is_jpeg and (pixels := _decode_jpeg(path, size, long_side)) is not None:
            return pixels
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def decode_deep(path: Path) -> np.ndarray | None:
    """The stored values of a PNG or TIFF of over 8 bits, which Pillow would clip or cut."""
    kind = _format(path)
    if kind == "deep png":
        import imagecodecs

        return imagecodecs.png_decode(path.read_bytes())
    if kind != "deep tiff":
        return None
    import imageio.v3 as iio

    with iio.imopen(path, "r", plugin="tifffile") as tiff:
        pixels, tags = tiff.read(index=..., page=0), tiff.metadata(index=..., page=0)
    planar = pixels.ndim == 3 and tags.get("PlanarConfiguration") == 2
    return np.moveaxis(pixels, 0, -1) if planar else pixels


def _as_rgb(path: Path, pixels: np.ndarray) -> np.ndarray:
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


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Antialiased: bicubic for display values, and without negative lobes for linear light."""
    if size_of(pixels) == size:
        return pixels
    kernel = Image.Resampling.BICUBIC
    if pixels.dtype == np.uint8:
        return np.array(Image.fromarray(pixels).resize(size, kernel))
    if is_linear(pixels):
        # A negative lobe would draw a black ring around the sun.
        shrinking = size[0] < pixels.shape[1]
        kernel = Image.Resampling.HAMMING if shrinking else Image.Resampling.BILINEAR
    planes = (Image.fromarray(pixels[..., band].astype(np.float32)) for band in range(3))
    resized = np.dstack([np.asarray(plane.resize(size, kernel)) for plane in planes])
    return resized if is_linear(pixels) else resized.round().clip(0, 65535).astype(np.uint16)


def read_image(path: Path, long_side: int | None = None) -> np.ndarray:
    """The upright picture in a file, scaled so that its long side is `long_side`."""
    with decoding(path):
        kind = _format(path)
        size, orientation = _header(path, kind)
        if kind == "exr":
            pixels = exr.read_exr(path)
        else:
            deep = decode_deep(path)
            pixels = _as_rgb(path, _decode_plain(path, size, long_side) if deep is None else deep)
    if long_side:
        pixels = resize(pixels, working_size(size, long_side))
    return np.require(_upright(pixels, orientation), requirements="W")
