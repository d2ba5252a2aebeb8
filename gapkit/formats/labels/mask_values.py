"""The values in a mask file, whatever way it was saved.

Greys and palette indices are their own numbers, and colours are `COLOUR` plus their 24 bits.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import scipy
from PIL import Image, ImageOps

from gapkit.annotations.geometry import Size, nearest, size_of
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import JPEG_SUFFIXES
from gapkit.formats.images.reading import decoding, deep_values
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.text import read_text
from gapkit.runs.files import file_digest

NAN, COLOUR = -1, 2**24
# Where edges are blended, a class is a colour that fills a patch and is far from commoner ones.
PATCH_PX, FLAT_WITHIN, MIN_COLOUR_DISTANCE = 5, 24, 64
MAX_EXACT_VALUES = 10
MIN_MAP_COLUMNS = 16


def _cells(line: str) -> list[str]:
    return line.replace(",", " ").replace(";", " ").split()


def is_grid(path: Path) -> bool:
    """A text file that starts with a long row of numbers, which no YOLO label has."""
    try:
        first, second, *_ = (*map(_cells, read_text(path).lstrip().split("\n", 2)[:2]), [])
    except BadFile:
        return False
    if len(first) < MIN_MAP_COLUMNS:
        return False
    if all(re.fullmatch(r"(?i)-?(nan|\d+(\.0*)?)", cell) for cell in first):
        return True
    # A polygon's row starts with its class, and Helios writes depth and radiance as decimals.
    return len(first) == len(second) and not re.fullmatch(r"\d+([.,]0*)?", first[0])


def is_label_map(path: Path) -> bool:
    """Of a grid: whether it holds only whole numbers and `nan`."""
    return not re.search(r"\.0*[1-9]\d*(?![\de])|e-", read_text(path))


def read_label_map(path: Path) -> np.ndarray:
    lines = enumerate(read_text(path).splitlines(), 1)
    rows = {at: cells for at, line in lines if (cells := _cells(line))}
    width = len(rows[min(rows)])
    check_pixel_count(path, width, len(rows))
    for at, cells in rows.items():
        if len(cells) != width:
            raise BadFile(path, f"line {at}: the rows of this label map differ in length")
    try:
        return np.array(list(rows.values()), np.float32)
    except ValueError as error:
        raise BadFile(path, error) from error


def packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(np.asarray(rgb, np.int32), -1, 0)
    grey = (red == green) & (green == blue)
    return np.where(grey, red, COLOUR + (red << 16) + (green << 8) + blue)


def unpacked(values: np.ndarray | Sequence[int]) -> np.ndarray:
    column = np.asarray(values)[..., None]
    return np.where(column >= COLOUR, column >> [16, 8, 0], column).astype(np.uint8)


def colour_of(value: int) -> int:
    """0xRRGGBB, from a packed colour or a grey level."""
    return value - COLOUR if value >= COLOUR else value * 0x010101


def _whole(path: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), NAN, values)
        if (np.round(values) != values).any() or np.abs(values).max() >= COLOUR:
            raise BadFile(path, "a mask holds whole numbers, and this one holds others")
    return values.astype(np.int32)


def _stored(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """(H, W) numbers or (H, W, 3) colours, and the palette if there is one."""
    with decoding(path):
        if path.suffix.lower() == ".txt":
            return _whole(path, read_label_map(path)), None
        if path.suffix.lower() == ".npy":
            mapped = np.load(path, mmap_mode="r").squeeze()
            check_pixel_count(path, *mapped.shape[1::-1])
            return mapped[..., :3] if mapped.ndim == 3 else _whole(path, mapped), None
        if (deep := deep_values(path)) is not None:
            bands = np.atleast_3d(deep)[..., :3]
            if bands.shape[2] < 3 or (bands == bands[..., :1]).all():
                return _whole(path, bands[..., 0]), None
            return (bands * 255 if bands.dtype.kind == "f" else bands >> 8).astype(np.uint8), None
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            palette, listed = np.zeros(768, int), image.getpalette() or []
            palette[: len(listed)] = listed
            return np.asarray(image), packed(palette.reshape(256, 3))
        if image.mode in ("L", "1"):
            return np.asarray(image.convert("L") if image.mode == "1" else image), None
        if not image.has_transparency_data:
            return np.asarray(image.convert("RGB")), None
        rgba = np.asarray(image.convert("RGBA"))
        rgb, painted = rgba[..., :3], rgba[..., 3] > rgba[..., 3].max() // 2
        # Black paint on a clear sheet is the object.
        if not painted.all() and not rgb[painted].any():
            return painted * np.uint8(255), None
        return rgb * painted[..., None], None


def _present(values: np.ndarray) -> set[int]:
    flat = values.ravel()
    starts_run: np.ndarray = flat[1:] != flat[:-1]
    return {int(flat[0]), *np.unique(flat[1:][starts_run]).tolist()}


def _patches(values: np.ndarray) -> Counter[int]:
    rgb, square = unpacked(values), np.ones((PATCH_PX, PATCH_PX), np.uint8)
    flat = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, square).max(2) <= FLAT_WITHIN
    colours, counts = np.unique(values[flat], return_counts=True)
    return Counter(dict(zip(colours.tolist(), counts.tolist(), strict=True)))


@dataclass(frozen=True)
class MaskValues:
    """What one file holds."""

    size: Size
    values: set[int]
    palette: dict[int, int] = field(default_factory=dict)  # the colour of each index in use
    patches: Counter[int] | None = None  # where edges are blended, each colour's flat area
    zeros_over_nans: int = 0  # how many more pixels are 0 than `nan`

    @classmethod
    def of(cls, path: Path, instances: bool) -> MaskValues:
        stored, palette = _stored(path)
        values = packed(stored) if stored.ndim == 3 else stored
        present = _present(values)
        if palette is not None:
            return cls(size_of(values), present, {v: int(palette[v]) for v in present})
        lossy = path.suffix.lower() in JPEG_SUFFIXES
        if lossy and max(present) < MIN_COLOUR_DISTANCE and len(present) > 1:
            raise BadFile(path, "JPEG has blurred the class numbers in this mask; save it as PNG")
        many = len(present) > MAX_EXACT_VALUES and stored.dtype == np.uint8 and not instances
        if lossy or (many and max(present) >= MIN_COLOUR_DISTANCE):
            patches = _patches(values)
            if lossy or len(patches) < len(present) / 2:
                return cls(size_of(values), set(), patches=patches)
        surplus = int((values == 0).sum() - (values == NAN).sum()) if NAN in present else 0
        return cls(size_of(values), present, zeros_over_nans=surplus)


def _anchors(areas: Counter[int]) -> tuple[int, ...]:
    kept = np.empty((0, 3), int)
    for colour in unpacked([value for value, _ in areas.most_common()]).astype(int):
        if (np.abs(kept - colour).max(1) >= MIN_COLOUR_DISTANCE).all():
            pure = np.where(colour < 8, 0, np.where(colour > 247, 255, colour))
            kept = np.vstack([kept, pure])
    return tuple(packed(kept).tolist())


@dataclass(frozen=True)
class Decoding:
    """How the masks of one set are read."""

    by_colour: bool = False  # palettes that differ from file to file give an index no meaning
    anchors: tuple[int, ...] = ()  # where edges are blended, every pixel takes the nearest

    @classmethod
    def of(cls, found: Sequence[MaskValues]) -> Decoding:
        pairs = {pair for mask in found for pair in mask.palette.items()}
        coloured = any(max(mask.values, default=0) >= COLOUR for mask in found)
        blended = [mask.patches for mask in found if mask.patches is not None]
        if not blended:
            return cls(coloured or len(dict(pairs)) < len(pairs))
        areas: Counter[int] = Counter()
        for patches in blended:
            areas.update(patches)
        for mask in found:
            areas.update(mask.palette.values() or mask.values)
        return cls(True, _anchors(areas + Counter([0])))

    def present(self, mask: MaskValues) -> set[int]:
        by_colour = self.by_colour and mask.palette
        return set(self.anchors or (mask.palette.values() if by_colour else mask.values))

    def read(self, path: Path, size: Size | None) -> np.ndarray:
        stored, palette = _stored(path)
        stored = nearest(stored, size or size_of(stored))
        values = packed(stored) if stored.ndim == 3 else stored.astype(np.int32)
        if self.by_colour and palette is not None:
            values = palette[values]
        if self.anchors:
            colours, places = np.unique(values, return_inverse=True)
            closest = scipy.spatial.KDTree(unpacked(self.anchors)).query(unpacked(colours))[1]
            values = np.array(self.anchors)[closest][places]
        return values


@dataclass(frozen=True)
class MaskFile:
    path: Path
    decoding: Decoding = Decoding()

    def read(self, size: Size | None = None) -> np.ndarray:
        return self.decoding.read(self.path, size)

    def identity(self) -> Any:
        return file_digest(self.path), self.decoding
