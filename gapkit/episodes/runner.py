"""Running training jobs in parallel, and saving each result as it finishes."""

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
RAM_BYTES_PER_JOB = 2 * 2**30
GPU_BYTES_PER_JOB = 4 * 2**30
TIMED_SECONDS = 3
MAX_FAILURES_PER_WORKER = 6  # the run stops at this many, if no job has succeeded


def _save(path: Path, result: TrainingResult) -> None:
    arrays = {
        f"{test}/{part}/{name}": values
        for test, score in result.scores.items()
        for part in ("by_class", "evidence")
        for name, values in getattr(score, part).items()
    }
    arrays["preview"] = np.frombuffer(result.preview, np.uint8)
    facts = json.dumps({"version": VERSION} | result.facts)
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
        if facts.pop("version") == VERSION:
            return TrainingResult(scores, facts, None, preview)
    return None


def finished(keys: Iterable[str], folder: Path) -> dict[str, TrainingResult]:
    """Load the stored results of those jobs that have one."""
    return {key: result for key in keys if (result := _load(folder / f"{key}.npz"))}


def _gpu_capacity(name: str, _: Progress) -> int:
    """Return how many jobs fit in the device's memory at once, or 0 for a CPU."""
    import torch

    from gapkit.runs.devices import pick_device

    if (device := pick_device(name)).type != "cuda":
        return int(device.type != "cpu")
    return max(torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_JOB, 1)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds / 10), 1) * 10} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


class _TimeEstimate(Progress):
    """Times a job's first steps, and announces the total time. All jobs share the lock."""

    def __init__(self, steps: float, progress: Progress, announced: Lock) -> None:
        self.steps, self.progress, self.announced = steps, progress, announced
        self.first: tuple[float, int] | None = None

    def advance(self, task: str, done: int, total: int) -> None:
        # The first steps are slower, as they decode images and select kernels.
        if task == "training" and done > min(total // 3, 8):
            self.first = self.first or (time.monotonic(), done)
            elapsed, timed = time.monotonic() - self.first[0], done - self.first[1]
            if timed and (elapsed > TIMED_SECONDS or done == total):
                self.announce(1.15 * elapsed / timed * self.steps)

    def announce(self, seconds: float) -> None:
        if self.announced.acquire(blocking=False):  # Never released, so it is said once.
            self.progress.say(f"Estimated time: {duration(seconds)}")


def _run_locally(
    jobs: Mapping[str, TrainingJob], max_parallel: int, progress: Progress, announced: Lock
) -> Iterator[tuple[str, TrainingResult | Exception] | None]:
    """Yield each job's key and result as it finishes, and None at least once a second."""
    with ExitStack() as stack:
        first, cores = stack.enter_context(ChildProcess()), worker_count()
        device = next(iter(jobs.values())).course.device
        gpu_capacity = 0 if device == "cpu" else first.call(_gpu_capacity, device, progress=SILENT)
        ram_capacity = psutil.virtual_memory().available // RAM_BYTES_PER_JOB
        # On a GPU, each job needs a second core to prepare its batches.
        device_capacity = min(gpu_capacity, cores // 2) if gpu_capacity else cores
        count = max(1, min(max_parallel, len(jobs), ram_capacity, device_capacity))
        children = [first, *(stack.enter_context(ChildProcess()) for _ in range(count - 1))]
        steps = sum(job.total_steps for job in jobs.values()) / count

        def run(child: ChildProcess, key: str) -> TrainingResult:
            estimate = _TimeEstimate(steps, progress, announced)
            course = replace(jobs[key].course, loaders=cores // count - 1 if gpu_capacity else 0)
            # One thread each, so that no result depends on the number of cores.
            result = child.call(replace(jobs[key], course=course, threads=1).run, progress=estimate)
            estimate.announce(result.facts["seconds"] * len(jobs) / count)
            return result

        yield from process_map(run, jobs, children)


def _run_on_cluster(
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
    """Run the jobs that have no stored result. Return all results, and each failure's message."""
    done = finished(jobs, folder)
    todo = {key: job for key, job in jobs.items() if key not in done}
    progress.say(f"{len(jobs)} trainings" + f", of which {len(done)} are already done" * bool(done))
    failed: dict[str, str] = {}
    announced, total, crashed = Lock(), len(todo), dict[str, TrainingJob]()

    def advance() -> None:
        progress.advance("trainings", total - len(jobs) + len(done) + len(failed), total)

    # A job that crashed may have run out of memory beside the others, so it is retried alone.
    for queue, max_parallel in ((todo, worker_count()), (crashed, 1)):
        run = _run_on_cluster if on_cluster() else _run_locally
        for attempt in run(queue, max_parallel, progress, announced) if queue else []:
            if attempt is None:
                advance()
                continue
            key, result = attempt
            if isinstance(result, TrainingResult):
                _save(folder / f"{key}.npz", result)
                done[key] = result
            elif isinstance(result, Crashed) and queue is todo:
                crashed[key] = jobs[key]
                continue
            else:
                kind = "" if isinstance(result, GapkitError) else f"{type(result).__name__}: "
                failed[key] = f"{kind}{result}"
                if not done and len(failed) >= min(MAX_FAILURES_PER_WORKER * worker_count(), total):
                    raise GapkitError(failed[key]) from result
            advance()
    return done, failed
