"""Text and YAML files that people edit."""

import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import normalize
from xml.etree import ElementTree

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, YAMLError

from gapkit.errors import BadFile, GapkitError, unknown

MAX_ALIASED_CHARACTERS = 10**6


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise BadFile(path, error.strerror) from error
    except UnicodeDecodeError as error:
        raise BadFile(path, "not Unicode text; save it as UTF-8") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadFile(path, f"line {error.lineno}: {error.msg}") from error
    except RecursionError:
        raise BadFile(path, "its JSON is nested too deeply") from None
    except ValueError as error:
        raise BadFile(path, "it holds a number with thousands of digits") from error


def _expanded_length(node: Node, known: dict[int, int]) -> int:
    """In characters, with every alias written out. One that refers to itself recurses for ever."""
    if id(node) not in known:
        if isinstance(node, ScalarNode):
            return len(node.value) + 1
        children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        known[id(node)] = 1 + sum(_expanded_length(child, known) for child in children)
    return known[id(node)]


def read_yaml(path: Path, as_text: bool = False) -> Any:
    """With `as_text`, every scalar stays as it is written: `007` and `no` are strings."""
    # Editors indent with tabs and web pages paste no-break spaces; YAML takes neither.
    text = read_text(path).expandtabs(4).replace("\N{NO-BREAK SPACE}", " ")
    yaml = YAML(typ="base" if as_text else "safe", pure=True)
    try:
        if (root := yaml.compose(text)) is None:
            return None
        if _expanded_length(root, {}) > len(text) + MAX_ALIASED_CHARACTERS:
            raise BadFile(path, f"its aliases expand past {MAX_ALIASED_CHARACTERS:,} characters")
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise BadFile(path, "its YAML is nested too deeply") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", error)).split(" with value ")[0]
        raise BadFile(path, f"line {mark.line + 1}: {problem}" if mark else problem) from error


@contextmanager
def within(place: object) -> Iterator[None]:
    """Say where in a file an error lies."""
    try:
        yield
    except GapkitError as error:
        raise GapkitError(f"{place}: {error}") from None


def plain_key(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower()).replace("color", "colour")


def mapping(value: object) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise GapkitError(f"expected lines of `name: value`, got {str(value)[:40]!r}")
    return value or {}


def fields(value: object, known: Collection[str], what: str = "key") -> dict[str, Any]:
    """A mapping under its known keys, however they were cased or hyphenated."""
    found = {}
    for written, item in mapping(value).items():
        if (key := plain_key(written)) not in known:
            raise unknown(what, written, known)
        if key in found:
            raise GapkitError(f"'{key}' is given twice")
        found[key] = item
    return found


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds one of the marks for a missing value."""
    return bool(re.fullmatch(r"(?i)[-–—?.]*|n/?a|nan|null|none|#[\w/]+[!?]?", cell.strip()))  # noqa: RUF001


def plain_text(text: str) -> str:
    """The same whatever its case and spacing, and however its accents were composed."""
    return " ".join(normalize("NFKC", text).split()).casefold()


def switch(value: object) -> bool:
    """Yes or no, as people and exporters write it. Nothing is no."""
    text = re.sub(r"\.0*$", "", plain_text(str(value or "no"))) or "no"
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise GapkitError(f"expected true or false, got {text[:40]!r}")
    return text in ("1", "true", "yes", "on")


def number(value: object) -> float:
    text = str(value).strip().replace("\N{FULLWIDTH FULL STOP}", ".")
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise GapkitError(f"'{text}' could be thousands or a decimal; write it without the comma")
    try:
        parsed = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise GapkitError(f"expected a number, got {text[:40]!r}")
    return parsed / 100 if text.endswith("%") else parsed


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(path.read_bytes())
    except OSError as error:
        raise BadFile(path, error.strerror) from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadFile(path, error) from error
