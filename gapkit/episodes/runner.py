"""Running many trainings side by side, and keeping each as it ends."""

import io
import json
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Lock

import numpy as np
import psutil

from gapkit.errors import GapkitError
from gapkit.models.lesson import Lesson, Outcome
from gapkit.models.metrics import Score
from gapkit.runs.cluster import on_cluster, spread
from gapkit.runs.executor import worker_count
from gapkit.runs.files import write_whole
from gapkit.runs.progress import SILENT, Progress
from gapkit.runs.workers import Crashed, Worker

VERSION = 1
BYTES_A_WORKER = 2 * 2**30
GPU_BYTES_A_WORKER = 4 * 2**30
TIMED_SECONDS = 3
HOPELESS_AFTER = 6  # failures, with nothing finished


def _save(path: Path, outcome: Outcome) -> None:
    arrays = {
        f"{test}/{part}/{name}": values
        for test, score in outcome.scores.items()
        for part in ("by_class", "evidence")
        for name, values in getattr(score, part).items()
    }
    arrays["preview"] = np.frombuffer(outcome.preview, np.uint8)
    facts = json.dumps({"version": VERSION} | outcome.facts)
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, facts=facts, **arrays)
    write_whole(path, content.getvalue())


def _load(path: Path) -> Outcome | None:
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(path) as file,
    ):
        facts, scores = json.loads(file["facts"].item()), dict[str, Score]()
        for key in (key for key in file if "/" in key):
            test, part, name = key.split("/")
            getattr(scores.setdefault(test, Score({}, {})), part)[name] = file[key]
        preview = file["preview"].tobytes() if "preview" in file else b""
        return Outcome(scores, facts, None, preview) if facts.pop("version") == VERSION else None
    return None


def finished(keys: Iterable[str], folder: Path) -> dict[str, Outcome]:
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
    lessons: Mapping[str, Lesson], most: int, progress: Progress, unsaid: Lock
) -> Iterator[tuple[str, Outcome | Exception] | None]:
    """In the order in which they end, and None at least once a second."""
    with ExitStack() as stack:
        first, cores = stack.enter_context(Worker()), worker_count()
        device = next(iter(lessons.values())).course.device
        on_gpu = 0 if device == "cpu" else first.call(_room_on_gpu, device, progress=SILENT)
        room = psutil.virtual_memory().available // BYTES_A_WORKER
        # On a GPU, each training has a second core to prepare its batches.
        count = max(1, min(most, len(lessons), room, min(on_gpu, cores // 2) if on_gpu else cores))
        idle, stopped = SimpleQueue[Worker](), Event()
        # Closed last, when the workers are gone and its threads have nothing to wait for.
        threads = ThreadPoolExecutor(count)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for worker in [first, *(stack.enter_context(Worker()) for _ in range(count - 1))]:
            idle.put(worker)
        stack.callback(stopped.set)
        steps = (
            sum(one.course.steps * (1 + bool(one.unlabelled)) for one in lessons.values()) / count
        )

        def attempt(key: str) -> tuple[str, Outcome | Exception]:
            worker, estimate = idle.get(), _Estimate(steps, progress, unsaid)
            # One thread each, so that no result depends on the number of cores.
            course = replace(lessons[key].course, loaders=cores // count - 1 if on_gpu else 0)
            lesson = replace(lessons[key], course=course, threads=1)
            try:
                if stopped.is_set():
                    raise GapkitError("stopped")
                outcome = worker.call(lesson.run, progress=estimate)
                estimate.conclude(outcome.facts["seconds"] * len(lessons) / count)
                return key, outcome
            except Exception as error:  # A user's evaluator may raise anything.
                return key, error
            finally:
                idle.put(worker)

        running = {threads.submit(attempt, key) for key in lessons}
        while running:
            ended, running = wait(running, 1, FIRST_COMPLETED)
            yield from (future.result() for future in ended)
            yield None


def _on_cluster(
    lessons: Mapping[str, Lesson], *_: object
) -> Iterator[tuple[str, Outcome | Exception]]:
    def attempt(key: str) -> tuple[str, Outcome | Exception]:
        try:
            return key, replace(lessons[key], threads=1).run(SILENT)
        except Exception as error:  # A user's evaluator may raise anything.
            return key, error

    return spread(attempt, lessons, device=next(iter(lessons.values())).course.device)


def run_lessons(
    lessons: Mapping[str, Lesson], folder: Path, progress: Progress
) -> tuple[dict[str, Outcome], dict[str, str]]:
    """What finished, now or before, and why each of the rest failed."""
    done = finished(lessons, folder)
    todo = {key: lesson for key, lesson in lessons.items() if key not in done}
    progress.say(
        f"{len(lessons)} trainings" + f", of which {len(done)} are already done" * bool(done)
    )
    failed: dict[str, str] = {}
    unsaid, total, crashed = Lock(), len(todo), dict[str, Lesson]()
    # What ran out of memory beside others gets another try alone.
    for some, most in ((todo, worker_count()), (crashed, 1)):
        attempts = _on_cluster if on_cluster() else _attempts
        for attempt in attempts(some, most, progress, unsaid) if some else []:
            if attempt is None:
                progress.advance("trainings", total - len(lessons) + len(done) + len(failed), total)
                continue
            key, result = attempt
            if isinstance(result, Outcome):
                _save(folder / f"{key}.npz", result)
                done[key] = result
            elif isinstance(result, Crashed) and some is todo:
                crashed[key] = lessons[key]
                continue
            else:
                kind = "" if isinstance(result, GapkitError) else f"{type(result).__name__}: "
                failed[key] = f"{kind}{result}"
                if not done and len(failed) >= min(HOPELESS_AFTER * worker_count(), total):
                    raise GapkitError(failed[key]) from result
            progress.advance("trainings", total - len(lessons) + len(done) + len(failed), total)
    return done, failed
