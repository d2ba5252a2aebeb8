"""What a page holds, and its files. It is stored as data, so that it can be drawn again."""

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
from gapkit.runs.files import atomic_write

VERSION = 1
DATA, HTML, FIGURES = "report.json", "report.html", "figures"
MARK = '<meta name="generator" content="gapkit'
TABLE, PICTURES = "table", "pictures"  # every other kind of section is a figure
THUMBNAIL_PX, QUALITY = 240, 82


def encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def picture(pixels: np.ndarray, caption: str, most_px: int = THUMBNAIL_PX) -> dict[str, str]:
    size = working_size(size_of(pixels), min(most_px, max(size_of(pixels))))
    content = jpeg_bytes(np.ascontiguousarray(resize(pixels, size)), QUALITY)
    return {"jpeg": encoded(content), "caption": caption}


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

    @classmethod
    def load(cls, folder: Path) -> "Page":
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

        from gapkit.reports.figures import drawn

        if (page := folder / HTML).exists() and MARK.encode() not in page.read_bytes():
            raise BadFile(page, "it is not gapkit's, so it stays as it is")
        if (folder / DATA).exists() and not (folder / DATA).read_bytes().startswith(b'{"version"'):
            raise BadFile(folder / DATA, "it is not gapkit's, so it stays as it is")
        figures = {}
        for number, section in enumerate(self.sections, 1):
            if section.kind not in (TABLE, PICTURES):
                formats = drawn(section.kind, section.data)
                for suffix, content in formats.items():
                    atomic_write(folder / FIGURES / f"{number:02}-{section.kind}.{suffix}", content)
                figures[number] = encoded(formats["svg"])
        template = files(__package__).joinpath("page.html").read_text("utf-8")
        shown = Environment(autoescape=True).from_string(template)
        # A file's name need not be valid Unicode.
        text = shown.render(page=self, figures=figures, version=__version__)
        atomic_write(page, text.encode(errors="replace"))
        atomic_write(folder / DATA, json.dumps({"version": VERSION} | asdict(self)))
        return page
