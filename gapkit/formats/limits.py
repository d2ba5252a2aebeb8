"""The largest input that gapkit takes."""

from pathlib import Path

from gapkit.errors import BadFile, check_between

MAX_MEGAPIXELS = 160
DEFAULT_SIZE = 416


def check_pixel_count(path: Path, width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise BadFile(path, f"{width}x{height} is past the limit of {MAX_MEGAPIXELS} megapixels")


def check_size(size: int) -> None:
    check_between("size", size, 16, 8192)
