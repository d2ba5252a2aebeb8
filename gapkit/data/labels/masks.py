"""Masks and text label maps, resized without making up a value."""

import io
import re
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

from gapkit.data.images import Size, decoding, deep_values, size_of, upright_size
from gapkit.data.labels.frames import scale_to
from gapkit.data.text import read_text
from gapkit.errors import BadFile

MIN_MAP_COLUMNS = 16


def nearest(values: np.ndarray, size: Size) -> np.ndarray:
    if size_of(values) == size:
        return values
    columns, rows = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(size_of(values), size, strict=True)
    )
    return values.take(rows, 0).take(columns, 1)


def resized_mask(path: Path, size: Size) -> tuple[str, bytes]:
    """A suffix and the file's bytes. Indices, palette, colours and bit depth stay as they were."""
    scale_to(size, upright_size(path), path)
    with decoding(path):
        if (values := deep_values(path)) is not None:
            if values.dtype == np.uint16:
                return ".png", bytes(imagecodecs.png_encode(nearest(values, size)))
            return ".tif", bytes(imagecodecs.tiff_encode(nearest(values, size)))
        with Image.open(path) as mask:
            resized = ImageOps.exif_transpose(mask).resize(size, Image.Resampling.NEAREST)
        resized.save(content := io.BytesIO(), "PNG", compress_level=3)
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


def resized_label_map(path: Path, size: Size) -> str:
    """Cells stay text, so that class `0` and the background's `nan` stay apart."""
    cells = np.array(label_map_cells(path), object)
    scale_to(size, size_of(cells), path)
    return "".join(" ".join(row) + "\n" for row in nearest(cells, size))
