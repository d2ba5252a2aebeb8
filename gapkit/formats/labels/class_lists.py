"""The files that name a set's classes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from gapkit.errors import BadFile
from gapkit.formats import names
from gapkit.formats.files import ImageFolder
from gapkit.formats.labels import yolo
from gapkit.formats.labels.mask_values import packed
from gapkit.formats.tables import read_table
from gapkit.formats.text import is_blank, number, read_text, within

LEGEND_WORDS = {"class", "classes", "label", "labels", "labelmap", "legend", "colormap", "palette"}
LEGEND_WORDS |= {"color", "colors", "colour", "colours", "dict", "map", "names", "mask", "seg"}
NAME_COLUMNS = ("name", "class name", "classname", "label name", "class", "label", "category")
NUMBER_COLUMNS = ("pixel value", "value", "id", "class id", "label id", "index", "number")
COLOUR_COLUMNS = ("hex", "rgb", "colour", "colour rgb", "colour hex", "hex colour")


@dataclass(frozen=True)
class Entry:
    name: str
    number: int
    colour: int | None = None
    numbered: bool = False  # whether the file states the number, or only lists the name


def _nearby_files(folder: ImageFolder) -> list[Path]:
    """The folder's own, then those of the data set of which it is a split."""
    files, inner = list(folder.other_files), folder.root
    while names.only_images(inner.name) or inner.name.lower() in names.SPLITS:
        inner = inner.parent
        files += sorted(inner.glob("*.*")) + sorted(inner.glob("labels/*.names"))
        files += inner.glob("labels/classes.txt")
    return [path for path in files if path.is_file() and not path.name.startswith(".")]


def _entry(line: str, place: int) -> Entry | None:
    """A name beside a number, a colour or both, in any order; None for a heading."""
    hexes = re.findall(r"#([0-9a-fA-F]{6})\b", line)
    rest = re.sub(r"#[0-9a-fA-F]{6}\b|[\"()\[\]]", " ", line)
    cells = [cell.strip() for cell in re.split(r"[,;:|\t=]", rest) if cell.strip()]
    if len(cells) == 1 or any(re.fullmatch(r"\d+( +\d+){2}", cell) for cell in cells):
        cells = [word for cell in cells for word in cell.split()]
    cells = [re.sub(r"^(\d+)\.0*$", r"\1", cell) for cell in cells]
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    name = " ".join(cell for cell in cells if not cell.isdecimal())
    rgb = list(bytes.fromhex(hexes[0])) if hexes else numbers[-3:] if len(numbers) > 2 else None
    if not name or name.startswith("#") or not (numbers or rgb):
        return None
    numbered = len(numbers) in (1, 4)
    return Entry(name, numbers[0] if numbered else place, rgb and int(packed(rgb)), numbered)  # type: ignore[arg-type]


def _under_headings(path: Path) -> list[Entry]:
    """Where a header says which column is which, their order and any others make no difference."""
    try:
        table = read_table(path)
    except BadFile:
        return []
    # A column headed `class` or `label` may hold either.
    either = [one for heading in NAME_COLUMNS if (one := table.find(heading))]
    texts = [one for one in either if not all(row[one].isdecimal() for row in table.rows.values())]
    values = [table.find(*NUMBER_COLUMNS), *(one for one in either if one not in texts)]
    bands = [one for band in ("red", "green", "blue") if (one := table.find(band[0], band))]
    figures = [*filter(None, values)][:1] + bands * (len(bands) == 3)
    colour, entries = len(bands) < 3 and table.find(*COLOUR_COLUMNS), list[Entry]()
    for line, row in table.rows.items() if texts else []:
        with within(f"{path}: line {line}"):
            cells = [str(round(number(row[one]))) for one in figures if not is_blank(row[one])]
        if entry := _entry(";".join(["name", *cells, row[colour] if colour else ""]), len(entries)):
            entries.append(replace(entry, name=row[texts[0]]))
    return entries


def _table(path: Path) -> list[Entry]:
    if entries := _under_headings(path):
        return entries
    for line in read_text(path).splitlines():
        entries.extend(filter(None, [_entry(line, len(entries))]))
    # In a plain list, `weed 2` is a name.
    plain = path.name.lower() in yolo.CLASS_LISTS and any(one.colour is None for one in entries)
    return [] if plain else entries


def read_legend(folder: ImageFolder, tables: bool) -> list[Entry]:
    """From `data.yaml` or a class list, or with `tables` from one of mask values or colours."""
    files = _nearby_files(folder)
    for path in files if tables else []:
        named = names.words(path.stem) and LEGEND_WORDS.issuperset(names.words(path.stem))
        if named and path.suffix.lower() in (".txt", ".csv", ".tsv") and (entries := _table(path)):
            return entries
    listed = yolo.read_dataset(files)["names"]
    numbered = list(listed) != list(range(len(listed)))
    return [Entry(name, value, numbered=numbered) for value, name in listed.items()]
