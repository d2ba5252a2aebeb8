"""Errors that a user can act on. Each reads as one line that names the file and the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class GapkitError(Exception):
    """Bad input, or a missing dependency or device. The message is one line that says what to fix.

    Example:
        >>> try:
        ...     gapkit.inspect("nowhere")
        ... except gapkit.GapkitError as error:
        ...     print(error)
        nowhere: no such folder
    """


class BadFile(GapkitError):
    """A file that cannot be used. If it is one image of many, it is skipped."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, " ".join(str(cause).split()))
        self.path, self.cause = self.args

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def first_line(error: Exception) -> str:
    """Shorten a library's error, to quote it in a one-line message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]


def unknown(what: str, name: object, known: Iterable[str]) -> GapkitError:
    """Return the error for an unknown name, with the closest match or else all the choices."""
    choices = list(known)
    if close := get_close_matches(str(name), choices, n=1):
        return GapkitError(f"unknown {what} '{name}'; did you mean '{close[0]}'?")
    return GapkitError(f"unknown {what} '{name}'; choose from {', '.join(choices) or 'none'}")


def check_between(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise GapkitError(f"{name} must lie between {low:,} and {high:,}, got {value}")


class MissingWeights(GapkitError):
    """Published weights are not in the cache, and cannot be fetched."""

    @property
    def cause(self) -> str:
        return str(self).rpartition("; ")[0]
