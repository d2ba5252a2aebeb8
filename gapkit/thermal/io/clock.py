"""Capture times in seconds: from a table, from file names, or from EXIF."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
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
EXIF_SAMPLE = 4  # frames that show whether EXIF says more than their names
MIN_DATED = 400 * DAY  # a smaller value has no date: it is a time of day, or an elapsed time
FRACTION = r"(?:[-_.,](\d{1,9})|(\d{3}|\d{6}))?(?!\d)"
STAMP = re.compile(
    r"(?<!\d)(20\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)[-_ T]{0,3}(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    + FRACTION
)
EPOCH = re.compile(r"(?<!\d)(1\d{9})(?:[._](\d{1,9})|(\d{3}|\d{6}|\d{9}))?(?!\d)")
ZONE = re.compile(r"(?:([+-])([01]\d):?([0-5]\d)(?!\d)|[_ ]?(?:Z|UTC)(?![A-Za-z]))")
CLOCK = re.compile(r"(?<![\d-])([01]\d|2[0-3])[-:h]([0-5]\d)[-:m]([0-5]\d)" + FRACTION)
SECONDS = re.compile(r"(?<![\d.])(\d+\.\d+)(?![\d.])")
TIME_WORDS = {"time", "timestamp", "datetime", "stamp", "t", "seconds", "secs", "utc", "epoch"}
PER_SECOND = {"ms": 1e3, "millis": 1e3, "milliseconds": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9}


class Zoned(float):
    """Seconds of UTC, from a clock that states its zone. A plain float is what a clock showed."""

    offset: float = 0  # of that zone, in seconds

    def __add__(self, seconds: float) -> Zoned:
        return _zoned(float(self) + seconds, self.offset)


def _zoned(utc: float, offset: float = 0) -> Zoned:
    (time := Zoned(utc)).offset = offset
    return time


def local(time: float) -> float:
    """The seconds that the clock showed."""
    return float(time) + getattr(time, "offset", 0)


def _seconds(moment: datetime) -> float:
    if (offset := moment.utcoffset()) is None:
        return moment.replace(tzinfo=UTC).timestamp()
    return _zoned(moment.timestamp(), offset.total_seconds())


def _in_zone(time: float, zone: re.Match[str] | None) -> float:
    if not zone:
        return time
    sign, hours, minutes = zone.groups("0")
    offset = (3600 * int(hours) + 60 * int(minutes)) * (-1 if sign == "-" else 1)
    return _zoned(time - offset, offset)


def from_name(name: str) -> float | None:
    """Parse a date and time, a Unix time, a time of day or decimal seconds, in that order."""

    def fraction(match: re.Match[str]) -> float:
        return float(f"0.{match.groups()[-2] or match.groups()[-1] or 0}")

    if match := STAMP.search(name):
        with suppress(ValueError):
            time = _seconds(datetime(*map(int, match.groups()[:6]))) + fraction(match)  # type: ignore[arg-type]
            return _in_zone(time, ZONE.match(name, match.end()))
    if match := EPOCH.search(name):
        return _zoned(int(match[1]) + fraction(match))
    if match := CLOCK.search(name):
        return 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3]) + fraction(match)
    return float(match[1]) if (match := SECONDS.search(name)) else None


def from_exif(path: Path) -> float | None:
    with suppress(*DECODER_ERRORS), Image.open(path) as image:
        # Pillow decodes a whole PNG to look for EXIF after the pixels.
        exif, tags = Image.Image.getexif(image), ExifTags.Base
        fields = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        for time_tag, fraction_tag, zone_tag in (
            (tags.DateTimeOriginal, tags.SubsecTimeOriginal, tags.OffsetTimeOriginal),
            (tags.DateTime, tags.SubsecTime, tags.OffsetTime),
        ):
            if (seconds := from_name(str(fields.get(time_tag)))) is not None:
                digits = re.sub(r"\D", "", str(fields.get(fraction_tag, "")))
                zone = ZONE.search(str(fields.get(zone_tag) or fields.get(tags.OffsetTime)))
                return _in_zone(seconds + float(f"0.{digits}0"), zone)
    return None


def _spread_bursts(times: Times) -> Times:
    """With whole-second times, space the frames of a burst over their second, in name order."""
    counts, seen = Counter(times.values()), Counter[float]()
    if any(time % 1 for time in counts):
        return times
    spread = {}
    for sample in sorted(times, key=lambda sample: names.natural_order(sample.name)):
        spread[sample] = times[sample] + seen[times[sample]] / counts[times[sample]]
        seen[times[sample]] += 1
    return spread


def _from_numbers(numbers: list[float], heading: str) -> list[float]:
    """Convert to seconds, by the unit in the heading or else by the size of the numbers."""
    per_second = next((PER_SECOND[w] for w in names.words(heading) if w in PER_SECOND), None)
    if not per_second and max(numbers) > 1e11:
        per_second = next((unit for unit in (1e3, 1e6) if max(numbers) < 1e10 * unit), 1e9)
    # A spreadsheet that lost its date format shows serial day numbers.
    days = 35000 < min(numbers) < 70000 and max(numbers) - min(numbers) < 2
    if days and not per_second and any(round(number, 3) != number for number in numbers):
        zero = _seconds(datetime.fromordinal(SERIAL_ZERO.toordinal()))
        return [zero + DAY * number for number in numbers]
    seconds = [number / (per_second or 1) for number in numbers]
    return list(map(_zoned, seconds)) if min(seconds) > MIN_DATED else seconds  # Unix time


def time_column(table: Table, band: frozenset[str] = frozenset()) -> str | None:
    """The column of times. Of several, prefer one that is named after the band (RGB or thermal)."""
    columns = [name for name in table.columns if TIME_WORDS.intersection(names.words(name))]
    for_band = [name for name in columns if (band - TIME_WORDS).intersection(names.words(name))]
    return next(iter(for_band + columns), table.find("date"))


def from_table(table: Table, band: frozenset[str] = frozenset()) -> dict[int, float]:
    """The time of each row that has one, by line number. The date may be a separate column."""
    if not (column := time_column(table, band)):
        raise BadFile(table.path, f"no column of times among {', '.join(table.columns)}")
    cells = {n: row[column] for n, row in table.rows.items() if re.search(r"\d", row[column])}
    if not cells:
        raise BadFile(table.path, f"the column {column} holds no time")
    with suppress(ValueError):
        numbers = [float(cell.replace(",", ".")) for cell in cells.values()]
        return dict(zip(cells, _from_numbers(numbers, column), strict=True))
    if (date := table.find("date", "day")) and date != column:
        undated = (line for line in cells if re.fullmatch(r"(?i)[\d:., ]+([ap]m)?", cells[line]))
        cells |= {line: f"{table.rows[line][date]} {cells[line]}".strip() for line in undated}
    dates = {match[0] for cell in cells.values() if (match := YEAR_LAST.match(cell))}
    day_first, times = is_day_first(dates), {}
    if day_first is None and len(dates) > 1:
        raise BadFile(table.path, f"{min(dates)} may be day or month first; write year-month-day")
    for line, cell in cells.items():
        try:
            cell = re.sub(r"^(\d{4}):(\d\d):(\d\d)", r"\1-\2-\3", cell)  # as EXIF writes it
            dayfirst = bool(day_first and YEAR_LAST.match(cell))
            moment = parser.parse(cell, default=datetime(1970, 1, 1), dayfirst=dayfirst)
            in_utc = "utc" in names.words(column) and not moment.tzinfo
            times[line] = _seconds(moment.replace(tzinfo=UTC) if in_utc else moment)
        except ValueError, OverflowError:
            if (named := from_name(cell)) is None:
                raise BadFile(table.path, f"line {line}: '{cell[:40]}' is not a time") from None
            times[line] = named
    # With a single date that may be day or month first, only the time of day is certain.
    is_unsure = dates and day_first is None
    return {line: local(time) % DAY for line, time in times.items()} if is_unsure else times


def _look_up(path: PathLike, samples: Sequence[Sample], band: frozenset[str]) -> Times:
    """Find each sample's time in the table at `path`."""
    metadata, other_band = Metadata(path, samples, every=False), (RGB_WORDS | THERMAL_WORDS) - band
    by_line, times = from_table(metadata.table, band), {}

    def rank(sample: Sample, row: Mapping[str, str]) -> tuple[int, bool]:
        """Both cameras may use one file name, so rank rows by band words, then by suffix."""
        words = {word for cell in row.values() for word in names.words(cell) if len(word) > 1}
        suffix = row[metadata.key].lower().endswith(sample.path.suffix.lower())
        return bool(words & band) - bool(words & other_band), suffix

    for sample in samples:
        ranks = {line: rank(sample, row) for line, row in metadata.rows(sample).items()}
        best = [line for line in ranks if ranks[line] == max(ranks.values()) and line in by_line]
        if len({by_line[line] for line in best}) > 1:
            lines = f"lines {best[0]} and {best[-1]} give {sample.path.name} two times"
            raise BadFile(metadata.table.path, f"{lines}; name the camera in a column")
        if best:
            times[sample] = by_line[best[0]]
    return times


def _refines(exif: float | None, named: float | None) -> bool:
    if exif is None or named is None or named % 1:
        return False
    return (local(exif) - local(named)) % DAY < 1 and (isinstance(exif, Zoned) or exif % 1 > 0)


def read_times(
    samples: Sequence[Sample], tables: Sequence[PathLike] = (), band: frozenset[str] = THERMAL_WORDS
) -> Times:
    """Read times from `tables`, or else from names or EXIF, whichever gives more distinct times.

    EXIF is preferred where it gives the time of the name, with a zone or a fraction of a second.

    Of two tables, the first is the RGB camera's.
    """
    if len(tables) > 2:
        raise GapkitError("--times takes one table, or the RGB camera's and then the thermal one's")
    if tables:
        return _spread_bursts(_look_up(tables[-1 if band == THERMAL_WORDS else 0], samples, band))
    stamps = [from_name(sample.path.stem) for sample in samples]
    pairs = zip(stamps[:EXIF_SAMPLE], samples, strict=False)
    is_refined = any(_refines(from_exif(sample.path), named) for named, sample in pairs)
    if is_refined or None in stamps or len(set(stamps)) < len(stamps):
        exif_stamps = list(parallel_map(from_exif, (sample.path for sample in samples)))
        sources = (exif_stamps, stamps) if is_refined else (stamps, exif_stamps)
        stamps = max(sources, key=lambda source: len(set(source) - {None}))
    return _spread_bursts({s: t for s, t in zip(samples, stamps, strict=True) if t is not None})


def comparable(first: Mapping, second: Mapping) -> tuple[dict, dict]:
    """Put two sets of times on one scale.

    Unless both state zones, they are taken to share one, and are compared as their clocks showed
    them. If only one has dates, both are reduced to times of day.
    """
    sets = first, second
    convert = float if all(isinstance(t, Zoned) for s in sets for t in s.values()) else local
    is_mixed = len({max(times.values(), default=0) > MIN_DATED for times in sets}) > 1
    ours, theirs = (
        {key: convert(t) % DAY if is_mixed else convert(t) for key, t in times.items()}
        for times in sets
    )
    return ours, theirs


def as_text(time: float) -> str | float:
    """A date and time in ISO 8601, or without a date, the seconds."""
    if time < MIN_DATED:
        return round(time, 3)
    zone = timezone(timedelta(seconds=getattr(time, "offset", 0)))
    moment = datetime.fromtimestamp(round(time, 3), zone)
    return (moment if isinstance(time, Zoned) else moment.replace(tzinfo=None)).isoformat()
