"""`align`: registering a folder of thermal frames to RGB frames, and transferring their masks."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from gapkit import __version__
from gapkit.errors import GapkitError, check_between, unknown
from gapkit.formats.tables import csv_text
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    file_states,
    fingerprint,
)
from gapkit.runs.outputs import write_output
from gapkit.runs.progress import SILENT, Progress
from gapkit.thermal.io.files import pair_translations
from gapkit.thermal.io.masks import find_class_list, pair_masks, read_masks
from gapkit.thermal.registration.aligner import Aligner, Record
from gapkit.thermal.registration.passes import WORK, Translator, align_frames
from gapkit.thermal.registration.streams import Streams, find_rgb_and_thermal
from gapkit.thermal.results import REJECTED, Alignment
from gapkit.thermal.translation.translator import translate_all, translate_rejected

METHODS = ("structure", "template")


def _pair(streams: Streams, frame: int, record: Record) -> Record:
    """A record as an entry of `Alignment.pairs`."""
    rgb_index, thermal = record["photograph"], streams.thermal[frame]
    return {
        "rgb": str(streams.rgb[rgb_index].path),
        "thermal": str(thermal.path),
        "name": thermal.name,
        "accepted": record["status"] != REJECTED,
        **{key: record.get(key) for key in ("status", "confidence", "note", "mask", "overlay")},
        "lag_s": round(streams.lag(frame, rgb_index), 3) if streams.timed else None,
        "rgb_size": record["sizes"][0],
        "thermal_size": record["sizes"][1],
        "transform": record["transform"],
        "bend": record["bend"],
    }


def _align_and_write(
    aligner: Aligner, offset: float, translator: Translator | None, progress: Progress
) -> Alignment:
    streams, stage = aligner.streams, aligner.stage
    records, smoother = align_frames(aligner, offset, progress, translator)
    pairs = [_pair(streams, n, record) for n, record in enumerate(records) if "status" in record]
    skipped = list(dict.fromkeys(line for record in records for line in record["unreadable"]))
    unmatched = [
        str(streams.thermal[n].path) for n, record in enumerate(records) if "unmatched" in record
    ]
    if not pairs:
        cause = skipped[0] if skipped else "no RGB frame lies in any thermal frame's --window"
        raise GapkitError(f"no frame could be tried; {cause}")
    chosen = {pair["rgb"] for pair in pairs if pair["accepted"]}
    unused = [str(sample.path) for sample in streams.rgb if str(sample.path) not in chosen]
    classes = aligner.masks.classes if aligner.masks else {}
    result = Alignment(stage, pairs, classes, smoother.clock(), unmatched, unused, skipped)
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


def _translation_paths(streams: Streams, folder: PathLike) -> dict[int, Path]:
    paired = pair_translations(folder, streams.rgb)
    return {n: paired[sample].path for n, sample in enumerate(streams.rgb) if sample in paired}


def _is_complete(out: Path) -> bool:
    if not (out / Alignment.FILE).exists():
        return False
    result = Alignment.load(out)
    files = (pair[key] for pair in result.pairs for key in ("mask", "overlay") if pair[key])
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
    retry: bool = False,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Alignment:
    """Register each thermal frame to an RGB frame, and warp that frame's mask on to it.

    It needs no calibration, and either camera may have the wider view. A frame that cannot be
    read or aligned is listed in the result, and does not stop the rest. An interrupted call
    resumes.

    Args:
        rgb: A folder of RGB frames, or one frame.
        thermal: A folder of thermal frames, or one frame. It may be the same folder as `rgb`.
        out: A new or empty folder for the transforms, masks and overlays. It appears only when it
            is complete.
        masks: A folder of mask images named after the RGB frames, or one mask for all of them.
            By default no masks are written.
        times: A CSV table of files and capture times, or two: the RGB camera's, then the thermal
            camera's. By default times come from file names or EXIF. Frames without times are
            paired by name.
        window: Try the RGB frames within this many seconds on each side, up to 48 of them, and no
            others. By default the 5 nearest are tried, and more if they do not match.
        offset: A first guess at how many seconds the thermal clock is ahead of the RGB clock.
        scales: The lowest and highest scale to search, in thermal pixels per RGB pixel. The
            default is 0.1 to 1, adjusted to the frame sizes.
        method: `structure` matches edge orientations. `template` is the normalised
            cross-correlation of arXiv 2509.19208, and trains a translator first unless `translated`
            is given. The default is `structure`, or `template` with `translated` alone.
        translated: A folder of RGB frames translated to thermal, under the RGB frames' names.
        retry: Try the frames that `structure` rejects again from a translation: that in
            `translated`, or else by a translator that it trains on the matched frames.
        device: Where a translator trains and runs: `auto`, `cpu`, `cuda` or `mps`.
        progress: Receives progress and notes.

    Returns:
        Each thermal frame's RGB partner, transform and confidence, and the clock offset.

    Raises:
        GapkitError: If an option is invalid, the frames share neither names nor times, no pair
            can be tried, or `out` holds other files.

    Example:
        >>> aligned = gapkit.align("rgb", "thermal", "aligned", masks="masks")
        >>> pair = aligned.pairs[0]
        >>> pair["status"], pair["mask"]
        ('matched', 'masks/0.png')
        >>> round(pair["transform"][0][0], 2)  # about the scale: thermal pixels per RGB pixel
        0.55
    """
    method = (method or ("template" if translated and not retry else "structure")).lower()
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if translated and method != "template" and not retry:
        raise GapkitError("--translated is for --method template or --retry")
    if retry and method != "structure":
        raise GapkitError("--retry is for --method structure")
    if scales and not (len(scales) == 2 and 0.005 <= scales[0] <= scales[1] <= 20):
        raise GapkitError("--scales takes the lowest and the highest, between 0.005 and 20")
    check_between("window", window or 0, 0, 10**6)
    tables = list(times) if isinstance(times, list | tuple) else [times]
    out, other_inputs = as_path(out), [masks, translated, *tables]
    check_outside(out, [as_path(path) for path in (rgb, thermal, *other_inputs) if path])  # type: ignore[arg-type]
    photographs, frames = find_rgb_and_thermal(rgb, thermal, other_inputs)  # type: ignore[arg-type]
    streams = Streams.from_samples(photographs, frames, tables, window)  # type: ignore[arg-type]
    mask_files = pair_masks(masks, streams.rgb) if masks else {}
    given_translations = _translation_paths(streams, translated) if translated else None
    paths = [sample.path for sample in (*streams.rgb, *streams.thermal, *mask_files.values())]
    files = file_states([*paths, *(given_translations or {}).values()])
    clocks = streams.rgb_times.tolist(), streams.thermal_times.tolist()
    settings = window, offset, scales, method, retry, masks and find_class_list(masks)
    identity = fingerprint(__version__, files, clocks, settings)

    def write(stage: Path) -> dict:
        progress.say(f"Frames are paired by {'time' if streams.timed else 'name'}")
        training = stage / "translated", streams, device, progress

        def to_retry(records: Sequence[Record]) -> dict[int, Path]:
            return given_translations or translate_rejected(*training, records)

        translations = None
        if method == "template":
            translations = given_translations or translate_all(*training, offset, scales)
        rgb_masks = read_masks(masks, mask_files, progress) if masks else None
        aligner = Aligner(streams, scales, rgb_masks, translations, stage)
        # The fits are tiny, and the workers already fill the cores.
        with threadpool_limits(1, "blas"):
            _align_and_write(aligner, offset, to_retry if retry else None, progress)
        return {}

    write_output(out, identity, write, lambda _: _is_complete(out))
    return Alignment.load(out)
