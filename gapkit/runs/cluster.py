"""Work that may leave this machine: on its threads by default, and on Ray inside `cluster`."""

import hashlib
import logging
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from gapkit.errors import GapkitError
from gapkit.runs.parallel import chunks, parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRIES, TASKS_A_GPU = 3, 4
PASSED_ON = ("GAPKIT_CACHE", "HF_")  # the starts of environment variables

_connected: list[Any] = []  # Ray, while there is a cluster
_unpacked: dict[str, Callable] = {}  # in a worker: the last function, with all that it has loaded


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Calls inside it spread their work over the Ray cluster at `address`, if there is one.

    Every node needs gapkit, and must see the inputs and outputs at the same paths.
    """
    if not address:
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ModuleNotFoundError as error:
        raise GapkitError('Ray needs an extra: pip install ".[ray]" in gapkit\'s folder') from error
    if ours := not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise GapkitError(f"no Ray cluster answers at {address} ({cause})") from error
    _connected.append(ray)
    try:
        yield
    finally:
        _connected.pop()
        if ours:
            ray.shutdown()


def on_cluster() -> bool:
    return bool(_connected)


def _task(key: str, packed: bytes, place: tuple[Path, dict[str, str]], items: list) -> Any:
    """An error comes back as a value, so that the caller raises it as it was."""
    try:
        if not place[0].is_dir():
            raise GapkitError(f"a node does not see {place[0]}; run from a shared file system")
        os.chdir(place[0])
        os.environ.update(place[1], GAPKIT_WORKERS="1")
        if key not in _unpacked:
            _unpacked.clear()
            _unpacked[key] = pickle.loads(packed)
        return list(map(_unpacked[key], items))
    except (GapkitError, OSError) as error:
        return error


def _remotely(function: Callable, items: Iterable, batch: int, device: str) -> Iterator:
    [*_, ray], environment = (
        _connected,
        {k: v for k, v in os.environ.items() if k.startswith(PASSED_ON)},
    )
    resources, packed = ray.cluster_resources(), ray.cloudpickle.dumps(function)
    gpus = 1 / TASKS_A_GPU if device != "cpu" and resources.get("GPU") else 0
    task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_task)
    shared = hashlib.sha256(packed).hexdigest(), ray.put(packed), (Path.cwd(), environment)
    submitted = (task.remote(*shared, some) for some in chunks(items, batch))
    pending = deque(islice(submitted, 3 * max(int(resources.get("CPU", 1)), 1)))
    try:
        while pending:
            results = ray.get(pending.popleft())
            if isinstance(results, Exception):
                raise results
            pending.extend(islice(submitted, 1))
            yield from results
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise GapkitError(
            "a task killed its Ray worker on every try, perhaps for memory"
        ) from error
    finally:
        for unwanted in pending:
            ray.cancel(unwanted, force=True)


def distributed_map(
    function: Callable[[Item], Result], items: Iterable[Item], batch: int = 1, device: str = "cpu"
) -> Iterator[Result]:
    """Results in order. A task has `batch` items, and is run again if its worker dies."""
    return (
        _remotely(function, items, batch, device) if _connected else parallel_map(function, items)
    )
