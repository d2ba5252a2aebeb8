"""The passes over all frames: each alone, then from the rig's lens, then from its neighbours."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from gapkit.runs.cluster import distributed_map
from gapkit.runs.files import once
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.thermal.registration.aligner import Aligner, Record
from gapkit.thermal.registration.clock_offset import ClockEstimator, SegmentEstimate
from gapkit.thermal.registration.lens import Lens, estimate_lens
from gapkit.thermal.registration.sequence import SequenceSmoother
from gapkit.thermal.registration.warp import Warp
from gapkit.thermal.results import MATCHED, REJECTED

SEGMENT_FRAMES = 96  # consecutive frames that share one estimate of the clock offset
MAX_BATCH_FRAMES = 6  # consecutive frames in one task, which share their decoded candidates
WORK = ".work"  # the folder from which an interrupted call resumes

# From every frame's record, the translations of the rejected frames' RGB frames, by their index.
Translator = Callable[[Sequence[Record]], Mapping[int, Path]]


def _estimates(aligner: Aligner, offset: float) -> Iterator[tuple[int, SegmentEstimate]]:
    """Each frame, with the estimate for its segment."""
    estimator, count = ClockEstimator(aligner.streams, aligner.scales), len(aligner.streams.thermal)
    estimate, failures, segments = SegmentEstimate(offset), 0, max(round(count / SEGMENT_FRAMES), 1)
    for segment in range(segments):
        frames = range(count * segment // segments, count * (segment + 1) // segments)
        if aligner.translated is None:
            # Exponential backoff: search widely after 0, 1, 2, 4, 8... failures in a row.
            compute = partial(estimator.estimate, frames, estimate, widen=failures.bit_count() < 2)
            path = aligner.stage / WORK / f"survey-{segment}.json"
            estimate = SegmentEstimate(**once(path, lambda: asdict(compute())))  # noqa: B023
            failures = 0 if estimate.lags or estimate.pooled else failures + 1
        yield from ((frame, estimate) for frame in frames)


def _each_alone(
    aligner: Aligner, offset: float, progress: Progress
) -> tuple[list[Record], list[SegmentEstimate]]:
    work, count = aligner.stage / WORK, len(aligner.streams.thermal)

    def align(batch: Sequence[tuple[int, SegmentEstimate]]) -> list[tuple[Record, SegmentEstimate]]:
        return [
            (once(work / f"{frame}.json", partial(aligner.align_alone, frame, estimate)), estimate)
            for frame, estimate in batch
        ]

    batches = batched(_estimates(aligner, offset), min(MAX_BATCH_FRAMES, count // 32 + 1))
    results = (result for batch in distributed_map(align, batches) for result in batch)
    records, estimates = zip(*progress.track("aligning", results, count), strict=True)
    return list(records), list(estimates)


def _with_rig_lens(
    aligner: Aligner, records: list[Record], frames: Sequence[int], progress: Progress
) -> dict[int, Record]:
    """The records of one rig's frames after they are refined from its lens, if it has one."""
    work, sizes = aligner.stage / WORK, records[frames[0]]["sizes"]
    warps = {n: Warp.from_dict(records[n]) for n in frames if records[n]["status"] == MATCHED}

    def refine(chosen: Sequence[int], lens: Lens) -> list[Warp]:
        return [*parallel_map(lambda n: aligner.refined_from(lens, n, records[n])[0].warp, chosen)]

    if (lens := estimate_lens(warps, sizes, refine)) is None:
        return {}
    progress.say(
        f"The rig's lenses distort by up to {np.linalg.norm(lens, axis=-1).max():.0f} pixels"
    )

    def align(n: int) -> Record:
        return once(work / f"{n}-lens.json", partial(aligner.align_with_lens, n, records[n], lens))

    refined = progress.track("refining", parallel_map(align, frames), len(frames))
    return dict(zip(frames, refined, strict=True))


def _with_lenses(aligner: Aligner, records: list[Record], progress: Progress) -> list[Record]:
    """Frames of other sizes are from another rig."""
    rigs, refined = defaultdict(list), dict[int, Record]()
    for frame, record in enumerate(records):
        if "status" in record:
            rigs[str(record["sizes"])].append(frame)
    for frames in rigs.values():
        refined |= _with_rig_lens(aligner, records, frames, progress)
    return [refined.get(frame, record) for frame, record in enumerate(records)]


def _retried(aligner: Aligner, records: list[Record], translator: Translator) -> list[Record]:
    if not any(record.get("status") == REJECTED for record in records):
        return records
    translations = translator(records)

    def retry(frame: int) -> Record:
        record = records[frame]
        if record.get("status") != REJECTED or record["photograph"] not in translations:
            return record
        path = translations[record["photograph"]]
        compute = partial(aligner.align_with_translation, frame, record, path)
        return once(aligner.stage / WORK / f"{frame}-retried.json", compute)

    return list(parallel_map(retry, range(len(records))))


def align_frames(
    aligner: Aligner, offset: float, progress: Progress, translator: Translator | None = None
) -> tuple[list[Record], SequenceSmoother]:
    """Align every frame alone, and then again in the light of the others."""
    records, estimates = _each_alone(aligner, offset, progress)
    if use_others := aligner.translated is None:
        records = _with_lenses(aligner, records, progress)
    if translator:
        records = _retried(aligner, records, translator)
    smoother, count = SequenceSmoother(aligner.streams, records), len(records)

    def last_pass(frame: int) -> Record:
        record = records[frame]
        if (status := record.get("status")) != REJECTED:
            return smoother.smoothed(frame) if status == MATCHED and use_others else record
        prior = smoother.warp_prior(frame, estimates[frame]) if use_others else None
        compute = partial(aligner.align_with_prior, frame, record, prior)
        return once(aligner.stage / WORK / f"{frame}-helped.json", compute)

    return list(progress.track("pooling", parallel_map(last_pass, range(count)), count)), smoother
