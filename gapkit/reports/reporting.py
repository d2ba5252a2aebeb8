"""Writing the HTML report of a result, or redrawing a stored one."""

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

# The module and function that build each result's page. Imported lazily, to keep commands fast.
PAGES = {
    "Inspection": ("datasets", "of_inspection"),
    "Measurement": ("gaps", "of_measurement"),
    "SearchResult": ("gaps", "of_search"),
    "Evaluation": ("accuracy", "of_evaluation"),
    "Scored": ("scores", "of_scored"),
    "Trained": ("scores", "of_trained"),
    "Alignment": ("thermal", "of_alignment"),
    "Translation": ("thermal", "of_translation"),
    "Temperatures": ("thermal", "of_temperatures"),
}


def folder_for(result: Any) -> Path:
    commands = {"Measurement": "measure", "Inspection": "inspect", "Scored": "score"}
    if command := commands.get(type(result).__name__):
        return RUNS / f"{command}-{fingerprint(result.to_dict())[:8]}"
    if type(result).__name__ == "Temperatures":
        return result.out.with_name(f"{result.out.stem}-report")
    if type(result).__name__ == "Trained":
        return result.model.parent
    return getattr(result, "run", None) or result.out


def _latest() -> Path:
    stored = [*RUNS.glob(f"*/{DATA}"), *Path().glob(f"*/{DATA}")]
    if not stored:
        raise GapkitError("no report found under the working folder; give the run folder")
    return max(stored, key=lambda path: path.stat().st_mtime_ns).parent


def report(source: Any = None, out: PathLike | None = None) -> Path:
    """Write a self-contained HTML report, with its figures as SVG and PNG files beside it.

    Args:
        source: The result of `inspect`, `measure`, `search`, `evaluate`, `train`, `score`,
            `align`, `translate` or `temperature`; or a run folder, whose stored report is redrawn.
            By default the latest report under the working folder.
        out: The folder to write to. By default the result's run or output folder, or one in
            `gapkit-runs` if it has none. For `temperature`, `STEM-report` beside its table.

    Returns:
        The path of `report.html`.

    Raises:
        GapkitError: If `source` has no report, or writing would replace someone else's file.

    Example:
        >>> page = gapkit.report(gapkit.inspect("renders"), out="inspection")
        >>> page.as_posix(), "fruit" in page.read_text("utf-8")
        ('inspection/report.html', True)
    """
    if source is None or isinstance(source, str | os.PathLike):
        folder = as_path(source) if source else _latest()
        folder = folder.parent if folder.name in (HTML, DATA) else folder
        return Page.load(folder).write(as_path(out) if out else folder)
    if (kind := type(source).__name__) not in PAGES:
        raise GapkitError(f"a {kind} has no report; these have: {', '.join(PAGES)}")
    folder = as_path(out) if out else folder_for(source)
    key = fingerprint(__version__, source.to_dict())
    with suppress(BadFile):
        # An inspection is always redrawn, as labels can move without changing any count.
        if kind != "Inspection" and (folder / HTML).exists() and Page.load(folder).of == key:
            return folder / HTML
    module, function = PAGES[kind]
    page = getattr(import_module(f"{__package__}.{module}"), function)(source)
    return replace(page, of=key).write(folder)
