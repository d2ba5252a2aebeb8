"""Atomic writes, content hashes, and checks that keep output out of the input folders."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from gapkit.errors import BadFile, GapkitError

PathLike = str | os.PathLike[str]

MIN_CACHED_AGE_S = 3  # a newer file could change again without changing its timestamps


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def atomic_write(path: Path, content: bytes | str | Iterator[str]) -> None:
    """Write through a temporary file, so that readers never see a partial one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            for part in [content] if isinstance(content, bytes | str) else content:
                file.write(part.encode() if isinstance(part, str) else part)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def once(record: Path, compute: Callable[[], Any]) -> Any:
    """Compute a JSON value and save it in `record`, or load it if an earlier run did."""
    if not record.exists():
        atomic_write(record, json.dumps(compute()))
    return json.loads(record.read_bytes())


def _digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


_cached_digest = lru_cache(2**15)(_digest)


def file_digest(path: Path) -> str:
    """Return a hash of a file's content, cached within the process unless the file is very new."""
    try:
        state = path.stat()
        cacheable = time.time() - state.st_ctime > MIN_CACHED_AGE_S
        cache_key = state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
        return (_cached_digest if cacheable else _digest)(path, *cache_key)
    except OSError as error:
        raise BadFile(path, error.strerror) from error


def file_states(paths: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """Return each file's path, size and modification time, to detect changes without reading."""
    states = ((path, path.stat()) for path in paths if path.exists())
    return [(path, state.st_size, state.st_mtime_ns) for path, state in states]


def _json_value(part: Any) -> Any:
    """Convert for hashing. Never use `repr`: it includes class names and truncates arrays."""
    if isinstance(part, os.PathLike):
        return os.fspath(part)
    if is_dataclass(part):
        return [getattr(part, field.name) for field in fields(part)]
    if hasattr(part, "tolist"):
        return part.tolist()
    raise TypeError(f"a {type(part).__name__} has no explicit values to hash")


def fingerprint(*parts: object) -> str:
    """Hash JSON values, paths, arrays, and the field values of dataclasses."""
    return hashlib.sha256(json.dumps(parts, default=_json_value).encode()).hexdigest()[:32]


def enclosing(path: Path, folders: Iterable[Path]) -> Path | None:
    """Return the first of `folders` that contains `path`, or None."""
    return next((f for f in folders if path.resolve().is_relative_to(f.resolve())), None)


def check_outside(out: Path, inputs: Iterable[Path]) -> None:
    if folder := enclosing(out, inputs):
        raise GapkitError(f"{out} lies inside the input folder {folder}; choose another --out")
    if out.exists() and not out.is_dir():
        raise GapkitError(f"{out} is a file; --out takes a folder")
