"""When each frame was taken, in seconds: from a table, from its name, or from its EXIF."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from dateutil import parser
from PIL import ExifTags, Image

from gapkit.datasets.metadata import Metadata
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.dates import SERIAL_ZERO, YEAR_LAST, is_day_first
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import DECODER_ERRORS
from gapkit.formats.tables import Table
from gapkit.runs.files import PathLike
from gapkit.runs.parallel import parallel_map
from gapkit.thermal.io.files import RGB_WORDS, THERMAL_WORDS

Times = dict[Sample, float]

DAY = 86400
DATED = 400 * DAY  # a smaller time has no date: it is of a day, or from the start of a run
FRACTION = r"(?:[-_.,](\d{1,9})|(\d{3}|\d{6}))?(?!\d)"
STAMP = re.compile(
    r"(?<!\d)(20\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)[-_ T]{0,3}(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    + FRACTION
)
EPOCH = re.compile(r"(?<!\d)(1\d{9})(?:[._](\d{1,9})|(\d{3}|\d{6}|\d{9}))?(?!\d)")
CLOCK = re.compile(r"(?<![\d-])([01]\d|2[0-3])[-:h]([0-5]\d)[-:m]([0-5]\d)" + FRACTION)
SECONDS = re.compile(r"(?<![\d.])(\d+\.\d+)(?![\d.])")
TIME_WORDS = {"time", "timestamp", "datetime", "stamp", "t", "seconds", "secs", "utc", "epoch"}
PER_SECOND = {"ms": 1e3, "millis": 1e3, "milliseconds": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9}


def _seconds(moment: datetime) -> float:
    """A time without a zone counts as UTC, so that it does not depend on this machine's."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def from_name(name: str) -> float | None:
    def fraction(found: re.Match[str]) -> float:
        return float(f"0.{found.groups()[-2] or found.groups()[-1] or 0}")

    if found := STAMP.search(name):
        with suppress(ValueError):
            return _seconds(datetime(*map(int, found.groups()[:6]))) + fraction(found)  # type: ignore[arg-type]
    if found := EPOCH.search(name):
        return int(found[1]) + fraction(found)
    if found := CLOCK.search(name):
        return 3600 * int(found[1]) + 60 * int(found[2]) + int(found[3]) + fraction(found)
    return float(found[1]) if (found := SECONDS.search(name)) else None


def from_exif(path: Path) -> float | None:
    with suppress(*DECODER_ERRORS), Image.open(path) as image:
        # Pillow decodes a whole PNG to look for EXIF after the pixels.
        exif, tags = Image.Image.getexif(image), ExifTags.Base
        own = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        for stamp, part in (
            (tags.DateTimeOriginal, tags.SubsecTimeOriginal),
            (tags.DateTime, tags.SubsecTime),
        ):
            if (whole := from_name(str(own.get(stamp)))) is not None:
                return whole + float("0." + re.sub(r"\D", "", str(own.get(part, ""))) + "0")
    return None


def _spread(times: Times) -> Times:
    """A clock that counts whole seconds gives a burst one time; it is shared out in name order."""
    counts, seen = Counter(times.values()), Counter[float]()
    if any(time % 1 for time in counts):
        return times
    spread = {}
    for sample in sorted(times, key=lambda one: names.natural_order(one.name)):
        spread[sample] = times[sample] + seen[times[sample]] / counts[times[sample]]
        seen[times[sample]] += 1
    return spread


def _from_numbers(numbers: list[float], heading: str) -> list[float]:
    per_second = next((PER_SECOND[w] for w in names.words(heading) if w in PER_SECOND), None)
    if not per_second and max(numbers) > 1e11:
        per_second = next((unit for unit in (1e3, 1e6) if max(numbers) < 1e10 * unit), 1e9)
    # A spreadsheet that lost its format shows days.
    days = 35000 < min(numbers) < 70000 and max(numbers) - min(numbers) < 2
    if days and not per_second and any(round(number, 3) != number for number in numbers):
        zero = _seconds(datetime.fromordinal(SERIAL_ZERO.toordinal()))
        return [zero + DAY * number for number in numbers]
    return [number / (per_second or 1) for number in numbers]


def time_column(table: Table, band: frozenset[str] = frozenset()) -> str | None:
    """Of several, the one that is named after the band."""
    columns = [one for one in table.columns if TIME_WORDS.intersection(names.words(one))]
    own = [one for one in columns if (band - TIME_WORDS).intersection(names.words(one))]
    return next(iter(own + columns), table.find("date"))


def from_table(table: Table, band: frozenset[str] = frozenset()) -> dict[int, float]:
    """By line number, for each row that has a time. The date may have a column of its own."""
    if not (column := time_column(table, band)):
        raise BadFile(table.path, f"no column of times among {', '.join(table.columns)}")
    cells = {n: row[column] for n, row in table.rows.items() if re.search(r"\d", row[column])}
    if not cells:
        raise BadFile(table.path, f"the column {column} holds no time")
    with suppress(ValueError):
        numbers = [float(cell.replace(",", ".")) for cell in cells.values()]
        return dict(zip(cells, _from_numbers(numbers, column), strict=True))
    if (date := table.find("date", "day")) and date != column:
        dated = (line for line in cells if re.fullmatch(r"(?i)[\d:., ]+([ap]m)?", cells[line]))
        cells |= {line: f"{table.rows[line][date]} {cells[line]}".strip() for line in dated}
    dates = {found[0] for cell in cells.values() if (found := YEAR_LAST.match(cell))}
    day_first, times = is_day_first(dates), {}
    if day_first is None and len(dates) > 1:
        raise BadFile(table.path, f"{min(dates)} may be day or month first; write year-month-day")
    for line, cell in cells.items():
        try:
            cell = re.sub(r"^(\d{4}):(\d\d):(\d\d)", r"\1-\2-\3", cell)  # as EXIF writes it
            first = bool(day_first and YEAR_LAST.match(cell))
            times[line] = _seconds(parser.parse(cell, default=datetime(1970, 1, 1), dayfirst=first))
        except (ValueError, OverflowError):
            if (named := from_name(cell)) is None:
                raise BadFile(table.path, f"line {line}: '{cell[:40]}' is not a time") from None
            times[line] = named
    # One date that could be read both ways says no more than the time of day.
    return {n: time % DAY for n, time in times.items()} if dates and day_first is None else times


def _listed(path: PathLike, samples: Sequence[Sample], band: frozenset[str]) -> Times:
    metadata, other = Metadata(path, samples, every=False), (RGB_WORDS | THERMAL_WORDS) - band
    by_line, times = from_table(metadata.table, band), {}

    def fit(sample: Sample, row: Mapping[str, str]) -> tuple[int, bool]:
        """Both cameras may have a file of one name: a folder, a column or the suffix tells."""
        words = {word for cell in row.values() for word in names.words(cell) if len(word) > 1}
        suffix = row[metadata.key].lower().endswith(sample.path.suffix.lower())
        return bool(words & band) - bool(words & other), suffix

    for sample in samples:
        rows = {line: fit(sample, row) for line, row in metadata.rows(sample).items()}
        best = [line for line in rows if rows[line] == max(rows.values()) and line in by_line]
        if len({by_line[line] for line in best}) > 1:
            lines = f"lines {best[0]} and {best[-1]} give {sample.path.name} two times"
            raise BadFile(metadata.table.path, f"{lines}; name the camera in a column")
        if best:
            times[sample] = by_line[best[0]]
    return times


def read_times(
    samples: Sequence[Sample], tables: Sequence[PathLike] = (), band: frozenset[str] = THERMAL_WORDS
) -> Times:
    """From the one source that times most of them. Of two tables, the first is the RGB camera's."""
    if len(tables) > 2:
        raise GapkitError("--times takes one table, or the RGB camera's and then the thermal one's")
    if tables:
        return _spread(_listed(tables[-1 if band == THERMAL_WORDS else 0], samples, band))
    stamps = [from_name(sample.path.stem) for sample in samples]
    if None in stamps or len(set(stamps)) < len(stamps):
        inner = list(parallel_map(from_exif, (sample.path for sample in samples)))
        stamps = max(stamps, inner, key=lambda own: len(set(own) - {None}))
    return _spread({s: t for s, t in zip(samples, stamps, strict=True) if t is not None})


def comparable(first: Mapping, second: Mapping) -> tuple[dict, dict]:
    """Where only one of two sets of times has dates, both as times of day."""
    if len({max(times.values(), default=0) > DATED for times in (first, second)}) == 1:
        return dict(first), dict(second)
    return {k: t % DAY for k, t in first.items()}, {k: t % DAY for k, t in second.items()}
