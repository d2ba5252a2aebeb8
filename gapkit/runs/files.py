"""Writing files whole, and never into the user's input."""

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

SETTLED_S = 3


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def atomic_write(path: Path, content: bytes | str | Iterator[str]) -> None:
    """Readers see the old file or the new one, never a part."""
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
    """A result that JSON can hold, computed unless an interrupted run left it in `record`."""
    if not record.exists():
        atomic_write(record, json.dumps(compute()))
    return json.loads(record.read_bytes())


def _digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


_remembered_digest = lru_cache(2**15)(_digest)


def file_digest(path: Path) -> str:
    """Read once in a process, unless the file is so new that its clock might miss a change."""
    try:
        state = path.stat()
        settled = time.time() - state.st_ctime > SETTLED_S
        marks = state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
        return (_remembered_digest if settled else _digest)(path, *marks)
    except OSError as error:
        raise BadFile(path, error.strerror) from error


def file_states(paths: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """What changes when a file does, without reading it."""
    return [(p, p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.exists()]


def _values(part: Any) -> Any:
    """Never a `repr`, which changes with a class's name and abridges arrays."""
    if isinstance(part, os.PathLike):
        return os.fspath(part)
    if is_dataclass(part):
        return [getattr(part, field.name) for field in fields(part)]
    if hasattr(part, "tolist"):
        return part.tolist()
    raise TypeError(f"a {type(part).__name__} has no explicit values to hash")


def fingerprint(*parts: object) -> str:
    """A hash of JSON values, paths, arrays, and the field values of dataclasses."""
    return hashlib.sha256(json.dumps(parts, default=_values).encode()).hexdigest()[:32]


def enclosing(path: Path, folders: Iterable[Path]) -> Path | None:
    """The first of `folders` that holds `path`."""
    return next((f for f in folders if path.resolve().is_relative_to(f.resolve())), None)


def check_outside(out: Path, inputs: Iterable[Path]) -> None:
    if folder := enclosing(out, inputs):
        raise GapkitError(f"{out} lies inside the input folder {folder}; choose another --out")
    if out.exists() and not out.is_dir():
        raise GapkitError(f"{out} is a file; --out takes a folder")
