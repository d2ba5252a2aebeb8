"""Reading a thermal frame from CSV or text, as camera software and spreadsheets export it."""

import csv
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from gapkit.errors import BadFile
from gapkit.formats.images.reading import decoding
from gapkit.formats.text import is_blank

MAX_MEGABYTES = 256
MIN_WIDTH_WITH_HEADINGS = 16  # a narrower table with headings is metadata, and not a frame
FRAME_LABEL = re.compile(r"(?i)\W*frame")
UNITS = {
    "kelvin": r"kelvin|[(\[]\s*K\s*[)\]]|unit\w*\W+K\b",
    "fahrenheit": r"fahrenheit|(?:[°\ufffd(\[]|deg\w*|unit\w*\W+)\s*F\b",
    "celsius": r"celsius|(?:[°\ufffd(\[]|deg\w*|unit\w*\W+)\s*C\b",
}


def _split_cells(lines: list[str]) -> list[list[str]]:
    """Split by the longest line's separator. With any other separator, commas are decimal marks."""
    longest = max(lines, key=len)
    separator = next((mark for mark in "\t;|" if mark in longest), None)
    space_separated = re.search(r"\d +-?\d", longest)
    if not separator and space_separated:
        return [line.replace(",", ".").split() for line in lines]
    if separator:
        lines = [line.replace(",", ".") for line in lines]
    return list(csv.reader(lines, delimiter=separator or ","))


def _parse_numbers(cells: list[str]) -> tuple[np.ndarray, int]:
    """The values, with NaN for any cell that is not a number, and the count of numbers."""
    with suppress(ValueError):
        return np.array(cells, np.float32), len(cells)
    values, count = np.full(len(cells), np.nan, np.float32), 0
    for column, cell in enumerate(cells):
        with suppress(ValueError):
            values[column] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            count += 1
    return values, count


def _is_index(values: np.ndarray) -> bool:
    """Whether these are row or column numbers. The corner cell may be empty."""
    return len(values) > 3 and values[1] in (0, 1, 2) and bool((np.diff(values[1:]) == 1).all())


def read_grid(path: Path) -> tuple[np.ndarray, str | None]:
    """The (H, W) float32 values, and the unit if the title lines name one."""
    with decoding(path):
        if path.stat().st_size > MAX_MEGABYTES * 2**20:
            raise BadFile(path, f"past the limit of {MAX_MEGABYTES} MB for a frame as text")
        content = path.read_bytes()
    # Only the titles can be in a legacy code page, and the numbers do not depend on them.
    lines = content.decode(json.detect_encoding(content), "replace").splitlines()
    filled = {n: line for n, line in enumerate(lines, 1) if line.strip(" \t;,|")}
    try:
        cells = dict(zip(filled, _split_cells(list(filled.values()) or [""]), strict=False))
    except csv.Error as error:
        raise BadFile(path, error) from error
    values, counts = {}, {}  # by line number
    for n, row in cells.items():
        values[n], counts[n] = _parse_numbers(row)
    frequency = Counter(count for count in counts.values() if count > 1)
    usual_count = max(frequency, key=lambda count: count * frequency[count], default=0)
    numeric = [n for n, count in counts.items() if 2 * count > usual_count > 0]
    if len(numeric) < 2:
        raise BadFile(path, "not a grid of numbers")
    first, last, width = numeric[0], numeric[-1], len(cells[numeric[len(numeric) // 2]])
    titles = [n for n in cells if n < first]
    has_headings = titles and all(cell.strip() for cell in cells[titles[-1]][1:width])
    if has_headings and len(cells[titles[-1]]) == width < MIN_WIDTH_WITH_HEADINGS:
        raise BadFile(path, "a table with headings, and not a frame")
    body = [n for n in cells if first <= n <= last or (n > first and counts[n] > 1)]
    for n in body:
        if len(cells[n]) != width:
            raise BadFile(path, f"line {n}: {len(cells[n])} cells, where other rows have {width}")
        if n > first and FRAME_LABEL.match(cells[n][0]):
            raise BadFile(path, f"line {n}: a second frame; export each to its own file")
        if counts[n] < width:
            for value, cell in zip(values[n], cells[n], strict=True):
                if np.isnan(value) and not is_blank(cell) and not FRAME_LABEL.match(cell):
                    raise BadFile(path, f"line {n}: '{cell[:40]}' is not a number")
    grid = np.array([values[n] for n in body])
    # Row labels and a trailing separator leave outer columns that hold no number at all.
    empty = [x for x in (0, width - 1) if not any(_parse_numbers([cells[n][x]])[1] for n in body)]
    grid = np.delete(grid, empty, 1)
    grid = grid[1:] if _is_index(grid[0]) else grid
    grid = grid[:, 1:] if _is_index(grid[:, 0]) else grid
    title = " ".join(filled[n] for n in titles)
    units = (unit for unit, pattern in UNITS.items() if re.search(pattern, title, re.I))
    return grid, next(units, None)
