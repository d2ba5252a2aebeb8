"""The files that name a set's classes."""

import re
from dataclasses import dataclass
from pathlib import Path

from gapkit.data import names
from gapkit.data.folders import ImageFolder
from gapkit.data.labels import yolo
from gapkit.data.labels.values import packed
from gapkit.data.text import read_text

LEGEND_WORDS = {"class", "classes", "label", "labels", "labelmap", "legend", "colormap", "palette"}
LEGEND_WORDS |= {"color", "colors", "colour", "colours", "dict", "map", "names", "mask", "seg"}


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
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    name = " ".join(cell for cell in cells if not cell.isdecimal())
    rgb = list(bytes.fromhex(hexes[0])) if hexes else numbers[-3:] if len(numbers) > 2 else None
    if not name or name.startswith("#") or not (numbers or rgb):
        return None
    numbered = len(numbers) in (1, 4)
    return Entry(name, numbers[0] if numbered else place, rgb and int(packed(rgb)), numbered)  # type: ignore[arg-type]


def _table(path: Path) -> list[Entry]:
    entries: list[Entry] = []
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
    return [Entry(name, number, numbered=numbered) for number, name in listed.items()]
