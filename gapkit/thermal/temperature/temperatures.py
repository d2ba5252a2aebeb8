"""`temperature`: statistics and water stress for each class, in every frame and plot."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gapkit import __version__
from gapkit.annotations.geometry import size_of
from gapkit.datasets.metadata import Metadata
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.formats.images.discovery import Sample
from gapkit.formats.tables import csv_text
from gapkit.formats.text import is_blank, within
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    enclosing,
    file_digest,
    file_states,
    fingerprint,
    once,
)
from gapkit.runs.outputs import locked
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import SILENT, Progress
from gapkit.thermal.io import clock, flir
from gapkit.thermal.io.degrees import (
    GainOffset,
    TemperatureReader,
    infer_unit,
    parse_unit,
    to_celsius,
)
from gapkit.thermal.io.files import find_frames
from gapkit.thermal.io.masks import Masks, aligned_masks, pair_masks, read_masks
from gapkit.thermal.io.references import WetDry, calibrate, read_references
from gapkit.thermal.results import VERSION, Temperatures
from gapkit.thermal.temperature.summaries import Histogram, erode_classes, statistics

WHOLE_FRAME = "all"
Row = dict[str, Any]


@dataclass(frozen=True)
class _Job:
    reader: TemperatureReader
    masks: Masks | None
    calibrations: Mapping[Sample, GainOffset]
    edge_px: int
    with_histograms: bool
    work: Path  # the folder from which an interrupted call resumes

    def _pixels_by_class(self, sample: Sample) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Each class's valid pixels in °C, and the settings of the conversion."""
        frame = self.reader.read(sample.path, self.calibrations.get(sample))
        celsius, valid = frame.celsius, np.isfinite(frame.celsius)
        if not self.masks:
            return {WHOLE_FRAME: celsius[valid]}, frame.settings
        size, mask_size = size_of(celsius), self.masks.sizes[sample]
        if mask_size not in (size, frame.preview_size):
            sizes = "its mask is {}x{} but it is {}x{}".format(*mask_size, *size)
            raise BadFile(sample.path, f"{sizes}; transfer RGB masks with `gapkit thermal align`")
        mask = self.masks.read(sample, size)
        eroded, areas = erode_classes(mask, self.edge_px), np.bincount(mask.ravel(), minlength=256)
        pixels = {
            name: celsius[valid & (eroded == number)]
            for number, name in self.masks.classes.items()
            if areas[number]
        }
        return pixels, frame.settings

    def _measure(self, sample: Sample) -> dict[str, Any]:
        pixels, settings = self._pixels_by_class(sample)
        histograms = {
            name: Histogram.of(values) for name, values in pixels.items() if self.with_histograms
        }
        return {
            "settings": settings,
            "rows": {name: statistics(values) for name, values in pixels.items()},
            "tallies": {n: [h.bins.tolist(), h.counts.tolist()] for n, h in histograms.items()},
        }

    def measure(self, sample: Sample) -> dict[str, Any]:
        """Measure a frame, unless an interrupted call did so with the same files and settings."""
        files, labels = [sample.path], None
        if self.masks:
            mask = self.masks.raster(sample)
            files, labels = [sample.path, mask.raster.path], (mask, self.masks.classes)
        settings = self.reader, self.calibrations.get(sample), self.edge_px, self.with_histograms
        key = fingerprint(__version__, file_states(files), settings, labels)
        return once(self.work / f"{key}.json", partial(self._measure, sample))


class _Plots:
    """Pools the histograms of each plot's frames, one frame at a time."""

    def __init__(self, metadata: Metadata, by: Sequence[str], samples: Sequence[Sample]) -> None:
        self.columns = [metadata.table.column(name) for name in by]
        in_plots = [
            sample
            for sample in samples
            if any(self._names_a_plot(row) for row in metadata.rows(sample).values())
        ]
        self.keys = metadata.keys(in_plots, self.columns)
        self.histograms: dict[tuple, Histogram] = {}
        self.rows: dict[tuple, list[Row]] = defaultdict(list)

    def _names_a_plot(self, row: Mapping[str, str]) -> bool:
        return not any(is_blank(row[column]) for column in self.columns)

    def cells(self, sample: Sample) -> Row:
        """The cells that name the frame's plot, blank if it is in none."""
        return dict(zip(self.columns, self.keys.get(sample, [""] * len(self.columns)), strict=True))

    def add(self, sample: Sample, row: Row, histogram: Histogram) -> None:
        if sample in self.keys and row["pixels"]:
            key = *self.keys[sample], row["class"]
            if key in self.histograms:
                histogram = Histogram.pooled([self.histograms[key], histogram])
            self.histograms[key] = histogram
            self.rows[key].append(row)

    def table(self) -> list[Row]:
        table = []
        for key, frames in self.rows.items():
            row: Row = dict(zip([*self.columns, "class"], key, strict=True))
            row |= {"frames": len(frames)} | self.histograms[key].statistics()
            if stress := [(frame["cwsi"], frame["pixels"]) for frame in frames if "cwsi" in frame]:
                cwsi, pixels = np.transpose(stress)
                row["cwsi"] = round(float(np.average(cwsi, weights=pixels)), 4)
            table.append(row)
        return table


def _fixed_references(
    wet: float | None, dry: float | None, references: PathLike | None
) -> WetDry | None:
    if wet is None and dry is None:
        return None
    if wet is None or dry is None or references:
        raise GapkitError("give both --wet and --dry, or else --references")
    with within("--wet and --dry are in Celsius or kelvin"):
        unit = infer_unit((wet + dry) / 2, None)
    return WetDry(to_celsius(wet, unit), to_celsius(dry, unit))


def _recorded_digests(sidecar: Path) -> list[str]:
    """The hashes of the tables that the last call wrote."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        return list(json.loads(sidecar.read_bytes())["tables"])
    return []


def _check_replaceable(
    paths: Iterable[Path], sidecar: Path, inputs: Iterable[PathLike | None]
) -> None:
    """Only what this command wrote, and nobody has edited since, is replaced."""
    digests = _recorded_digests(sidecar)
    for path in paths if digests else [*paths, sidecar]:
        if folder := enclosing(path, map(as_path, filter(None, inputs))):
            raise GapkitError(f"{path} lies inside the input {folder}; choose another --out")
        if path.is_dir():
            raise GapkitError(f"{path} is a folder; --out takes a CSV file")
        if path.exists() and path.stat().st_size and file_digest(path) not in digests:
            raise GapkitError(f"{path} holds something else, or was edited; choose another --out")


def _write_tables(tables: Mapping[Path, list[Row]], sidecar: Path, facts: Row) -> None:
    texts = {path: csv_text(rows) for path, rows in tables.items() if rows}
    digests = [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts.values()]
    # Keep the old hashes until the tables are replaced, in case of an interruption in between.
    atomic_write(sidecar, json.dumps(facts | {"tables": digests + _recorded_digests(sidecar)}))
    for path in tables:
        if path in texts:
            atomic_write(path, texts[path])
        else:
            path.unlink(missing_ok=True)
    atomic_write(sidecar, json.dumps(facts | {"tables": digests}, indent=1))


def temperature(
    thermal: PathLike,
    out: PathLike,
    *,
    masks: PathLike | None = None,
    edge: int = 1,
    metadata: PathLike | None = None,
    by: Sequence[str] = (),
    wet: float | None = None,
    dry: float | None = None,
    references: PathLike | None = None,
    times: PathLike | None = None,
    unit: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    calibration: PathLike | None = None,
    progress: Progress = SILENT,
    **settings: float,
) -> Temperatures:
    """Write the temperature statistics of each frame and class to a CSV file.

    A frame that cannot be converted to degrees is listed in the result, and does not stop the rest.
    An interrupted call resumes.

    Args:
        thermal: A folder of thermal frames, or one frame: FLIR radiometric JPEG, float TIFF, CSV or
            text export, or 16-bit TIFF or PNG counts.
        out: The CSV file to write. `NAME.settings.json` beside it records each frame's conversion.
            An earlier table is replaced only if it has not been edited.
        masks: The folder that `align` wrote, or mask images at the thermal frames' size. By
            default each whole frame is one class, `all`.
        edge: Leave out pixels within this many pixels of another class, from 0 to 50.
        metadata: A CSV table with a row for each frame. Pixels are then also pooled by plot, into
            `NAME-plots.csv`.
        by: The columns of `metadata` that identify a plot. The default is its `plot` column.
        wet: The wet reference in °C or kelvin. With `dry`, it adds the crop water stress index,
            `cwsi` = (mean - wet) / (dry - wet), for every class but the background.
        dry: The dry reference, in the same unit.
        references: In place of `wet` and `dry`, a CSV table with the columns `wet`, `dry`, and
            `time` or `frame`. It is interpolated over time.
        times: A CSV table of files and capture times, for `references` and `calibration`. By
            default they come from file names or EXIF, or with `references` from `metadata` if it
            has a column of times.
        unit: The unit of the values after `scale` and `offset`: `celsius`, `kelvin` or
            `fahrenheit`. By default it comes from a text export's title or the frame's median.
            Fahrenheit is never inferred from the values.
        scale: Degrees per count, such as 0.01. Counts need this or `calibration`.
        offset: Degrees at zero counts, 0 by default. It needs `scale`.
        calibration: In place of `scale` and `offset`, a CSV table of two or more targets, with
            `temperature` and either `counts` or `frame`, `x`, `y` and an optional `radius`.
        progress: Receives progress and notes.
        **settings: Keywords that override the settings in FLIR files: `emissivity` (0.1 to 1),
            `reflected` and `air` (°C), `humidity` (percent) and `distance` (metres).

    Returns:
        The rows for frames and for plots, and the frames that were skipped.

    Raises:
        GapkitError: If an option or a table is invalid, no frame gives a temperature, or `out`
            lies inside an input or would replace another file.

    Example:
        >>> aligned = gapkit.align("rgb", "thermal", "aligned", masks="masks")
        >>> result = gapkit.temperature("thermal", "stress.csv", masks=aligned.out, wet=20, dry=30)
        >>> soil, plant = result.frames[:2]
        >>> plant["class"], round(plant["mean_c"]), round(plant["cwsi"], 1)
        ('plant', 25, 0.5)
    """
    check_between("edge", edge, 0, 50)
    flir.check_settings(settings)
    if calibration and (scale, offset) != (None, None):
        raise GapkitError("give --scale and --offset, or else --calibration")
    if (scale is None and offset is not None) or (scale is not None and not scale > 0):
        raise GapkitError("--scale takes the degrees of one count, above 0, and --offset needs it")
    if by and not metadata:
        raise GapkitError("--by needs --metadata, a CSV file with a row for each frame")
    reader = TemperatureReader(unit and parse_unit(unit), scale and (scale, offset or 0), settings)  # type: ignore[arg-type]
    out, fixed_references = as_path(out), _fixed_references(wet, dry, references)
    plots_out, sidecar = out.with_stem(f"{out.stem}-plots"), out.with_suffix(".settings.json")
    inputs = [masks, metadata, references, times, calibration]
    samples = find_frames(thermal, inputs)
    _check_replaceable([out, plots_out], sidecar, [thermal, *inputs])

    plots = None
    if metadata:
        table = Metadata(metadata, samples, every=False)
        by = by or table.table.column("plot", "plot_id", "plotid", "plot_name")
        plots = _Plots(table, [by] if isinstance(by, str) else by, samples)
        if outside := len(samples) - len(plots.keys):
            progress.say(f"{outside} frames are in no plot of {metadata}")
        times = times or (metadata if clock.time_column(table.table) and references else None)
    frame_times: clock.Times = {}
    if references or calibration:
        frame_times = clock.read_times(samples, [times] if times else [])
    calibrations = calibrate(calibration, samples, frame_times) if calibration else {}
    frame_references = read_references(references, samples, frame_times) if references else {}
    if references and (missing := len(samples) - len(frame_references)):
        progress.say(f"{missing} frames get no stress index, as no reference is near them in time")
    frame_masks = None
    if masks and not (frame_masks := aligned_masks(masks, samples)):
        frame_masks = read_masks(masks, pair_masks(masks, samples), progress)

    rows, skipped = list[Row](), list[str]()
    frames_by_settings = defaultdict[str, list[str]](list)
    work = out.with_name(f".{out.name}.gapkit-partial")
    job = _Job(reader, frame_masks, calibrations, edge, bool(plots), work)
    with locked(work, out):
        results = parallel_map(catch_bad_file(job.measure), samples)
        tracked = progress.track("reading", results, len(samples))
        for sample, result in zip(samples, tracked, strict=True):
            if isinstance(result, BadFile):
                skipped.append(str(result))
                continue
            frames_by_settings[json.dumps(result["settings"])].append(sample.name)
            plot_cells = plots.cells(sample) if plots else {}
            reference = frame_references.get(sample, fixed_references)
            for name, figures in result["rows"].items():
                row = {"frame": sample.name} | plot_cells | {"class": name} | figures
                is_plant = not frame_masks or name != frame_masks.classes[0]
                if reference and row["pixels"] and is_plant:
                    row |= {"wet_c": round(reference.wet, 3), "dry_c": round(reference.dry, 3)}
                    row["cwsi"] = round(reference.cwsi(row["mean_c"]), 4)
                rows.append(row)
                if plots:
                    plots.add(sample, row, Histogram(*map(np.array, result["tallies"][name])))
        plot_rows = plots.table() if plots else []
        facts = {
            "version": VERSION,
            "edge_px": edge,
            "conversions": [
                json.loads(text) | {"frames": frames} for text, frames in frames_by_settings.items()
            ],
            "skipped": skipped,
        }
        if rows:
            _write_tables({out: rows, plots_out: plot_rows}, sidecar, facts)
    shutil.rmtree(work, ignore_errors=True)
    if not rows:
        others = f" (and {len(skipped) - 1} more frames)" if len(skipped) > 1 else ""
        raise GapkitError(f"{skipped[0]}{others}" if skipped else f"{masks}: no pixel has a class")
    for line in skipped:
        progress.say(f"no temperature for {line}")
    return Temperatures(out, rows, plot_rows, plots_out if plot_rows else None, skipped)
