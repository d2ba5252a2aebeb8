"""The values in a mask file, whatever way it was saved.

Greys and palette indices are their own numbers, and colours are `COLOUR` plus their 24 bits.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from scipy.spatial import KDTree

from gapkit.annotations.geometry import Size, nearest, size_of
from gapkit.errors import BadFile
from gapkit.formats.files import JPEG_SUFFIXES
from gapkit.formats.images.reading import decoding, deep_values
from gapkit.formats.labels.masks import label_map_cells

NAN, COLOUR = -1, 2**24
# Where edges are blended, a class is a colour that fills a patch and is far from commoner ones.
PATCH_PX, FLAT_WITHIN, APART = 5, 24, 64
MOST_CRISP_VALUES = 10


def packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(np.asarray(rgb, np.int32), -1, 0)
    grey = (red == green) & (green == blue)
    return np.where(grey, red, COLOUR + (red << 16) + (green << 8) + blue)


def unpacked(values: np.ndarray | Sequence[int]) -> np.ndarray:
    column = np.asarray(values)[..., None]
    return np.where(column >= COLOUR, column >> [16, 8, 0], column).astype(np.uint8)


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
            cells = label_map_cells(path)
            try:
                return _whole(path, np.array(cells, np.float32)), None
            except ValueError as error:
                raise BadFile(path, error) from error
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
    return {int(flat[0]), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()}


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

    @classmethod
    def of(cls, path: Path, instances: bool) -> "MaskValues":
        stored, palette = _stored(path)
        values = packed(stored) if stored.ndim == 3 else stored
        present = _present(values)
        if palette is not None:
            return cls(size_of(values), present, {v: int(palette[v]) for v in present})
        lossy = path.suffix.lower() in JPEG_SUFFIXES
        if lossy and max(present) < APART and len(present) > 1:
            raise BadFile(path, "JPEG has blurred the class numbers in this mask; save it as PNG")
        many = len(present) > MOST_CRISP_VALUES and stored.dtype == np.uint8 and not instances
        if lossy or (many and max(present) >= APART):
            patches = _patches(values)
            if lossy or len(patches) < len(present) / 2:
                return cls(size_of(values), set(), patches=patches)
        return cls(size_of(values), present)


def _anchors(areas: Counter[int]) -> tuple[int, ...]:
    kept = np.empty((0, 3), int)
    for colour in unpacked([value for value, _ in areas.most_common()]).astype(int):
        if (np.abs(kept - colour).max(1) >= APART).all():
            pure = np.where(colour < 8, 0, np.where(colour > 247, 255, colour))
            kept = np.vstack([kept, pure])
    return tuple(packed(kept).tolist())


@dataclass(frozen=True)
class Decoding:
    """How the masks of one set are read."""

    by_colour: bool = False  # palettes that differ from file to file give an index no meaning
    anchors: tuple[int, ...] = ()  # where edges are blended, every pixel takes the nearest

    @classmethod
    def of(cls, censuses: Sequence[MaskValues]) -> "Decoding":
        pairs = {pair for census in censuses for pair in census.palette.items()}
        coloured = any(max(census.values, default=0) >= COLOUR for census in censuses)
        blended = [census.patches for census in censuses if census.patches is not None]
        if not blended:
            return cls(coloured or len(dict(pairs)) < len(pairs))
        areas: Counter[int] = Counter()
        for patches in blended:
            areas.update(patches)
        for census in censuses:
            areas.update(census.palette.values() or census.values)
        return cls(True, _anchors(areas + Counter([0])))

    def present(self, census: MaskValues) -> set[int]:
        by_colour = self.by_colour and census.palette
        return set(self.anchors or (census.palette.values() if by_colour else census.values))

    def read(self, path: Path, size: Size) -> np.ndarray:
        stored, palette = _stored(path)
        stored = nearest(stored, size)
        values = packed(stored) if stored.ndim == 3 else stored.astype(np.int32)
        if self.by_colour and palette is not None:
            values = palette[values]
        if self.anchors:
            colours, places = np.unique(values, return_inverse=True)
            closest = KDTree(unpacked(self.anchors)).query(unpacked(colours))[1]
            values = np.array(self.anchors)[closest][places]
        return values
