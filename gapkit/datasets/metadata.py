"""What a CSV file says about each image: its genotype, plot, date or anything else."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.dates import iso_dates
from gapkit.formats.images.discovery import FRAME_SUFFIXES, Sample
from gapkit.formats.tables import read_table
from gapkit.formats.text import plain_text
from gapkit.runs.files import PathLike, as_path

Key = tuple[str, ...]

FILE_WORDS = names.IMAGE_WORDS | {"file", "filename", "path", "name", "photo", "frame", "stem"}
PLOT_COLUMNS = ("plot", "plot id", "plot number", "plot no", "plot name")


def plain_value(cell: str) -> str:
    """The same however a spreadsheet or a person respelt it: `G 7`, `g 7`; `2022`, `2022.0`."""
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", cell.strip())
    return whole[1] if whole else plain_text(cell)


def _path_parts(path: str) -> Key:
    """The stem, then the folders from the inside out."""
    named = PurePosixPath(path.replace("\\", "/"))
    stem = named.stem if named.suffix.lower() in FRAME_SUFFIXES else named.name
    folders = [part for part in reversed(named.parts[:-1]) if not names.only_images(part)]
    return tuple(plain_value(part) for part in (stem, *folders) if part not in (".", ".."))


def _prefixes(parts: Key) -> list[Key]:
    """The longest first."""
    return [parts[:length] for length in range(len(parts), 0, -1)]


def _differ_in_number(first: str, second: str) -> bool:
    """As `day1` and `day2` do, or two dates: they cannot be two names of one folder."""
    numbers = [list(map(int, re.findall(r"\d+", name))) for name in (first, second)]
    return numbers[0] != numbers[1] and re.sub(r"\d+", "0", first) == re.sub(r"\d+", "0", second)


def _lines_by_sample(
    paths: Mapping[Sample, Key], rows: Mapping[int, Key]
) -> dict[Sample, list[int]]:
    """A row serves only the samples that its path fits best, and a sample takes its best rows."""
    known = {prefix for parts in paths.values() for prefix in _prefixes(parts)}
    by_prefix = defaultdict[Key, list[int]](list)
    for line, parts in rows.items():
        by_prefix[next((prefix for prefix in _prefixes(parts) if prefix in known), ())].append(line)

    def lines_of(parts: Key) -> list[int]:
        best = next((prefix for prefix in _prefixes(parts) if prefix in by_prefix), ())
        lines, folder = by_prefix[best] if best else [], slice(len(best), len(best) + 1)
        return [n for n in lines if not any(map(_differ_in_number, rows[n][folder], parts[folder]))]

    return {sample: lines_of(parts) for sample, parts in paths.items()}


class Metadata:
    def __init__(self, path: PathLike, samples: Sequence[Sample], every: bool = True) -> None:
        """The column that names most samples is the key. With `every`, each must have a row."""
        self.table = table = read_table(as_path(path))
        paths = {sample: _path_parts(str(sample.path)) for sample in samples}
        stems = {parts[0] for parts in paths.values()}

        def fit(column: str) -> tuple[int, bool]:
            found = {
                _path_parts(row[column])[0]
                for row in table.rows.values()
                if _path_parts(row[column])
            }
            return len(found & stems), bool(FILE_WORDS.intersection(names.words(column)))

        # A running number may match numbered images by chance, so a telling heading comes first.
        key = max(table.columns, key=lambda column: (all(fit(column)), fit(column)[0]))
        self.key = key
        rows = {line: _path_parts(row[key]) for line, row in table.rows.items()}
        self._lines = _lines_by_sample(paths, rows)
        missing = [sample.path for sample, lines in self._lines.items() if not lines]
        if missing and (every or len(missing) == len(samples)):
            more = f" or for {len(missing) - 1} other images" if len(missing) > 1 else ""
            raise BadFile(table.path, f"no row for {missing[0]}{more}")
        self._spelling: dict[tuple[str, str], str] = {}
        self._dates: dict[str, dict[str, str]] = {}

    def rows(self, sample: Sample) -> dict[int, dict[str, str]]:
        """By line number. There may be several where files in different folders share a name."""
        return {line: self.table.rows[line] for line in self._lines[sample]}

    def plot_columns(self, by: Sequence[str]) -> list[str]:
        """The columns that tell plots apart: those named `by`, or else the plot's own."""
        if named := [by] if isinstance(by, str) else by:
            return [*map(self.table.column, named)]
        if plot := self.table.find(*PLOT_COLUMNS):
            return [plot]
        choices = " or ".join(self.table.columns)
        raise BadFile(self.table.path, f"it has no column 'plot'; give --by {choices}")

    def respelt(self, name: str, cell: str) -> str:
        """A date as year-month-day, and anything else as it is."""
        if (column := self.table.column(name)) not in self._dates:
            cells = {row[column] for row in self.table.rows.values()}
            self._dates[column] = iso_dates(cells, serials="date" in names.words(column))
        return self._dates[column].get(cell, cell)

    def value(self, sample: Sample, name: str) -> str:
        """Values that differ only in spelling all take the first one met."""
        column, lines = self.table.column(name), self._lines[sample]
        cells = [self.respelt(column, self.table.rows[line][column]) for line in lines]
        if len(set(map(plain_value, cells))) > 1:
            rows = f"lines {lines[0]} and {lines[-1]}"
            raise BadFile(self.table.path, f"{rows} give {sample.path.name} two values of {column}")
        if not cells[0]:
            raise BadFile(self.table.path, f"line {lines[0]}: {sample.path.name} has no {column}")
        return self._spelling.setdefault((column, plain_value(cells[0])), cells[0])

    def keys(self, samples: Sequence[Sample], columns: Sequence[str]) -> dict[Sample, Key]:
        """Each sample's values in these columns; nothing without columns."""
        columns = [columns] if isinstance(columns, str) else columns
        return {
            sample: tuple(self.value(sample, name) for name in columns)
            for sample in samples
            if columns
        }


def refuse_without_metadata(flag: str, columns: Sequence[str]) -> None:
    if columns:
        raise GapkitError(f"{flag} needs --metadata, a CSV file with a row for each image")


def read_metadata(
    path: PathLike | None, samples: Sequence[Sample], **uses: Sequence[str]
) -> Metadata | None:
    """`uses` holds the options that name columns: a file needs one, and each needs a file."""
    flags = {f"--{option.replace('_', '-')}": columns for option, columns in uses.items()}
    if path and not any(flags.values()):
        raise GapkitError(f"--metadata needs {' or '.join(flags)}")
    if path:
        return Metadata(path, samples)
    for flag, columns in flags.items():
        refuse_without_metadata(flag, columns)
    return None
