"""A report's content and its files. The content is stored as JSON, so that it can be redrawn."""

import base64
import json
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gapkit import __version__
from gapkit.annotations.geometry import size_of, working_size
from gapkit.errors import BadFile
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.formats.images.resizing import resize
from gapkit.formats.tables import csv_text
from gapkit.runs.files import atomic_write

VERSION = 1
DATA, HTML, FIGURES, TABLES = "report.json", "report.html", "figures", "tables"
GENERATOR_TAG = '<meta name="generator" content="gapkit'
TABLE, PICTURES = "table", "pictures"  # every other kind of section is a figure
THUMBNAIL_PX, JPEG_QUALITY = 240, 82


def encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def picture(pixels: np.ndarray, caption: str, max_px: int = THUMBNAIL_PX) -> dict[str, str]:
    """Return a captioned JPEG thumbnail, with a long side of at most `max_px`."""
    size = working_size(size_of(pixels), min(max_px, max(size_of(pixels))))
    content = jpeg_bytes(np.ascontiguousarray(resize(pixels, size)), JPEG_QUALITY)
    return {"jpeg": encoded(content), "caption": caption}


def _table_files(table: list[list]) -> dict[str, str]:
    """A table as CSV and as LaTeX, by suffix."""
    from tabulate import tabulate

    header, *rows = table
    latex = tabulate(rows, header, "latex_booktabs", disable_numparse=True)
    return {
        "csv": csv_text(dict(zip(header, row, strict=True)) for row in rows),
        "tex": latex + "\n",
    }


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    kind: str
    # A table's rows; pictures by the title of their row; or the arguments that draw a figure.
    data: Any


@dataclass(frozen=True)
class Page:
    title: str
    verdict: list[str]
    sections: list[Section] = field(default_factory=list)
    of: str = ""  # a fingerprint of the result
    for_print: bool = False  # whether its figures are saved as PDF too, and its tables as files

    @classmethod
    def load(cls, folder: Path) -> Page:
        if not (path := folder / DATA).is_file():
            raise BadFile(folder, f"it holds no {DATA}; run the command again to get a report")
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("version")) != VERSION:
                raise BadFile(path, f"version {version}; this gapkit reads {VERSION}")
            sections = [Section(**section) for section in stored.pop("sections")]
            return cls(sections=sections, **stored)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BadFile(path, "not a gapkit report, or a damaged one") from error

    def write(self, folder: Path) -> Path:
        from jinja2 import Environment

        from gapkit.reports.figures import figure_files

        page, data = folder / HTML, folder / DATA
        refusal = "it is not gapkit's, so it will not be overwritten"
        if page.exists() and GENERATOR_TAG.encode() not in page.read_bytes():
            raise BadFile(page, refusal)
        if data.exists() and not data.read_bytes().startswith(b'{"version"'):
            raise BadFile(data, refusal)
        figures = {}
        for number, section in enumerate(self.sections, 1):
            if section.kind not in (TABLE, PICTURES):
                formats = figure_files(section.kind, section.data, self.for_print)
                for suffix, content in formats.items():
                    atomic_write(folder / FIGURES / f"{number:02}-{section.kind}.{suffix}", content)
                figures[number] = encoded(formats["svg"])
            elif section.kind == TABLE and self.for_print:
                for suffix, text in _table_files(section.data).items():
                    atomic_write(
                        folder / TABLES / f"{number:02}-table.{suffix}",
                        text.encode(errors="replace"),
                    )
        source = files(__package__).joinpath("page.html").read_text("utf-8")
        template = Environment(autoescape=True).from_string(source)
        text = template.render(page=self, figures=figures, version=__version__)
        atomic_write(page, text.encode(errors="replace"))  # File names need not be valid Unicode.
        atomic_write(data, json.dumps({"version": VERSION} | asdict(self)))
        return page
