"""Results kept between runs, one file each, so that runs can share the folder."""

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
TRIMS = 16  # while a store's worth is written


def folder() -> Path:
    return Path(os.environ.get("GAPKIT_CACHE") or user_cache_path("gapkit"))


def _entry(key: str, place: Path | None) -> Path:
    return (place or folder() / key[:2]) / key


def fetch(key: str, place: Path | None = None) -> bytes | None:
    """What was stored under `key`, unless it is missing or damaged."""
    with suppress(OSError):
        stored = _entry(key, place).read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None


def store(key: str, content: bytes, place: Path | None = None) -> None:
    # A full or read-only cache costs time, never a result.
    with suppress(OSError):
        atomic_write(_entry(key, place), hashlib.sha256(content).digest() + content)


def fetch_array(key: str, place: Path | None = None) -> np.ndarray | None:
    return np.load(io.BytesIO(stored)) if (stored := fetch(key, place)) else None


def store_array(key: str, values: np.ndarray, place: Path | None = None) -> None:
    np.save(content := io.BytesIO(), values)
    store(key, content.getvalue(), place)


@dataclass
class Store:
    """Arrays that show a user's pictures: for that user's eyes alone, and only the last used."""

    name: str
    most_bytes: int
    _until_trim: int = 0

    def _trim(self, place: Path) -> None:
        states = []
        for entry in place.iterdir():
            with suppress(OSError):  # Another run may be trimming too.
                states.append((entry.stat(), entry))
        room = self.most_bytes
        for state, entry in sorted(states, key=lambda one: -one[0].st_mtime_ns):
            if (room := room - state.st_size) < 0:
                entry.unlink(missing_ok=True)
        self._until_trim = self.most_bytes // TRIMS

    def get(self, key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        place = folder() / self.name
        if (values := fetch_array(key, place)) is not None:
            with suppress(OSError):
                os.utime(place / key)
            return values
        values = make()
        with suppress(OSError):
            place.mkdir(0o700, parents=True, exist_ok=True)
            store_array(key, values, place)
            self._until_trim -= values.nbytes
            if self._until_trim < 0:
                self._trim(place)
        return values


COPIES, THUMBNAILS = Store("copies", 2 * 10**9), Store("thumbnails", 10**9)
