"""Registered pairs to train on: the frames that `align` matches, resampled to one grid."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from gapkit.datasets.sampling import spaced
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.thermal.io.values import as_grey
from gapkit.thermal.registration.aligner import Aligner, Record
from gapkit.thermal.registration.passes import align_frames
from gapkit.thermal.registration.streams import Streams
from gapkit.thermal.registration.warp import Warp, pixel_grid, scale_of, scaling
from gapkit.thermal.results import MATCHED

MIN_PAIRS, MAX_PAIRS = 6, 300

Registered = tuple[np.ndarray, np.ndarray]  # uint8 RGB and grey, pixel for pixel


def registered(streams: Streams, records: Sequence[Record], size: int) -> list[Registered]:
    """Each matched pair's overlap, at the scale of its RGB frame with a long side of `size`.

    With too few pairs to train on, there are none.
    """

    def resampled(frame: int) -> Registered:
        warp = Warp.from_dict(records[frame])
        rgb, thermal = streams.read_pair(frame, records[frame]["photograph"])
        (low, high), rgb_zoom = warp.overlap(rgb.size, thermal.size), size / max(rgb.size)
        zoom = rgb_zoom / scale_of(warp.matrix)
        sides = ((high - low) * zoom).round().clip(2).astype(int)
        points = cv2.transform(pixel_grid(sides), scaling((high - low) / sides, low)[:2])
        rgb_points = warp.to_rgb(points, thermal.size)
        return rgb.sample(rgb_points, rgb_zoom), as_grey(thermal.sample(points, zoom))

    matched = [n for n, record in enumerate(records) if record.get("status") == MATCHED]
    return (
        [*parallel_map(resampled, spaced(matched, MAX_PAIRS))] if len(matched) >= MIN_PAIRS else []
    )


def find_registered(
    streams: Streams,
    size: int,
    work: Path,
    progress: Progress,
    offset: float = 0,
    scales: Sequence[float] = (),
) -> list[Registered]:
    """Align a sample of the frames, and return those that match."""
    aligner = Aligner(streams.sampled(MAX_PAIRS), scales, None, None, work)
    with threadpool_limits(1, "blas"):
        records, _ = align_frames(aligner, offset, progress)
    return registered(aligner.streams, records, size)
