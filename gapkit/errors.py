"""Errors that a user can act on. Each reads as one line that names the file and the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class GapkitError(Exception):
    """Bad input, or something missing from the machine."""


class BadFile(GapkitError):
    """A file that cannot be used. Where it is one image of many, the others go on."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, " ".join(str(cause).split()))
        self.path, self.cause = self.args

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def first_line(error: Exception) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]


def unknown(what: str, name: object, known: Iterable[str]) -> GapkitError:
    choices = list(known)
    if close := get_close_matches(str(name), choices, n=1):
        return GapkitError(f"unknown {what} '{name}'; did you mean '{close[0]}'?")
    return GapkitError(f"unknown {what} '{name}'; choose from {', '.join(choices) or 'none'}")


def check_between(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise GapkitError(f"{name} must lie between {low:,} and {high:,}, got {value}")
