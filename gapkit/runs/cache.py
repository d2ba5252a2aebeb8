"""The on-disk cache. Each entry is one file, so concurrent runs can share the folder."""

import hashlib
import io
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from gapkit.runs.files import atomic_write

CHECKSUM_BYTES = 32
EVICTION_CHECKS = 16  # per `max_bytes` written


def folder() -> Path:
    return Path(os.environ.get("GAPKIT_CACHE") or user_cache_path("gapkit"))


def _entry(key: str, directory: Path | None) -> Path:
    return (directory or folder() / key[:2]) / key


def fetch(key: str, directory: Path | None = None) -> bytes | None:
    """Return the bytes stored under `key`, or None if they are missing or corrupt."""
    with suppress(OSError):
        stored = _entry(key, directory).read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None


def store(key: str, content: bytes, directory: Path | None = None) -> None:
    # A full or read-only cache must not fail the run.
    with suppress(OSError):
        atomic_write(_entry(key, directory), hashlib.sha256(content).digest() + content)


def fetch_array(key: str, directory: Path | None = None) -> np.ndarray | None:
    return np.load(io.BytesIO(stored)) if (stored := fetch(key, directory)) else None


def store_array(key: str, values: np.ndarray, directory: Path | None = None) -> None:
    np.save(content := io.BytesIO(), values)
    store(key, content.getvalue(), directory)


@dataclass
class Store:
    """An LRU cache of image arrays. Only its owner can read it, as it shows their images."""

    name: str
    max_bytes: int
    _bytes_until_check: int = 0

    def _evict(self, directory: Path) -> None:
        entries = []
        for entry in directory.iterdir():
            with suppress(OSError):  # Another run may be evicting too.
                entries.append((entry.stat(), entry))
        free_bytes = self.max_bytes
        for stat, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime_ns):
            if (free_bytes := free_bytes - stat.st_size) < 0:
                entry.unlink(missing_ok=True)
        self._bytes_until_check = self.max_bytes // EVICTION_CHECKS

    def get(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        directory = folder() / self.name
        if (values := fetch_array(key, directory)) is not None:
            with suppress(OSError):
                os.utime(directory / key)
            return values
        values = compute()
        with suppress(OSError):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            store_array(key, values, directory)
            self._bytes_until_check -= values.nbytes
            if self._bytes_until_check < 0:
                self._evict(directory)
        return values


COPIES, THUMBNAILS = Store("copies", 2 * 10**9), Store("thumbnails", 10**9)
