"""Distributed work: on local threads by default, and on Ray inside `cluster`."""

import hashlib
import logging
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, islice
from pathlib import Path
from typing import Any

from gapkit.errors import GapkitError
from gapkit.runs.parallel import parallel_map

RETRIES, TASKS_PER_GPU = 3, 4
FORWARDED_ENV_PREFIXES = ("GAPKIT_CACHE", "HF_")

_connected: list[Any] = []  # the `ray` module, while inside `cluster`
_unpickled: dict[str, Callable] = {}  # in a Ray worker: the last function, with its loaded models


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Distribute the gapkit calls inside this context over a Ray cluster.

    It applies to `measure`, `select`, `search`, `apply`, `evaluate` and `align`. Every node needs
    the same gapkit, and must see the working folder, inputs and outputs at the same paths.

    Args:
        address: The head node, as `HOST:PORT`. With None, the work stays on this machine.

    Yields:
        Nothing. On exit it disconnects, unless Ray was already connected.

    Raises:
        GapkitError: If Ray is not installed, or no cluster answers.

    Example:
        >>> address = None  # on a cluster, such as "head:6379"
        >>> with gapkit.cluster(address):
        ...     gapkit.apply("recipe.yaml", "renders", "distributed").images
        12
    """
    if not address:
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ModuleNotFoundError as error:
        raise GapkitError('Ray needs an extra: pip install ".[ray]" in gapkit\'s folder') from error
    if owns_connection := not ray.is_initialized():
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
        if owns_connection:
            ray.shutdown()


def on_cluster() -> bool:
    return bool(_connected)


def _task(key: str, pickled: bytes, context: tuple[Path, dict[str, str]], items: list) -> Any:
    """Run in a Ray worker. An error is returned, so that the caller can raise it unwrapped."""
    folder, environment = context
    try:
        if not folder.is_dir():
            raise GapkitError(f"a node does not see {folder}; run from a shared file system")
        os.chdir(folder)
        os.environ.update(environment, GAPKIT_WORKERS="1")
        if key not in _unpickled:
            _unpickled.clear()
            _unpickled[key] = pickle.loads(pickled)
        return list(map(_unpickled[key], items))
    except (GapkitError, OSError) as error:
        return error


def _ray_map(function: Callable, items: Iterable, batch: int, device: str) -> Iterator:
    ray = _connected[-1]
    environment = {k: v for k, v in os.environ.items() if k.startswith(FORWARDED_ENV_PREFIXES)}
    resources, pickled = ray.cluster_resources(), ray.cloudpickle.dumps(function)
    gpus = 1 / TASKS_PER_GPU if device != "cpu" and resources.get("GPU") else 0
    task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_task)
    shared = hashlib.sha256(pickled).hexdigest(), ray.put(pickled), (Path.cwd(), environment)
    submitted = (task.remote(*shared, chunk) for chunk in batched(items, batch))
    pending = deque(islice(submitted, 3 * max(int(resources.get("CPU", 1)), 1)))
    try:
        while pending:
            results = ray.get(pending.popleft())
            if isinstance(results, Exception):
                raise results
            pending.extend(islice(submitted, 1))
            yield from results
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise GapkitError("a Ray worker died on every retry, possibly out of memory") from error
    finally:
        for future in pending:
            ray.cancel(future, force=True)


def distributed_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], batch: int = 1, device: str = "cpu"
) -> Iterator[Result]:
    """Map in order, on Ray or else on threads. A Ray task has `batch` items, and is retried."""
    if on_cluster():
        return _ray_map(function, items, batch, device)
    return parallel_map(function, items)
