"""Masks and text label maps, resized without making up a value."""

import io
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

from gapkit.annotations.geometry import Size, size_of
from gapkit.annotations.placement import Placement, scale_to
from gapkit.errors import BadFile
from gapkit.formats.images.reading import decoding, deep_values
from gapkit.formats.text import read_text

MIN_MAP_COLUMNS = 16


Part = tuple[Path, Size, Placement]  # a label file, the size of its image, and where that is laid


def _laid(arrays: Sequence[np.ndarray], parts: Sequence[Part], empty: object = 0) -> np.ndarray:
    frame = parts[0][2].frame
    canvas = np.full((*frame[::-1], *arrays[0].shape[2:]), empty, np.result_type(*arrays))
    for values, (path, source, tile) in zip(arrays, parts, strict=True):
        scale_to(source, size_of(values), path)
        tile.lay(values, canvas)
    return canvas


def _opened(path: Path) -> np.ndarray | Image.Image:
    with decoding(path):
        if (values := deep_values(path)) is not None:
            return values
        with Image.open(path) as mask:
            return ImageOps.exif_transpose(mask)


def tiled_mask(parts: Sequence[Part]) -> tuple[str, bytes]:
    """A suffix and the file's bytes. Indices, palette, colours and bit depth stay as they were."""
    opened = list(map(cache(_opened), (path for path, _, _ in parts)))
    images = [one for one in opened if isinstance(one, Image.Image)]
    if len(images) < len(opened):
        values = _laid([np.asarray(one) for one in opened], parts)
        if values.dtype == np.uint16:
            return ".png", bytes(imagecodecs.png_encode(values))
        return ".tif", bytes(imagecodecs.tiff_encode(values))
    if len({(image.mode, bytes(image.getpalette() or [])) for image in images}) > 1:
        images = [image.convert("RGB") for image in images]
    mask = Image.fromarray(_laid([np.asarray(image) for image in images], parts))
    if images[0].mode == "P":
        mask.putpalette(images[0].getpalette() or [])
    kept = {key: images[0].info[key] for key in ["transparency"] if key in images[0].info}
    mask.save(content := io.BytesIO(), "PNG", compress_level=3, **kept)
    return ".png", content.getvalue()


def _cells(line: str) -> list[str]:
    return line.replace(",", " ").replace(";", " ").split()


def is_label_map(path: Path) -> bool:
    """A long first row of whole numbers and `nan`, which no YOLO label has."""
    cells = _cells(read_text(path).lstrip().partition("\n")[0])
    whole = re.compile(r"(?i)-?(nan|\d+(\.0*)?)")
    return len(cells) >= MIN_MAP_COLUMNS and all(map(whole.fullmatch, cells))


def label_map_cells(path: Path) -> list[list[str]]:
    lines = enumerate(read_text(path).splitlines(), 1)
    rows = {at: cells for at, line in lines if (cells := _cells(line))}
    width = len(rows[min(rows)])
    for at, cells in rows.items():
        if len(cells) != width:
            raise BadFile(path, f"line {at}: the rows of this label map differ in length")
    return list(rows.values())


def tiled_label_map(parts: Sequence[Part]) -> str:
    """Cells stay text, so that class `0` and the background's `nan` stay apart."""
    cells = [np.array(label_map_cells(path), object) for path, _, _ in parts]
    return "".join(" ".join(row) + "\n" for row in _laid(cells, parts, "nan"))
