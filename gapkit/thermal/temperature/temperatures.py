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
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.formats.images.discovery import Sample
from gapkit.formats.tables import csv_text
from gapkit.formats.text import within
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
    CELSIUS,
    FAHRENHEIT,
    AmbiguousUnit,
    GainOffset,
    SetUnit,
    TemperatureMap,
    TemperatureReader,
    parse_unit,
    to_celsius,
)
from gapkit.thermal.io.files import find_frames, reflectance_bands
from gapkit.thermal.io.masks import Masks, aligned_masks, pair_masks, read_masks
from gapkit.thermal.io.references import WetDry, calibrate, read_references
from gapkit.thermal.results import VERSION, Temperatures
from gapkit.thermal.temperature.checks import Evidence, check_unit, shutter_frames
from gapkit.thermal.temperature.plots import Plots, Row
from gapkit.thermal.temperature.summaries import Histogram, erode_classes, statistics

WHOLE_FRAME = "all"
SPARSE = 7  # the step between the pixels that the checks look at
RECORD = 2  # Raise it with any change to what is stored of a frame.
UNIT_SAMPLE = 5  # frames


@dataclass(frozen=True)
class _Job:
    reader: TemperatureReader
    masks: Masks | None
    calibrations: Mapping[Sample, GainOffset]
    edge_px: int
    with_histograms: bool
    work: Path  # the folder from which an interrupted call resumes

    def read(self, sample: Sample) -> TemperatureMap:
        return self.reader.read(sample.path, self.calibrations.get(sample))

    def _pixels_by_class(self, sample: Sample, frame: TemperatureMap) -> dict[str, np.ndarray]:
        """The valid pixels of each class that the frame's mask has."""
        celsius, valid = frame.celsius, np.isfinite(frame.celsius)
        if not self.masks:
            return {WHOLE_FRAME: celsius[valid]}
        size, mask_size = size_of(celsius), self.masks.sizes[sample]
        if mask_size not in (size, frame.preview_size):
            sizes = "its mask is {}x{} but it is {}x{}".format(*mask_size, *size)
            raise BadFile(sample.path, f"{sizes}; transfer RGB masks with `gapkit thermal align`")
        mask = self.masks.read(sample, size)
        eroded, areas = erode_classes(mask, self.edge_px), np.bincount(mask.ravel(), minlength=256)
        return {
            name: celsius[valid & (eroded == number)]
            for number, name in self.masks.classes.items()
            if areas[number]
        }

    def _measure(self, sample: Sample) -> dict[str, Any]:
        pixels = self._pixels_by_class(sample, frame := self.read(sample))
        histograms = {
            name: Histogram.of(values) for name, values in pixels.items() if self.with_histograms
        }
        names = self.masks.classes.values() if self.masks else ()
        classes = [pixels.get(name, np.zeros(0))[::SPARSE] for name in names]
        unit = frame.settings.get("unit"), frame.is_assumed
        return {
            "settings": frame.settings,
            "note": frame.note,
            "evidence": vars(Evidence.of(frame.celsius.ravel()[::SPARSE], classes, *unit)),
            "rows": {name: statistics(values) for name, values in pixels.items()},
            "tallies": {n: [h.bins.tolist(), h.counts.tolist()] for n, h in histograms.items()},
        }

    def unusable(self, samples: Sequence[Sample], progress: Progress) -> dict[Sample, BadFile]:
        """Measure every frame, check the set's unit, and return the frames to leave out."""
        results = parallel_map(catch_bad_file(self.measure), samples)
        bad, evidence = {}, {}
        for sample, result in zip(
            samples, progress.track("reading", results, len(samples)), strict=True
        ):
            if isinstance(result, BadFile):
                bad[sample] = result
            else:
                evidence[sample] = Evidence(**result["evidence"])
        bad |= shutter_frames(evidence)
        check_unit({sample: frame for sample, frame in evidence.items() if sample not in bad})
        return bad

    def measure(self, sample: Sample) -> dict[str, Any]:
        """Measure a frame, unless an interrupted call did so with the same files and settings."""
        files, labels = [sample.path], None
        if self.masks:
            mask = self.masks.raster(sample)
            files, labels = [sample.path, mask.raster.path], (mask, self.masks.classes)
        settings = self.reader, self.calibrations.get(sample), self.edge_px, self.with_histograms
        key = fingerprint(__version__, RECORD, file_states(files), settings, labels)
        return once(self.work / f"{key}.json", partial(self._measure, sample))


def _set_unit(job: _Job, samples: Sequence[Sample]) -> SetUnit:
    """From a few frames. Later, `check_unit` stops a set whose other frames disagree."""
    read = catch_bad_file(job.read)
    frames = [f for f in map(read, spaced(samples, UNIT_SAMPLE)) if isinstance(f, TemperatureMap)]
    units = {job.reader.unit, *(frame.settings.get("unit") for frame in frames)}
    typical = float(np.median([np.nanmedian(frame.celsius) for frame in frames] or [25]))
    return SetUnit(FAHRENHEIT if FAHRENHEIT in units else CELSIUS, typical)


def _fixed_references(
    wet: float | None, dry: float | None, references: PathLike | None, set_unit: SetUnit
) -> WetDry | None:
    if wet is None and dry is None:
        return None
    if wet is None or dry is None or references:
        raise GapkitError("give both --wet and --dry, or else --references")
    with within("--wet and --dry"):
        unit = set_unit.of_references(wet, dry)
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
        wet: The wet reference, in °C, kelvin or the frames' unit. With `dry`, it adds the crop
            water stress index, `cwsi` = (mean - wet) / (dry - wet), for every class but the
            background.
        dry: The dry reference, in the same unit.
        references: In place of `wet` and `dry`, a CSV table with the columns `wet`, `dry`, and
            `time` or `frame`. It is interpolated over time.
        times: A CSV table of files and capture times, for `references` and `calibration`. By
            default they come from file names or EXIF, or with `references` from `metadata` if it
            has a column of times.
        unit: The unit of the values after `scale` and `offset`: `celsius`, `kelvin` or
            `fahrenheit`. By default it comes from a text export's title or the frame's median.
            Fahrenheit is never inferred from the values: a set that may be in it is refused.
        scale: Degrees per count, such as 0.01. Counts need this or `calibration`.
        offset: Degrees at zero counts, 0 by default. It needs `scale`.
        calibration: In place of `scale` and `offset`, a CSV table of two or more targets, with
            `temperature` and either `counts` or `frame`, `x`, `y` and an optional `radius`.
        progress: Receives progress and notes.
        **settings: Keywords that override the settings in FLIR files: `emissivity` (0.1 to 1),
            `reflected` and `air` (°C, or °F with that `unit`), `humidity` (percent) and
            `distance` (metres).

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
    if unit and parse_unit(unit) == FAHRENHEIT:
        settings |= {
            n: to_celsius(settings[n], FAHRENHEIT) for n in settings.keys() & {"air", "reflected"}
        }
    flir.check_settings(settings)
    if calibration and (scale, offset) != (None, None):
        raise GapkitError("give --scale and --offset, or else --calibration")
    if (scale is None and offset is not None) or (scale is not None and not scale > 0):
        raise GapkitError("--scale takes the degrees of one count, above 0, and --offset needs it")
    if by and not metadata:
        raise GapkitError("--by needs --metadata, a CSV file with a row for each frame")
    reader = TemperatureReader(unit and parse_unit(unit), scale and (scale, offset or 0), settings)  # type: ignore[arg-type]
    out = as_path(out)
    plots_out, sidecar = out.with_stem(f"{out.stem}-plots"), out.with_suffix(".settings.json")
    inputs = [masks, metadata, references, times, calibration]
    samples = find_frames(thermal, inputs)
    _check_replaceable([out, plots_out], sidecar, [thermal, *inputs])
    reflectance, cause = reflectance_bands(samples), "a reflectance band of a multispectral capture"
    skipped = [f"{sample.path}: {cause}" for sample in samples if sample in reflectance]
    if not (samples := [sample for sample in samples if sample not in reflectance]):
        raise GapkitError(f"{skipped[0]}, which has no thermal band here")

    plots = None
    if metadata:
        table = Metadata(metadata, samples, every=False)
        plots = Plots(table, by, samples)
        if outside := len(samples) - len(plots.keys):
            progress.say(f"{outside} frames are in no plot of {metadata}")
        times = times or (metadata if clock.time_column(table.table) and references else None)
    frame_times = clock.read_times(samples, [times] if times else [])
    calibrations = calibrate(calibration, samples, frame_times, reader.unit) if calibration else {}
    frame_masks = None
    if masks and not (frame_masks := aligned_masks(masks, samples)):
        frame_masks = read_masks(masks, pair_masks(masks, samples), progress)

    rows, frames_by_settings = list[Row](), defaultdict[str, list[str]](list)
    work = out.with_name(f".{out.name}.gapkit-partial")
    job = _Job(reader, frame_masks, calibrations, edge, bool(plots), work)
    set_unit = _set_unit(job, samples) if references or wet is not None else SetUnit()
    fixed_references, frame_references = _fixed_references(wet, dry, references, set_unit), {}
    if references:
        frame_references = read_references(references, samples, frame_times, set_unit)
    if references and (missing := len(samples) - len(frame_references)):
        progress.say(f"{missing} frames get no stress index, as no reference is near them in time")
    with locked(work, out):
        try:
            unusable = job.unusable(samples, progress)
        except AmbiguousUnit:
            shutil.rmtree(work, ignore_errors=True)  # With a unit, every frame is read anew.
            raise
        skipped += [str(unusable[sample]) for sample in samples if sample in unusable]
        for sample in (sample for sample in samples if sample not in unusable):
            result = job.measure(sample)  # read back, as a day's histograms would fill the memory
            last = {
                "time": clock.as_text(frame_times[sample]) if sample in frame_times else "",
                "status": frame_masks and frame_masks.status.get(sample),
                "note": result["note"],
            }
            if result["note"]:
                progress.say(f"{sample.path}: {result['note']}")
            frames_by_settings[json.dumps(result["settings"])].append(sample.name)
            plot_cells = plots.cells(sample) if plots else {}
            reference = frame_references.get(sample, fixed_references)
            for name, figures in result["rows"].items():
                row = {"frame": sample.name} | plot_cells | {"class": name} | figures
                is_plant = not frame_masks or name != frame_masks.classes[0]
                if reference and row["pixels"] and is_plant:
                    row |= {"wet_c": round(reference.wet, 3), "dry_c": round(reference.dry, 3)}
                    row["cwsi"] = round(reference.cwsi(row["mean_c"]), 4)
                row |= {key: value for key, value in last.items() if value not in ("", None)}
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
