"""Running many trainings side by side, and keeping each as it ends."""

import io
import json
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np
import psutil

from gapkit.errors import GapkitError
from gapkit.runs.cluster import distributed_map, on_cluster
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import worker_count
from gapkit.runs.processes import ChildProcess, Crashed, process_map
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.metrics import Score
from gapkit.training.job import TrainingJob, TrainingResult

VERSION = 1
BYTES_A_WORKER = 2 * 2**30
GPU_BYTES_A_WORKER = 4 * 2**30
TIMED_SECONDS = 3
HOPELESS_AFTER = 6  # failures, with nothing finished


def _save(path: Path, outcome: TrainingResult) -> None:
    arrays = {
        f"{test}/{part}/{name}": values
        for test, score in outcome.scores.items()
        for part in ("by_class", "evidence")
        for name, values in getattr(score, part).items()
    }
    arrays["preview"] = np.frombuffer(outcome.preview, np.uint8)
    facts = json.dumps({"version": VERSION} | outcome.facts)
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, facts=facts, **arrays)
    atomic_write(path, content.getvalue())


def _load(path: Path) -> TrainingResult | None:
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(path) as file,
    ):
        facts, scores = json.loads(file["facts"].item()), dict[str, Score]()
        for key in (key for key in file if "/" in key):
            test, part, name = key.split("/")
            getattr(scores.setdefault(test, Score({}, {})), part)[name] = file[key]
        preview = file["preview"].tobytes() if "preview" in file else b""
        return (
            TrainingResult(scores, facts, None, preview)
            if facts.pop("version") == VERSION
            else None
        )
    return None


def finished(keys: Iterable[str], folder: Path) -> dict[str, TrainingResult]:
    return {key: outcome for key in keys if (outcome := _load(folder / f"{key}.npz"))}


def _room_on_gpu(name: str, _: Progress) -> int:
    """How many trainings the device has memory for; 0 for a CPU."""
    import torch

    from gapkit.runs.devices import pick_device

    if (device := pick_device(name)).type != "cuda":
        return int(device.type != "cpu")
    return max(torch.cuda.mem_get_info(device)[0] // GPU_BYTES_A_WORKER, 1)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds / 10), 1) * 10} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


class _Estimate(Progress):
    """Times the first steps of a training, and says once how long all of them will take."""

    def __init__(self, steps: float, progress: Progress, unsaid: Lock) -> None:
        self.steps, self.progress, self.unsaid = steps, progress, unsaid
        self.first: tuple[float, int] | None = None

    def advance(self, task: str, done: int, total: int) -> None:
        if task == "training" and done > min(
            total // 3, 8
        ):  # The first steps decode pictures and choose kernels.
            self.first = self.first or (time.monotonic(), done)
            elapsed, timed = time.monotonic() - self.first[0], done - self.first[1]
            if timed and (elapsed > TIMED_SECONDS or done == total):
                self.conclude(1.15 * elapsed / timed * self.steps)

    def conclude(self, seconds: float) -> None:
        if self.unsaid.acquire(blocking=False):
            self.progress.say(f"Estimated time: {duration(seconds)}")


def _attempts(
    jobs: Mapping[str, TrainingJob], most: int, progress: Progress, unsaid: Lock
) -> Iterator[tuple[str, TrainingResult | Exception] | None]:
    """In the order in which they end, and None at least once a second."""
    with ExitStack() as stack:
        first, cores = stack.enter_context(ChildProcess()), worker_count()
        device = next(iter(jobs.values())).course.device
        on_gpu = 0 if device == "cpu" else first.call(_room_on_gpu, device, progress=SILENT)
        room = psutil.virtual_memory().available // BYTES_A_WORKER
        # On a GPU, each training has a second core to prepare its batches.
        count = max(1, min(most, len(jobs), room, min(on_gpu, cores // 2) if on_gpu else cores))
        children = [first, *(stack.enter_context(ChildProcess()) for _ in range(count - 1))]
        steps = sum(job.course.steps * (1 + bool(job.unlabelled)) for job in jobs.values()) / count

        def run(child: ChildProcess, key: str) -> TrainingResult:
            estimate = _Estimate(steps, progress, unsaid)
            course = replace(jobs[key].course, loaders=cores // count - 1 if on_gpu else 0)
            # One thread each, so that no result depends on the number of cores.
            result = child.call(replace(jobs[key], course=course, threads=1).run, progress=estimate)
            estimate.conclude(result.facts["seconds"] * len(jobs) / count)
            return result

        yield from process_map(run, jobs, children)


def _on_cluster(
    jobs: Mapping[str, TrainingJob], *_: object
) -> Iterator[tuple[str, TrainingResult | Exception]]:
    def attempt(key: str) -> tuple[str, TrainingResult | Exception]:
        try:
            return key, replace(jobs[key], threads=1).run(SILENT)
        except Exception as error:  # A user's evaluator may raise anything.
            return key, error

    return distributed_map(attempt, jobs, device=next(iter(jobs.values())).course.device)


def run_jobs(
    jobs: Mapping[str, TrainingJob], folder: Path, progress: Progress
) -> tuple[dict[str, TrainingResult], dict[str, str]]:
    """What finished, now or before, and why each of the rest failed."""
    done = finished(jobs, folder)
    todo = {key: job for key, job in jobs.items() if key not in done}
    progress.say(f"{len(jobs)} trainings" + f", of which {len(done)} are already done" * bool(done))
    failed: dict[str, str] = {}
    unsaid, total, crashed = Lock(), len(todo), dict[str, TrainingJob]()
    # What ran out of memory beside others gets another try alone.
    for some, most in ((todo, worker_count()), (crashed, 1)):
        attempts = _on_cluster if on_cluster() else _attempts
        for attempt in attempts(some, most, progress, unsaid) if some else []:
            if attempt is None:
                progress.advance("trainings", total - len(jobs) + len(done) + len(failed), total)
                continue
            key, result = attempt
            if isinstance(result, TrainingResult):
                _save(folder / f"{key}.npz", result)
                done[key] = result
            elif isinstance(result, Crashed) and some is todo:
                crashed[key] = jobs[key]
                continue
            else:
                kind = "" if isinstance(result, GapkitError) else f"{type(result).__name__}: "
                failed[key] = f"{kind}{result}"
                if not done and len(failed) >= min(HOPELESS_AFTER * worker_count(), total):
                    raise GapkitError(failed[key]) from result
            progress.advance("trainings", total - len(jobs) + len(done) + len(failed), total)
    return done, failed
