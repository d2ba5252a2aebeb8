"""Reading the temperature of each class, in every frame and plot."""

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
from gapkit.thermal.io.degrees import Line, Reader, converted, unit_named, unit_of
from gapkit.thermal.io.files import find_frames
from gapkit.thermal.io.masks import Masks, aligned_masks, pair_masks, read_masks
from gapkit.thermal.io.references import Bounds, calibrate, read_bounds
from gapkit.thermal.results import VERSION, Temperatures
from gapkit.thermal.temperature.summaries import Tally, described, pure

WHOLE_FRAME = "all"
Row = dict[str, Any]


@dataclass(frozen=True)
class _Job:
    reader: Reader
    masks: Masks | None
    lines: Mapping[Sample, Line]
    edge_px: int
    tallied: bool
    state: Path

    def _classes(self, sample: Sample) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        degrees = self.reader.read(sample.path, self.lines.get(sample))
        celsius, known = degrees.celsius, np.isfinite(degrees.celsius)
        if not self.masks:
            return {WHOLE_FRAME: celsius[known]}, degrees.settings
        if (drawn := self.masks.sizes[sample]) not in (size := size_of(celsius), degrees.picture):
            sizes = "its mask is {}x{} but it is {}x{}".format(*drawn, *size)
            raise BadFile(sample.path, f"{sizes}; carry RGB masks over with `gapkit thermal align`")
        mask = self.masks.read(sample, size)
        inner, present = pure(mask, self.edge_px), np.bincount(mask.ravel(), minlength=256)
        named = self.masks.classes.items()
        return {
            name: celsius[known & (inner == n)] for n, name in named if present[n]
        }, degrees.settings

    def _measure(self, sample: Sample) -> dict[str, Any]:
        classes, settings = self._classes(sample)
        tallies = {name: Tally.of(values) for name, values in classes.items() if self.tallied}
        return {
            "settings": settings,
            "rows": {name: described(values) for name, values in classes.items()},
            "tallies": {name: [t.steps.tolist(), t.counts.tolist()] for name, t in tallies.items()},
        }

    def measure(self, sample: Sample) -> dict[str, Any]:
        files, own = [sample.path], None
        if self.masks:
            if not (mask := self.masks.files.get(sample)):
                raise BadFile(sample.path, self.masks.missing.get(sample, "it has no mask"))
            files, own = [sample.path, mask.raster.path], (mask, self.masks.classes)
        settings = self.reader, self.lines.get(sample), self.edge_px, self.tallied
        key = fingerprint(__version__, file_states(files), settings, own)
        return once(self.state / f"{key}.json", partial(self._measure, sample))


class _Plots:
    """Pools the pixels of each plot's frames, as they come."""

    def __init__(self, metadata: Metadata, by: Sequence[str], samples: Sequence[Sample]) -> None:
        self.columns = [metadata.table.column(name) for name in by]
        placed = [
            one
            for one in samples
            if any(self._names_a_plot(row) for row in metadata.rows(one).values())
        ]
        self.keys = metadata.keys(placed, self.columns)
        self.tallies, self.rows = dict[tuple, Tally](), defaultdict[tuple, list[Row]](list)

    def _names_a_plot(self, row: Mapping[str, str]) -> bool:
        return not any(is_blank(row[column]) for column in self.columns)

    def of(self, sample: Sample) -> Row:
        return dict(zip(self.columns, self.keys.get(sample, [""] * len(self.columns)), strict=True))

    def add(self, sample: Sample, row: Row, tally: Tally) -> None:
        if sample in self.keys and row["pixels"]:
            key = *self.keys[sample], row["class"]
            self.tallies[key] = (
                Tally.pooled([self.tallies[key], tally]) if key in self.tallies else tally
            )
            self.rows[key].append(row)

    def table(self) -> list[Row]:
        table = []
        for key, rows in self.rows.items():
            row: Row = dict(zip([*self.columns, "class"], key, strict=True))
            row |= {"frames": len(rows)} | self.tallies[key].described()
            if stressed := [(one["cwsi"], one["pixels"]) for one in rows if "cwsi" in one]:
                indices, pixels = np.transpose(stressed)
                row["cwsi"] = round(float(np.average(indices, weights=pixels)), 4)
            table.append(row)
        return table


def _bounds(wet: float | None, dry: float | None, references: PathLike | None) -> Bounds | None:
    if wet is None and dry is None:
        return None
    if wet is None or dry is None or references:
        raise GapkitError("give both --wet and --dry, or else --references")
    with within("--wet and --dry are in Celsius or kelvin"):
        unit = unit_of((wet + dry) / 2, None)
    return Bounds(converted(wet, unit), converted(dry, unit))


def _digests_in(record: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        return list(json.loads(record.read_bytes())["tables"])
    return []


def _check_free(paths: Iterable[Path], record: Path, inputs: Iterable[PathLike | None]) -> None:
    """Only what this command wrote, and nobody has edited since, is replaced."""
    ours = _digests_in(record)
    for path in (*paths, *([] if ours else [record])):
        if folder := enclosing(path, map(as_path, filter(None, inputs))):
            raise GapkitError(f"{path} lies inside the input {folder}; choose another --out")
        if path.is_dir():
            raise GapkitError(f"{path} is a folder; --out takes a CSV file")
        if path.exists() and path.stat().st_size and file_digest(path) not in ours:
            raise GapkitError(f"{path} holds something else, or was edited; choose another --out")


def _write(tables: Mapping[Path, list[Row]], record: Path, facts: Row) -> None:
    texts = {path: csv_text(rows) for path, rows in tables.items() if rows}
    digests = [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts.values()]
    # Until the tables are replaced, the old ones must still be known as ours.
    atomic_write(record, json.dumps(facts | {"tables": digests + _digests_in(record)}))
    for path in tables:
        atomic_write(path, texts[path]) if path in texts else path.unlink(missing_ok=True)
    atomic_write(record, json.dumps(facts | {"tables": digests}, indent=1))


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
    """Write a CSV row for each frame and class to `out`. An interrupted call resumes.

    `settings` replace what FLIR files store: emissivity, reflected, air, humidity and distance.
    """
    check_between("edge", edge, 0, 50)
    flir.check_settings(settings)
    if calibration and (scale, offset) != (None, None):
        raise GapkitError("give --scale and --offset, or else --calibration")
    if (scale is None and offset is not None) or (scale is not None and not scale > 0):
        raise GapkitError("--scale takes the degrees of one count, above 0, and --offset needs it")
    if by and not metadata:
        raise GapkitError("--by needs --metadata, a CSV file with a row for each frame")
    reader = Reader(unit and unit_named(unit), scale and (scale, offset or 0), settings)  # type: ignore[arg-type]
    out, fixed = as_path(out), _bounds(wet, dry, references)
    plots_out, record = out.with_stem(f"{out.stem}-plots"), out.with_suffix(".settings.json")
    inputs = [masks, metadata, references, times, calibration]
    samples = find_frames(thermal, inputs)
    _check_free([out, plots_out], record, [thermal, *inputs])

    plots = None
    if metadata:
        table = Metadata(metadata, samples, every=False)
        default = table.table.column("plot", "plot_id", "plotid", "plot_name") if not by else ""
        plots = _Plots(table, [by] if isinstance(by, str) else by or [default], samples)
        if outside := len(samples) - len(plots.keys):
            progress.say(f"{outside} frames are in no plot of {metadata}")
        times = times or (metadata if clock.time_column(table.table) and references else None)
    moments = (
        clock.read_times(samples, [times] if times else []) if references or calibration else {}
    )
    lines = calibrate(calibration, samples, moments) if calibration else {}
    bounds = read_bounds(references, samples, moments) if references else {}
    if references and (bare := len(samples) - len(bounds)):
        progress.say(f"{bare} frames get no stress index, as no reference is near them in time")
    drawn = masks and (
        aligned_masks(masks, samples) or read_masks(masks, pair_masks(masks, samples), progress)
    )

    rows, skipped, used = list[Row](), list[str](), defaultdict[str, list[str]](list)
    state = out.with_name(f".{out.name}.gapkit-partial")
    job = _Job(reader, drawn or None, lines, edge, bool(plots), state)
    with locked(state, out):
        results = parallel_map(catch_bad_file(job.measure), samples)
        for sample, result in zip(
            samples, progress.track("reading", results, len(samples)), strict=True
        ):
            if isinstance(result, BadFile):
                skipped.append(str(result))
                continue
            used[json.dumps(result["settings"])].append(frame := sample.name)
            for name, figures in result["rows"].items():
                row = (
                    {"frame": frame}
                    | (plots.of(sample) if plots else {})
                    | {"class": name}
                    | figures
                )
                is_plant = not job.masks or name != job.masks.classes[0]
                if (own := bounds.get(sample, fixed)) and row["pixels"] and is_plant:
                    row |= {"wet_c": round(own.wet, 3), "dry_c": round(own.dry, 3)}
                    row["cwsi"] = round(own.stress(row["mean_c"]), 4)
                rows.append(row)
                if plots:
                    plots.add(sample, row, Tally(*map(np.array, result["tallies"][name])))
        pooled = plots.table() if plots else []
        conversions = [json.loads(text) | {"frames": frames} for text, frames in used.items()]
        facts = {
            "version": VERSION,
            "edge_px": edge,
            "conversions": conversions,
            "skipped": skipped,
        }
        if rows:
            _write({out: rows, plots_out: pooled}, record, facts)
    shutil.rmtree(state, ignore_errors=True)
    if not rows:
        others = f" (and {len(skipped) - 1} more frames)" if len(skipped) > 1 else ""
        raise GapkitError(f"{skipped[0]}{others}" if skipped else f"{masks}: no pixel has a class")
    for line in skipped:
        progress.say(f"no temperature for {line}")
    return Temperatures(out, rows, pooled, plots_out if pooled else None, skipped)
