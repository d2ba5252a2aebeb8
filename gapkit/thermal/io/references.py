"""Tables of known temperatures: calibration targets, and wet and dry references for CWSI."""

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
from gapkit.thermal.io.degrees import TO_CELSIUS, GainOffset, SetUnit, infer_unit, to_celsius
from gapkit.thermal.io.values import PICTURE, read_stored

DEGREE_WORDS = {"temperature", "temp", "celsius", "kelvin", "fahrenheit", "degrees", "c", "k", "t"}
COUNT_WORDS = {"counts", "count", "raw", "dn", "value", "signal"}
MIN_SPAN_C = 2  # between the coldest and the warmest target
MAX_RESIDUAL_C = 2  # of a target from the fitted line
MAX_HOLD_S = 900  # for which a reference is used beyond the end of its series
MAX_GAP_S = 4 * 3600  # between two references that are interpolated

Column = dict[int, float]  # by line number


def _column(table: Table, words: set[str] | frozenset[str]) -> str | None:
    """The column whose heading has the most of these words, if any has one."""
    hits = {name: len(words.intersection(names.words(name))) for name in table.columns}
    return max(hits, key=hits.__getitem__) if any(hits.values()) else None


def _numbers(table: Table, column: str) -> dict[int, float]:
    """A column by line number, without units in the cells or in a row beneath the headings."""
    numbers, first = dict[int, float](), next(iter(table.rows), None)
    for line, row in table.rows.items():
        cell = re.sub(r"(?i)\s|(?<![a-z])[(\[]?(°|deg ?)?[CFK][)\]]?$", "", row[column])
        is_unit = line == first and not re.search(r"\d", cell)
        if not is_blank(cell) and not is_unit:
            with within(f"{table.path}: line {line}: {column}"):
                numbers[line] = number(cell)
    return numbers


def _temperatures(table: Table, column: str | None, label: str) -> tuple[Column, str | None]:
    """A column, and the unit that its heading or its first cell states."""
    if not column or not (numbers := _numbers(table, column)):
        raise BadFile(table.path, f"no {label} temperatures among {', '.join(table.columns)}")
    words = names.words(f"{column} {table.rows[min(table.rows)][column]}")
    return numbers, next((unit for unit in TO_CELSIUS if unit in words or unit[0] in words), None)


def _median(numbers: Column) -> float:
    return float(np.median(list(numbers.values())))


def _celsius(table: Table, numbers: Column, stated: str | None) -> Column:
    with within(table.path):
        unit = infer_unit(_median(numbers), stated)
    return {line: to_celsius(value, unit) for line, value in numbers.items()}


def _lines_by_frame(table: Table, samples: Sequence[Sample]) -> dict[Sample, list[int]]:
    if not _column(table, FILE_WORDS - {"name"}):
        return {}
    metadata = Metadata(table.path, samples, every=False)
    return {sample: [*metadata.rows(sample)] for sample in samples}


def _frames_by_line(table: Table, samples: Sequence[Sample]) -> dict[int, Sample]:
    frames: dict[int, Sample] = {}
    for sample, lines in _lines_by_frame(table, samples).items():
        for line in (line for line in lines if frames.setdefault(line, sample) != sample):
            either = f"{frames[line].name} or {sample.name}"
            raise BadFile(table.path, f"line {line} could be {either}; give its folder too")
    return frames


def _counts_at_targets(table: Table, frames: Mapping[int, Sample]) -> dict[int, float]:
    """The median count in a square around each target's x and y, by line number."""
    if not frames or not (table.find("x") and table.find("y")):
        raise BadFile(table.path, "it needs a column of counts, or columns frame, x and y")
    xs, ys = (_numbers(table, table.column(name)) for name in "xy")
    radii = _numbers(table, column) if (column := table.find("radius", "r")) else {}
    counts = {}
    for line in frames.keys() & xs.keys() & ys.keys():
        stored, radius = read_stored(frames[line].path), round(radii.get(line, 1))
        x, y = round(xs[line]), round(ys[line])
        height, width = stored.values.shape[:2]
        if stored.source == PICTURE:
            raise BadFile(frames[line].path, "a plain picture holds no counts to calibrate")
        if not (0 <= x < width and 0 <= y < height):
            raise BadFile(
                table.path, f"line {line}: {x}, {y} is outside the {width}x{height} frame"
            )
        square = np.s_[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        counts[line] = float(np.nanmedian(stored.values[square]))
    return counts


def _fit_line(path: Path, targets: Sequence[tuple[float, float]]) -> GainOffset:
    """The least-squares line through (counts, °C) points."""
    counts, celsius = np.reshape(targets, (-1, 2)).T
    if len(set(counts)) < 2 or np.ptp(celsius) < MIN_SPAN_C:
        raise BadFile(path, f"a calibration needs two targets at least {MIN_SPAN_C} degrees apart")
    gain, offset = np.polyfit(counts, celsius, 1).tolist()
    if gain <= 0:
        raise BadFile(path, "the warmer target has fewer counts; are two of them swapped?")
    if (residual := np.abs(gain * counts + offset - celsius).max()) > MAX_RESIDUAL_C:
        raise BadFile(path, f"a target lies {residual:.1f} degrees off the fitted line")
    return gain, offset


def calibrate(
    path: PathLike, samples: Sequence[Sample], times: clock.Times, unit: str | None
) -> dict[Sample, GainOffset]:
    """Each frame's conversion from counts to °C.

    If every listed frame has two targets or more, it is interpolated between those frames.
    Otherwise one line is fitted to all the targets.
    """
    table = read_table(as_path(path))
    frames, count_column = _frames_by_line(table, samples), _column(table, COUNT_WORDS)
    counts = _numbers(table, count_column) if count_column else _counts_at_targets(table, frames)
    degrees, stated = _temperatures(table, _column(table, DEGREE_WORDS), "target")
    celsius, targets = _celsius(table, degrees, stated or unit), defaultdict(list)
    for line in sorted(counts.keys() & celsius.keys()):
        targets[frames.get(line)].append((counts[line], celsius[line]))
    if None in targets or min(map(len, targets.values()), default=0) < 2:
        all_targets = [point for points in targets.values() for point in points]
        return dict.fromkeys(samples, _fit_line(table.path, all_targets))
    if len(times) != len(samples):  # Interpolate by frame number instead.
        times = {sample: n for n, sample in enumerate(samples)}
    fits = [(times[s], *_fit_line(table.path, points)) for s, points in targets.items() if s]
    fit_times, gains, offsets = np.transpose(sorted(fits))
    return {
        sample: (
            float(np.interp(times[sample], fit_times, gains)),
            float(np.interp(times[sample], fit_times, offsets)),
        )
        for sample in samples
    }


@dataclass(frozen=True)
class WetDry:
    """Reference temperatures in °C: of a leaf that transpires freely, and of one that does not."""

    wet: float
    dry: float

    def __post_init__(self) -> None:
        if not self.dry > self.wet:
            raise GapkitError(f"dry ({self.dry:g} °C) must be warmer than wet ({self.wet:g} °C)")

    def cwsi(self, celsius: float) -> float:
        """The crop water stress index. It is not clipped, so that bad references show."""
        return (celsius - self.wet) / (self.dry - self.wet)


def _interpolated(series: Mapping[float, float], at: np.ndarray) -> np.ndarray:
    """The values at these times, with NaN where no reading is near enough."""
    if not series:
        return np.full(len(at), np.nan)
    times, values = np.transpose(sorted(series.items()))
    padded, after = np.r_[-np.inf, times, np.inf], times.searchsorted(at)
    since, until = at - padded[after], padded[after + 1] - at
    is_known = (np.minimum(since, until) <= MAX_HOLD_S) | (since + until <= MAX_GAP_S)
    return np.where(is_known, np.interp(at, times, values), np.nan)


def read_references(
    path: PathLike, samples: Sequence[Sample], times: clock.Times, unit: SetUnit
) -> dict[Sample, WetDry]:
    """The references of each frame that has a row in the table, or whose time the table covers."""
    table = read_table(as_path(path))
    read = [
        _temperatures(table, _column(table, {word, f"t{word}"}), word) for word in ("wet", "dry")
    ]
    with within(table.path):
        shared = read[0][1] or read[1][1] or unit.of_references(*(_median(n) for n, _ in read))
    columns = [_celsius(table, numbers, stated or shared) for numbers, stated in read]
    by_line = {}
    for line in columns[0].keys() & columns[1].keys():
        with within(f"{table.path}: line {line}"):
            by_line[line] = WetDry(columns[0][line], columns[1][line])
    frames = _lines_by_frame(table, samples).items()
    by_frame = {s: by_line[line] for s, lines in frames for line in lines if line in by_line}
    if not clock.time_column(table):
        if not frames and len(by_line) == 1:
            return dict.fromkeys(samples, by_line[min(by_line)])
        if not by_frame:
            raise BadFile(table.path, "several references need a column of times or of frames")
        return by_frame
    if not times and not by_frame:
        raise BadFile(table.path, "the frames have no times to match with its rows; give --times")
    row_times, times = clock.comparable(clock.from_table(table), times)
    wet_and_dry = [
        {row_times[line]: value for line, value in column.items() if line in row_times}
        for column in columns
    ]
    wets, drys = (_interpolated(s, np.array([*times.values()])).tolist() for s in wet_and_dry)
    for sample, wet, dry in zip(times, wets, drys, strict=True):
        if dry > wet:
            by_frame.setdefault(sample, WetDry(wet, dry))
    if not by_frame:
        raise BadFile(table.path, "its times cover none of the frames; do the time zones differ?")
    return by_frame
