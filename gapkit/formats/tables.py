"""CSV files as spreadsheets save them, and as spreadsheets open them safely."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gapkit.errors import BadFile, unknown
from gapkit.formats.text import plain_key, read_text, within

Rows = dict[int, list[str]]  # by line number


def _without_separators(heading: str) -> str:
    """The same for `Plot No.`, `PlotNo`, `plot_no` and R's `plot.no`."""
    return re.sub(r"[_.#]", "", plain_key(heading))


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: dict[int, dict[str, str]]  # by line number

    def find(self, *names: str) -> str | None:
        """The column under the first of these names, in any case, spacing or punctuation."""
        found = (
            column
            for name in names
            for key in (plain_key, _without_separators)
            for column in self.columns
            if key(column) == key(name)
        )
        return next(found, None)

    def column(self, *names: str) -> str:
        if found := self.find(*names):
            return found
        with within(self.path):
            raise unknown("column", names[0], self.columns)


def _split(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return {line: cells for line, cells in rows if any(cells)}


def _evenness(rows: Rows) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    widths = Counter(len(cells) for cells in rows.values() if len(cells) > 1)
    return max(widths.values(), default=0)


def read_table(path: Path) -> Table:
    """Titles above the header, empty rows and empty columns are passed over."""
    text = read_text(path)
    try:
        # A comma comes last, as it may be a decimal one.
        rows = max((_split(text, separator) for separator in "\t;|,"), key=_evenness)
    except csv.Error as error:
        raise BadFile(path, error) from error
    filled = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    usual = Counter(count for count in filled.values() if count > 1).most_common(1)
    if not usual:
        raise BadFile(path, "expected a table with a header and at least two columns")
    # A spreadsheet's index column has no heading.
    wide_enough = (n for n in rows if filled[n] + (not rows[n][0]) >= usual[0][0] and filled[n] > 1)
    header = rows[top := next(wide_enough)]
    header = [name or f"column {place}" for place, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(map(plain_key, header)).items() if count > 1]:
        raise BadFile(path, f"line {top}: the column '{twice[0]}' appears twice")
    body = {}
    for line, cells in rows.items():
        if line > top and any(cells[len(header) :]):
            raise BadFile(path, f"line {line}: {len(cells)} cells under {len(header)} headings")
        if line > top and cells != rows[top]:
            body[line] = dict(zip(header, cells + [""] * len(header), strict=False))
    return Table(path, header, body)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell


def csv_text(rows: Iterable[Mapping[str, object]]) -> str:
    rows = list(rows)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(name)) for name in columns] for row in rows)
    # A file's name need not be valid Unicode.
    return text.getvalue().encode(errors="backslashreplace").decode()
