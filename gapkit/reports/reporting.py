"""Writing the page of a result, or drawing a stored one again."""

import os
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from gapkit import __version__
from gapkit.errors import BadFile, GapkitError
from gapkit.reports.page import DATA, HTML, Page
from gapkit.runs.files import PathLike, as_path, fingerprint
from gapkit.runs.manifest import RUNS

# By the result's class, and loaded on use: a quick command should not wait for another's imports.
PAGES = {
    "Inspection": ("datasets", "of_inspection"),
    "Measurement": ("gaps", "of_measurement"),
    "SearchResult": ("gaps", "of_search"),
    "Evaluation": ("accuracy", "of_evaluation"),
    "Alignment": ("thermal", "of_alignment"),
    "Translation": ("thermal", "of_translation"),
    "Temperatures": ("thermal", "of_temperatures"),
}


def folder_for(result: Any) -> Path:
    if command := {"Measurement": "measure", "Inspection": "inspect"}.get(type(result).__name__):
        return RUNS / f"{command}-{fingerprint(result.to_dict())[:8]}"
    if type(result).__name__ == "Temperatures":
        return result.out.with_name(f"{result.out.stem}-report")
    return getattr(result, "run", None) or result.out


def _latest() -> Path:
    stored = [*RUNS.glob(f"*/{DATA}"), *Path().glob(f"*/{DATA}")]
    if not stored:
        raise GapkitError("no report lies under the working folder; name the run")
    return max(stored, key=lambda path: path.stat().st_mtime_ns).parent


def report(source: Any = None, out: PathLike | None = None) -> Path:
    """Write the page and figures of a result, or again of a run (the latest, if none)."""
    if source is None or isinstance(source, str | os.PathLike):
        folder = as_path(source) if source else _latest()
        folder = folder.parent if folder.name in (HTML, DATA) else folder
        return Page.load(folder).write(as_path(out) if out else folder)
    if (kind := type(source).__name__) not in PAGES:
        raise GapkitError(f"a {kind} has no report; these have: {', '.join(PAGES)}")
    folder, key = (
        as_path(out) if out else folder_for(source),
        fingerprint(__version__, source.to_dict()),
    )
    with suppress(BadFile):
        # Labels may have moved without changing any count.
        if kind != "Inspection" and (folder / HTML).exists() and Page.load(folder).of == key:
            return folder / HTML
    module, function = PAGES[kind]
    page = getattr(import_module(f"{__package__}.{module}"), function)(source)
    return replace(page, of=key).write(folder)
