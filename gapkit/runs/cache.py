"""Small results kept between runs, one file each, so that runs can share the folder."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gapkit.runs.files import write_whole

CHECKSUM_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("GAPKIT_CACHE") or user_cache_path("gapkit"))


def _entry(key: str) -> Path:
    return folder() / key[:2] / key


def fetch(key: str) -> bytes | None:
    """What was stored under `key`, unless it is missing or damaged."""
    with suppress(OSError):
        stored = _entry(key).read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None


def store(key: str, content: bytes) -> None:
    # A full or read-only cache costs time, never a result.
    with suppress(OSError):
        write_whole(_entry(key), hashlib.sha256(content).digest() + content)
