"""Carrying RGB masks on to a folder of thermal frames."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from gapkit import __version__
from gapkit.errors import GapkitError, check_between, unknown
from gapkit.formats.tables import csv_text
from gapkit.runs.cluster import distributed_map
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    file_states,
    fingerprint,
    once,
)
from gapkit.runs.outputs import write_output
from gapkit.runs.parallel import chunks, parallel_map
from gapkit.runs.progress import SILENT, Progress
from gapkit.thermal.io.files import pair_translations
from gapkit.thermal.io.masks import legend_of, pair_masks, read_masks
from gapkit.thermal.registration.aligner import MATCHED, REJECTED, Aligner, Record
from gapkit.thermal.registration.clock_offset import ClockEstimator, Finding
from gapkit.thermal.registration.sequence import SequenceSmoother
from gapkit.thermal.registration.streams import Streams, find_both
from gapkit.thermal.results import Alignment

METHODS = ("structure", "template")
STRETCH, RUN = 96, 6  # frames that share a survey, and that share their decoded candidates
WORK = ".work"  # from which an interrupted call resumes


def _findings(aligner: Aligner, offset: float) -> Iterator[tuple[int, Finding]]:
    """Each frame with what the survey of its stretch found."""
    survey, count = ClockEstimator(aligner.streams, aligner.scales), len(aligner.streams.thermal)
    finding, misses, parts = Finding(offset), 0, max(round(count / STRETCH), 1)
    for part in range(parts):
        frames = range(count * part // parts, count * (part + 1) // parts)
        if aligner.translated is None:
            look = partial(survey.look, frames, finding, widen=misses.bit_count() < 2)
            record = aligner.stage / WORK / f"survey-{part}.json"
            finding = Finding(**once(record, lambda: asdict(look())))  # noqa: B023
            misses = 0 if finding.lags or finding.pooled else misses + 1
        yield from ((frame, finding) for frame in frames)


def _records(
    aligner: Aligner, offset: float, progress: Progress
) -> tuple[list[Record], SequenceSmoother]:
    work, count = aligner.stage / WORK, len(aligner.streams.thermal)

    def alone(run: list[tuple[int, Finding]]) -> list[tuple[Record, Finding]]:
        return [(once(work / f"{n}.json", partial(aligner.alone, n, own)), own) for n, own in run]

    runs = distributed_map(alone, chunks(_findings(aligner, offset), min(RUN, count // 32 + 1)))
    records, findings = zip(
        *progress.track("aligning", (r for run in runs for r in run), count), strict=True
    )
    chain, helps = SequenceSmoother(aligner.streams, records), aligner.translated is None

    def finished(frame: int) -> Record:
        if (status := records[frame].get("status")) != REJECTED:
            return chain.steadied(frame) if status == MATCHED and helps else records[frame]
        loan = chain.loan(frame, findings[frame]) if helps else None
        return once(
            work / f"{frame}-helped.json", partial(aligner.with_help, frame, records[frame], loan)
        )

    return list(progress.track("pooling", parallel_map(finished, range(count)), count)), chain


def _pair(streams: Streams, frame: int, record: Record) -> Record:
    place, thermal = record["photograph"], streams.thermal[frame]
    return {
        "rgb": str(streams.rgb[place].path),
        "thermal": str(thermal.path),
        "name": thermal.name,
        "accepted": record["status"] != REJECTED,
        **{key: record.get(key) for key in ("status", "confidence", "note", "mask", "overlay")},
        "lag_s": round(streams.lag(frame, place), 3) if streams.timed else None,
        "rgb_size": record["sizes"][0],
        "thermal_size": record["sizes"][1],
        "transform": record["transform"],
        "bend": record["bend"],
    }


def _write(aligner: Aligner, offset: float, progress: Progress) -> Alignment:
    (records, chain), streams, stage = (
        _records(aligner, offset, progress),
        aligner.streams,
        aligner.stage,
    )
    pairs = [_pair(streams, n, record) for n, record in enumerate(records) if "status" in record]
    skipped = list(dict.fromkeys(line for record in records for line in record["unreadable"]))
    unmatched = [
        str(streams.thermal[n].path) for n, one in enumerate(records) if "unmatched" in one
    ]
    if not pairs:
        cause = skipped[0] if skipped else "no RGB frame lies in any thermal frame's --window"
        raise GapkitError(f"no frame could be tried; {cause}")
    chosen = {pair["rgb"] for pair in pairs if pair["accepted"]}
    unused = [str(one.path) for one in streams.rgb if str(one.path) not in chosen]
    classes = aligner.masks.classes if aligner.masks else {}
    result = Alignment(stage, pairs, classes, chain.clock(), unmatched, unused, skipped)
    atomic_write(stage / Alignment.FILE, result.to_json())
    rows = [
        {key: pair[key] for key in ("thermal", "rgb", "status", "confidence", "lag_s", "note")}
        | {f"h{r + 1}{c + 1}": pair["transform"][r][c] for r in range(3) for c in range(3)}
        for pair in pairs
    ]
    rows += [{"thermal": path, "status": "unmatched"} for path in unmatched]
    atomic_write(stage / "alignment.csv", csv_text(rows))
    if classes:
        lines = (f"{number} {' '.join(name.split())}\n" for number, name in classes.items())
        atomic_write(stage / "classes.txt", "".join(lines))
    shutil.rmtree(stage / WORK)
    return result


def _translations(streams: Streams, folder: PathLike) -> dict[int, Path]:
    paired = pair_translations(folder, streams.rgb)
    return {n: paired[one].path for n, one in enumerate(streams.rgb) if one in paired}


def _is_whole(out: Path) -> bool:
    if not (out / Alignment.FILE).exists():
        return False
    result = Alignment.load(out)
    files = (pair[kind] for pair in result.pairs for kind in ("mask", "overlay") if pair[kind])
    return all((out / name).exists() for name in files)


def align(
    rgb: PathLike,
    thermal: PathLike,
    out: PathLike,
    *,
    masks: PathLike | None = None,
    times: PathLike | Sequence[PathLike] = (),
    window: float | None = None,
    offset: float = 0,
    scales: Sequence[float] = (),
    method: str | None = None,
    translated: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Alignment:
    """Match each thermal frame to an RGB frame, and write masks and overlays to `out`.

    `out` must be new or empty, and appears only when it is whole. An interrupted call resumes.
    """
    if (method := (method or METHODS[bool(translated)]).lower()) not in METHODS:
        raise unknown("method", method, METHODS)
    if translated and method != "template":
        raise GapkitError("--translated is for --method template")
    if scales and not (len(scales) == 2 and 0.005 <= scales[0] <= scales[1] <= 20):
        raise GapkitError("--scales takes the lowest and the highest, between 0.005 and 20")
    check_between("window", window or 0, 0, 10**6)
    tables = list(times) if isinstance(times, list | tuple) else [times]
    out, others = as_path(out), [masks, translated, *tables]
    check_outside(out, [as_path(one) for one in (rgb, thermal, *others) if one])  # type: ignore[arg-type]
    streams = Streams.of(*find_both(rgb, thermal, others), tables, window)  # type: ignore[arg-type]
    paired = pair_masks(masks, streams.rgb) if masks else {}
    fakes = _translations(streams, translated) if translated else None
    samples = *streams.rgb, *streams.thermal, *paired.values()
    files = file_states([*(one.path for one in samples), *(fakes or {}).values()])
    clocks = streams.rgb_times.tolist(), streams.thermal_times.tolist()
    settings = window, offset, scales, method, masks and legend_of(masks)
    identity = fingerprint(__version__, files, clocks, settings)

    def write(stage: Path) -> dict:
        progress.say(f"Frames are paired by {'time' if streams.timed else 'name'}")
        translations = fakes
        if method == "template" and not fakes:
            from gapkit.thermal.translation.translate import translate_into

            translate_into(stage / "translated", streams.rgb, streams.thermal, device, progress)
            translations = _translations(streams, stage / "translated/images")
        drawn = read_masks(masks, paired, progress) if masks else None
        # The fits are tiny, and the workers already fill the cores.
        with threadpool_limits(1, "blas"):
            _write(Aligner(streams, scales, drawn, translations, stage), offset, progress)
        return {}

    write_output(out, identity, write, lambda _: _is_whole(out))
    return Alignment.load(out)
