"""A thermal frame as a table of numbers, the way cameras' programs and spreadsheets export it."""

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

MOST_MEGABYTES = 256
NARROWEST_WITH_HEADINGS = 16  # a narrower table with headings is about the frames, and not one
UNITS = {
    "kelvin": r"kelvin|[(\[]\s*K\s*[)\]]|unit\w*\W+K\b",
    "fahrenheit": r"fahrenheit|(?:[°\ufffd(\[]|deg\w*|unit\w*\W+)\s*F\b",
    "celsius": r"celsius|(?:[°\ufffd(\[]|deg\w*|unit\w*\W+)\s*C\b",
}


def _cells(lines: list[str]) -> list[list[str]]:
    """By the separator of the longest line. Beside any other, a comma is a decimal one."""
    longest = max(lines, key=len)
    separator = next((mark for mark in "\t;|" if mark in longest), None)
    spaced = re.search(r"\d +-?\d", longest)
    if not separator and spaced:
        return [line.replace(",", ".").split() for line in lines]
    if separator:
        lines = [line.replace(",", ".") for line in lines]
    return list(csv.reader(lines, delimiter=separator or ","))


def _numbers(cells: list[str]) -> tuple[np.ndarray, int]:
    """With NaN for what is not a number, and how many were."""
    with suppress(ValueError):
        return np.array(cells, np.float32), len(cells)
    values, count = np.full(len(cells), np.nan, np.float32), 0
    for place, cell in enumerate(cells):
        with suppress(ValueError):
            values[place] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            count += 1
    return values, count


def _counts_up(values: np.ndarray) -> bool:
    """Whether these number the rows or the columns. The corner may be empty."""
    return len(values) > 3 and values[1] in (0, 1, 2) and bool((np.diff(values[1:]) == 1).all())


def read_grid(path: Path) -> tuple[np.ndarray, str | None]:
    """(H, W) float32, and the unit that the lines above it name."""
    with decoding(path):
        if path.stat().st_size > MOST_MEGABYTES * 2**20:
            raise BadFile(path, f"past the limit of {MOST_MEGABYTES} MB for a frame as text")
        content = path.read_bytes()
    # Only the titles can be in a legacy code page, and the numbers do not depend on them.
    lines = content.decode(json.detect_encoding(content), "replace").splitlines()
    filled = {at: line for at, line in enumerate(lines, 1) if line.strip(" \t;,|")}
    try:
        cells = dict(zip(filled, _cells(list(filled.values()) or [""]), strict=False))
    except csv.Error as error:
        raise BadFile(path, error) from error
    rows = {at: _numbers(own) for at, own in cells.items()}
    counts = Counter(count for _, count in rows.values() if count > 1)
    usual = max(counts, key=lambda count: count * counts[count], default=0)
    full = [at for at, (_, count) in rows.items() if 2 * count > usual > 0]
    if len(full) < 2:
        raise BadFile(path, "not a grid of numbers")
    width = len(cells[full[len(full) // 2]])
    titles = [at for at in rows if at < full[0]]
    headed = titles and all(cell.strip() for cell in cells[titles[-1]][1:width])
    if headed and len(cells[titles[-1]]) == width < NARROWEST_WITH_HEADINGS:
        raise BadFile(path, "a table with headings, and not a frame")
    body = [at for at in rows if full[0] <= at <= full[-1] or (at > full[0] and rows[at][1] > 1)]
    for at in body:
        if len(cells[at]) != width:
            raise BadFile(path, f"line {at}: {len(cells[at])} cells, where other rows have {width}")
        if at > full[0] and re.match(r"(?i)\W*frame", cells[at][0]):
            raise BadFile(path, f"line {at}: a second frame; export each to its own file")
        for value, cell in zip(rows[at][0], cells[at], strict=True) if rows[at][1] < width else ():
            if np.isnan(value) and not is_blank(cell) and not re.match(r"(?i)\W*frame", cell):
                raise BadFile(path, f"line {at}: '{cell[:40]}' is not a number")
    grid = np.array([rows[at][0] for at in body])
    # A row's label and a closing separator leave columns that hold no number at all.
    ends = [n for n in (0, width - 1) if all(not _numbers([cells[at][n]])[1] for at in body)]
    grid = np.delete(grid, ends, 1)
    grid = grid[1:] if _counts_up(grid[0]) else grid
    grid = grid[:, 1:] if _counts_up(grid[:, 0]) else grid
    above = " ".join(filled[at] for at in titles)
    return grid, next((u for u, sign in UNITS.items() if re.search(sign, above, re.I)), None)
