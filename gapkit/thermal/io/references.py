"""Things of known temperature: targets that calibrate counts, and wet and dry references."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gapkit.datasets.metadata import FILE_WORDS, Metadata
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import Sample
from gapkit.formats.tables import Table, read_table
from gapkit.formats.text import is_blank, number, within
from gapkit.runs.files import PathLike, as_path
from gapkit.thermal.io import clock
from gapkit.thermal.io.degrees import TO_CELSIUS, Line, converted, unit_of
from gapkit.thermal.io.values import PICTURE, read_stored

DEGREE_WORDS = {"temperature", "temp", "celsius", "kelvin", "fahrenheit", "degrees", "c", "k", "t"}
COUNT_WORDS = {"counts", "count", "raw", "dn", "value", "signal"}
LEAST_SPAN_C, MOST_MISS_C = 2, 2  # of the targets, and of the line through them
HELD_FOR_S = 900  # before the first reference and after the last
LONGEST_GAP_S = 4 * 3600


def _column(table: Table, words: set[str] | frozenset[str]) -> str | None:
    fits = {one: len(words.intersection(names.words(one))) for one in table.columns}
    return max(fits, key=fits.__getitem__) if any(fits.values()) else None


def _numbers(table: Table, column: str) -> dict[int, float]:
    """A cell may name its unit, and so may a row beneath the headings."""
    numbers: dict[int, float] = {}
    for line, row in table.rows.items():
        cell = re.sub(r"(?i)\s|(?<![a-z])[(\[]?(°|deg ?)?[CFK][)\]]?$", "", row[column])
        is_unit = line == min(table.rows) and not re.search(r"\d", cell)
        if not is_blank(cell) and not is_unit:
            with within(f"{table.path}: line {line}: {column}"):
                numbers[line] = number(cell)
    return numbers


def _celsius(table: Table, column: str | None, what: str) -> dict[int, float]:
    """By line, in the unit that the heading names or that the values leave no doubt about."""
    if not column or not (numbers := _numbers(table, column)):
        raise BadFile(table.path, f"no {what} temperatures among {', '.join(table.columns)}")
    words = names.words(f"{column} {table.rows[min(table.rows)][column]}")
    stated = next((unit for unit in TO_CELSIUS if unit in words or unit[0] in words), None)
    with within(f"{table.path}: {column}"):
        unit = unit_of(float(np.median(list(numbers.values()))), stated)
    return {line: converted(value, unit) for line, value in numbers.items()}


def _by_frame(table: Table, samples: Sequence[Sample]) -> dict[int, Sample]:
    if not _column(table, FILE_WORDS - {"name"}):
        return {}
    metadata = Metadata(table.path, samples, every=False)
    return {line: sample for sample in samples for line in metadata.rows(sample)}


def _counts_at(table: Table, frames: Mapping[int, Sample]) -> dict[int, float]:
    """The median of a square about each target's x and y."""
    if not frames or not (table.find("x") and table.find("y")):
        raise BadFile(table.path, "it needs a column of counts, or columns frame, x and y")
    xs, ys = (_numbers(table, table.column(name)) for name in "xy")
    radii, counts = _numbers(table, own) if (own := table.find("radius", "r")) else {}, {}
    for line in frames.keys() & xs.keys() & ys.keys():
        stored, reach = read_stored(frames[line].path), round(radii.get(line, 1))
        (x, y), (height, width) = (round(xs[line]), round(ys[line])), stored.values.shape[:2]
        if stored.kind == PICTURE:
            raise BadFile(frames[line].path, "a plain picture holds no counts to calibrate")
        if not (0 <= x < width and 0 <= y < height):
            raise BadFile(
                table.path, f"line {line}: {x}, {y} is outside the {width}x{height} frame"
            )
        square = np.s_[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
        counts[line] = float(np.nanmedian(stored.values[square]))
    return counts


def _line(path: Path, points: Sequence[tuple[float, float]]) -> Line:
    counts, celsius = np.reshape(points, (-1, 2)).T
    if len(set(counts)) < 2 or np.ptp(celsius) < LEAST_SPAN_C:
        raise BadFile(
            path, f"a calibration needs two targets at least {LEAST_SPAN_C} degrees apart"
        )
    gain, offset = np.polyfit(counts, celsius, 1).tolist()
    if gain <= 0:
        raise BadFile(path, "the warmer target has fewer counts; are two of them swapped?")
    if (miss := np.abs(gain * counts + offset - celsius).max()) > MOST_MISS_C:
        raise BadFile(path, f"a target lies {miss:.1f} degrees off the line through them all")
    return gain, offset


def calibrate(path: PathLike, samples: Sequence[Sample], times: clock.Times) -> dict[Sample, Line]:
    """A line for each frame. Between frames that have their own targets, it drifts evenly."""
    table = read_table(as_path(path))
    frames, counted = _by_frame(table, samples), _column(table, COUNT_WORDS)
    counts = _numbers(table, counted) if counted else _counts_at(table, frames)
    celsius, points = _celsius(table, _column(table, DEGREE_WORDS), "target"), defaultdict(list)
    for line in sorted(counts.keys() & celsius.keys()):
        points[frames.get(line)].append((counts[line], celsius[line]))
    if None in points or min(map(len, points.values()), default=0) < 2:
        return dict.fromkeys(samples, _line(table.path, sum(points.values(), [])))  # noqa: RUF017
    when = times if len(times) == len(samples) else {one: n for n, one in enumerate(samples)}
    known = sorted((when[one], *_line(table.path, own)) for one, own in points.items() if one)
    moments, gains, offsets = np.transpose(known)
    return {
        one: (
            float(np.interp(when[one], moments, gains)),
            float(np.interp(when[one], moments, offsets)),
        )
        for one in samples
    }


@dataclass(frozen=True)
class Bounds:
    """In °C: a leaf that transpires freely, and one that does not at all."""

    wet: float
    dry: float

    def __post_init__(self) -> None:
        if not self.dry > self.wet:
            raise GapkitError(f"dry ({self.dry:g} °C) must be warmer than wet ({self.wet:g} °C)")

    def stress(self, celsius: float) -> float:
        """The crop water stress index. It is not clipped, so that bad references show."""
        return (celsius - self.wet) / (self.dry - self.wet)


def _between(known: Mapping[float, float], time: float) -> float | None:
    moments = sorted(known)
    after = int(np.searchsorted(moments, time))
    around = moments[max(after - 1, 0) : after + 1]
    near = min(abs(moment - time) for moment in around) <= HELD_FOR_S
    if near or (len(around) == 2 and around[1] - around[0] <= LONGEST_GAP_S):
        return float(np.interp(time, around, [known[moment] for moment in around]))
    return None


def read_bounds(
    path: PathLike, samples: Sequence[Sample], times: clock.Times
) -> dict[Sample, Bounds]:
    """For each frame that has a row, or whose time the references cover."""
    table = read_table(as_path(path))
    sides = [_celsius(table, _column(table, {w, f"t{w}"}), w) for w in ("wet", "dry")]
    for line in sides[0].keys() & sides[1].keys():
        with within(f"{table.path}: line {line}"):
            Bounds(sides[0][line], sides[1][line])
    whole = sides[0].keys() & sides[1].keys()
    own = {
        one: Bounds(sides[0][n], sides[1][n])
        for n, one in _by_frame(table, samples).items()
        if n in whole
    }
    if not clock.time_column(table):
        if not own and len(whole) == 1:
            return dict.fromkeys(samples, Bounds(*(side[min(whole)] for side in sides)))
        if not own:
            raise BadFile(table.path, "several references need a column of times or of frames")
        return own
    if not times and not own:
        raise BadFile(table.path, "the frames have no times to set against it; give --times")
    moments, times = clock.comparable(clock.from_table(table), times)
    series = [{moments[n]: value for n, value in side.items() if n in moments} for side in sides]
    for sample, time in times.items():
        wet, dry = (_between(one, time) if one else None for one in series)
        if wet is not None and dry is not None and dry > wet:
            own.setdefault(sample, Bounds(wet, dry))
    if not own:
        raise BadFile(table.path, "its times cover none of the frames; are the time zones alike?")
    return own
