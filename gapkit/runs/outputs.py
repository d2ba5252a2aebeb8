"""Output folders that are locked, resumable, and never overwrite a user's files."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gapkit.errors import GapkitError
from gapkit.runs.files import atomic_write
from gapkit.runs.progress import Progress

LOCK = ".gapkit-lock"
# Marks a folder as gapkit's output, so that it is never read back as part of an input.
OUTPUT_RECORD = "gapkit.json"


@contextmanager
def locked(folder: Path, out: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise GapkitError(f"another gapkit is writing {out}") from error
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Run:
    """A folder of results. Each distinct job keeps its own state in `studies/`."""

    folder: Path
    state: Path
    progress: Progress

    def _would_lose(self, path: Path, name: str, content: bytes) -> bool:
        """Whether overwriting `path` would lose content that has no copy in `studies/`."""
        if not path.exists() or (present := path.read_bytes()) == content:
            return False
        return all(copy.read_bytes() != present for copy in self.state.parent.glob(f"*/{name}"))

    def publish(self, name: str, result: str | bytes) -> Path:
        """Write a result. An existing file with no copy in `studies/` is renamed first."""
        content, path = result.encode() if isinstance(result, str) else result, self.folder / name
        keep_old = self._would_lose(path, name, content)
        atomic_write(self.state / name, content)
        if keep_old:
            names = (path.with_stem(f"{path.stem}-old-{number}") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            self.progress.say(f"The earlier {path} is now {kept.name}")
        atomic_write(path, content)
        return path

    def publish_editable(self, name: str, text: str) -> Path:
        """Write a file that users edit. If the existing one was edited, use a numbered name."""
        path, numbers = self.folder / name, count(2)
        while self._would_lose(path, name, text.encode()):
            path = (self.folder / name).with_stem(f"{Path(name).stem}-{next(numbers)}")
        atomic_write(self.state / name, text)
        atomic_write(path, text)
        return path


@contextmanager
def open_run(folder: Path, job: str, progress: Progress) -> Iterator[Run]:
    with locked(folder, folder):
        state = folder / "studies" / job[:12]
        state.mkdir(parents=True, exist_ok=True)
        yield Run(folder, state, progress)


@contextmanager
def _staged(out: Path, job: str) -> Iterator[Path]:
    """Yield a hidden folder that becomes `out` on success. A rerun of the job resumes in it."""
    # A folder that already exists may be a mount or someone's working folder: fill it in place.
    in_place = out.exists()
    staging = (out if in_place else out.parent) / f".{out.name}.gapkit-partial"
    if in_place and any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise GapkitError(f"{out} already holds files; choose a new or empty folder")
    stage = staging / job
    with locked(staging, out):
        for abandoned in set(staging.iterdir()) - {stage, staging / LOCK}:
            shutil.rmtree(abandoned)
        for draft in stage.rglob(".*.draft"):
            draft.unlink()
        try:
            yield stage
            if in_place:
                for entry in sorted(stage.iterdir(), key=lambda entry: entry.name == OUTPUT_RECORD):
                    entry.rename(out / entry.name)
                stage.rmdir()
            else:
                stage.rename(out)
        finally:
            if not stage.exists():
                shutil.rmtree(staging, ignore_errors=True)


def _receipt(out: Path, job: str) -> dict | None:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        if (receipt := json.loads((out / OUTPUT_RECORD).read_bytes())).pop("job") == job:
            return receipt
    return None


def write_output(
    out: Path,
    job: str,
    write: Callable[[Path], dict],
    is_whole: Callable[[dict], bool] = lambda facts: True,
) -> dict:
    """Have `write` fill a hidden folder, move that to `out`, and return what `write` returned.

    An interrupted job finds its files in that folder. A finished job is not run again, provided
    that `is_whole` accepts the facts stored in its receipt.
    """
    if (facts := _receipt(out, job)) is not None and is_whole(facts):
        return facts
    with _staged(out, job) as stage:
        facts = write(stage)
        atomic_write(stage / OUTPUT_RECORD, json.dumps({"job": job} | facts, indent=2))
    return facts


def count_files(folder: Path) -> int:
    return sum(map(Path.is_file, folder.rglob("*")))
