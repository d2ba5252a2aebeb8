"""Child processes for long jobs, which isolate crashes and libraries that monkey-patch others."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing import Pipe
from queue import SimpleQueue
from typing import Any, Self

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor
from tqdm import tqdm

from gapkit.errors import GapkitError
from gapkit.runs.progress import Progress


class Crashed(GapkitError):
    """The process died, or ran out of memory."""


class _Relay(Progress):
    """Forwards progress from the child to the parent."""

    pipe: Any = None

    def advance(self, task: str, done: int, total: int) -> None:
        self.pipe.send(("advance", task, done, total))

    def say(self, line: str) -> None:
        self.pipe.send(("say", line))


def _start(pipe: Any, parent: int) -> None:
    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            # A killed process is a zombie until it is reaped, which `wait` would wait for.
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    _Relay.pipe = pipe
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which leaks when a child is killed.
    os.dup2(2, 1)  # The parent's stdout is for its result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _call[Result](function: Callable[..., Result], arguments: tuple) -> Result:
    try:
        return function(*arguments, _Relay())
    except Exception as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error):
            raise Crashed("out of memory; lower --batch-size or --size") from None
        raise


class ChildProcess:
    """One process, started at the first call, and again after a crash."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._inbox, self._outbox = Pipe(duplex=False)

    def call[Result](
        self, function: Callable[..., Result], *arguments: Any, progress: Progress
    ) -> Result:
        """Run `function(*arguments, progress)` in the child, and wait for its result."""
        # loky would mistake the cache of decoded images for a leak, and restart the process.
        environment = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
        # Some backbones need a gradient that MPS has no kernel for.
        environment["PYTORCH_ENABLE_MPS_FALLBACK"] = "1"
        self._executor = self._executor or ProcessPoolExecutor(
            1, initializer=_start, initargs=(self._outbox, os.getpid()), env=environment
        )
        future = self._executor.submit(_call, function, arguments)
        while True:
            finished = wait([future], timeout=0.1).done
            while self._inbox.poll():
                hook, *values = self._inbox.recv()
                getattr(progress, hook)(*values)
            if finished:
                break
        try:
            return future.result()
        except BrokenProcessPool as error:
            self.close()
            raise Crashed("its process died, possibly out of memory") from error

    def close(self) -> None:
        if executor := self._executor:
            self._executor = None
            executor.shutdown(kill_workers=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def process_map[Item, Result](
    call: Callable[[ChildProcess, Item], Result],
    items: Iterable[Item],
    children: Sequence[ChildProcess],
) -> Iterator[tuple[Item, Result | Exception] | None]:
    """Run each item in an idle child, and yield it with its result or error as it finishes.

    It also yields None at least once a second, so that the caller can show progress.
    """
    idle, stopped = SimpleQueue[ChildProcess](), threading.Event()
    threads = ThreadPoolExecutor(len(children))
    for child in children:
        idle.put(child)

    def attempt(item: Item) -> tuple[Item, Result | Exception]:
        child = idle.get()
        try:
            return item, GapkitError("stopped") if stopped.is_set() else call(child, item)
        except Exception as error:  # A user's evaluator may raise anything.
            return item, error
        finally:
            idle.put(child)

    try:
        running = {threads.submit(attempt, item) for item in items}
        while running:
            ended, running = wait(running, 1, FIRST_COMPLETED)
            yield from (future.result() for future in ended)
            yield None
    finally:
        stopped.set()
        threads.shutdown(wait=False, cancel_futures=True)
