"""Parallel work. Decoders and torch release the GIL, so threads fill the cores."""

import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any

from gapkit.errors import BadFile, GapkitError

MAX_DEFAULT_WORKERS = 16

_serial = ContextVar("serial", default=False)


def worker_count() -> int:
    if chosen := os.environ.get("GAPKIT_WORKERS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise GapkitError(f"GAPKIT_WORKERS must be a positive whole number, got '{chosen}'")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_DEFAULT_WORKERS)


@contextmanager
def serial() -> Iterator[None]:
    """Inside it, `parallel_map` works on the calling thread."""
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 0, workers: int = 0
) -> Iterator[Result]:
    """Map on threads, in order. Work starts at once, and runs a bounded number of items ahead."""
    if _serial.get():
        return map(function, items)
    workers, remaining = workers or worker_count(), iter(items)
    pool = ThreadPoolExecutor(workers)
    first = islice(remaining, max(ahead, 3 * workers))
    pending: deque[Future[Result]] = deque(pool.submit(function, item) for item in first)

    def results() -> Iterator[Any]:
        try:
            yield None
            while pending:
                result = pending.popleft().result()
                pending.extend(pool.submit(function, item) for item in islice(remaining, 1))
                yield result
        finally:
            pool.shutdown(cancel_futures=True)

    next(started := results())  # Primed, so that dropping it runs `finally` and cancels.
    return started


def catch_bad_file[Item, Result](
    function: Callable[[Item], Result],
) -> Callable[[Item], Result | BadFile]:
    """Wrap `function` to return a `BadFile` error, so that one bad file does not stop a map."""

    def attempt(item: Item) -> Result | BadFile:
        try:
            return function(item)
        except BadFile as error:
            # A fresh error, as the traceback would keep the decoded pixels alive.
            return BadFile(error.path, error.cause)

    return attempt


def prefetch[Result](
    function: Callable[[int], Result], steps: range, workers: int, fork: bool
) -> Iterator[Result]:
    """Map in order, ahead of the consumer. `fork` uses processes, as a GPU outruns threads.

    Fork only in a `ChildProcess`: the fork of a process that has used Ray can crash.
    """
    if not workers:
        return map(function, steps)
    if not fork or sys.platform != "linux":
        return parallel_map(function, steps, workers=workers)
    from torch.utils.data import DataLoader

    options: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": "fork"}
    # A loader would crash if it collected this process's garbage, such as a library's thread pool.
    gc.freeze()
    try:
        return iter(DataLoader(steps, batch_size=None, collate_fn=function, **options))  # type: ignore[arg-type]
    finally:
        gc.unfreeze()
