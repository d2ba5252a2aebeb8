"""The files that name a set's classes. Each applies only to the labels beneath it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gapkit.annotations.categories import Category, name_key, names_by_index
from gapkit.errors import BadFile
from gapkit.formats import names
from gapkit.formats.files import DatasetFiles
from gapkit.formats.tables import read_table
from gapkit.formats.text import is_blank, number, read_text, read_yaml, within

LIST_NAMES = {"classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt"}
LIST_NAMES |= {"class_names.txt"}
YAML_SUFFIXES, TABLE_SUFFIXES = (".yaml", ".yml"), (".txt", ".csv", ".tsv")
TABLE_WORDS = {"class", "classes", "label", "labels", "labelmap", "legend", "colormap", "palette"}
TABLE_WORDS |= {"color", "colors", "colour", "colours", "dict", "map", "names", "mask", "seg"}
NAME_COLUMNS = ("name", "class name", "label name", "class", "label", "category")
NUMBER_COLUMNS = ("pixel value", "value", "id", "class id", "label id", "index", "number")
COLOUR_COLUMNS = ("hex", "rgb", "colour", "colour rgb", "colour hex", "hex colour")
MAX_INDEX = 100_000


@dataclass(frozen=True)
class Entry:
    name: str
    number: int
    colour: int | None = None  # 0xRRGGBB
    numbered: bool = False  # whether the file states the number, or only lists the name


@dataclass(frozen=True)
class ClassList:
    path: Path
    entries: tuple[Entry, ...]
    settings: dict[str, Any] = field(default_factory=dict, compare=False)  # of a `data.yaml`

    def categories(self, used: Iterable[int] = ()) -> dict[int, Category]:
        """Lines such as `3001 brick` are whole names where the labels count them from 0."""
        entries, used = self.entries, set(used)
        if not used <= {e.number for e in entries} and self.path.suffix not in YAML_SUFFIXES:
            lines = _lines(self.path)
            if max(used) < len(lines) <= max(entry.number for entry in entries):
                entries = tuple(Entry(name, place) for place, name in enumerate(lines))
        ordered = sorted(entries, key=lambda entry: entry.number)
        return {entry.number: Category(entry.name, entry.number) for entry in ordered}

    def order_of(self, used: Iterable[Category]) -> list[Category]:
        """The order of the classes, for a format that names them in its labels."""
        listed = list(map(str, self.categories().values()))
        in_use = {name_key(str(category)) for category in used}
        if not self.settings and in_use.isdisjoint(map(name_key, listed)):
            listed = _lines(self.path)  # The number in `1 x 2 plate` is part of the name.
        kept = (name for name in listed if name.strip("_").lower() not in ("ignore", "background"))
        return [Category(name, index) for index, name in enumerate(dict.fromkeys(kept))]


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
    colour = int.from_bytes(bytes(rgb)) if rgb and max(rgb) < 256 else None
    return Entry(name, numbers[0] if numbered else place, colour, numbered)


def _under_headings(path: Path) -> list[Entry]:
    """Where a header says which column is which, their order and any others make no difference."""
    try:
        table = read_table(path)
    except BadFile:
        return []
    # A column headed `class` or `label` may hold either.
    either = [column for heading in NAME_COLUMNS if (column := table.find(heading))]
    texts = [
        column
        for column in either
        if not all(row[column].isdecimal() for row in table.rows.values())
    ]
    values = [table.find(*NUMBER_COLUMNS), *(column for column in either if column not in texts)]
    bands = [column for band in ("red", "green", "blue") if (column := table.find(band[0], band))]
    figures = [*filter(None, values)][:1] + bands * (len(bands) == 3)
    colour, entries = len(bands) < 3 and table.find(*COLOUR_COLUMNS), list[Entry]()
    for line, row in table.rows.items() if texts else []:
        with within(f"{path}: line {line}"):
            cells = [
                str(round(number(row[column]))) for column in figures if not is_blank(row[column])
            ]
        if entry := _entry(";".join(["name", *cells, row[colour] if colour else ""]), len(entries)):
            entries.append(replace(entry, name=row[texts[0]]))
    return entries


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _table(path: Path) -> list[Entry]:
    """Mask values or colours, each with its name."""
    if entries := _under_headings(path):
        return entries
    for line in (lines := _lines(path)):
        entries.extend(filter(None, [_entry(line, len(entries))]))
    # In a plain list, `weed 2` is a name.
    coloured = sum(entry.colour is not None for entry in entries)
    return [] if path.name.lower() in LIST_NAMES and 2 * coloured <= len(lines) else entries


def _list(path: Path) -> list[Entry]:
    """One name a line, or `<id> <name>` as Helios writes them."""
    lines = _lines(path)
    found = [match for line in lines if (match := re.fullmatch(r"(\d{1,5})[\s,;:]+(.+)", line))]
    if len({int(match[1]) for match in found}) < len(lines):
        return [Entry(name, place) for place, name in enumerate(lines)]
    gaps = [int(match[1]) for match in found] != list(range(len(found)))
    return [Entry(match[2], int(match[1]), numbered=gaps) for match in found]


def read_data_yaml(path: Path) -> dict[str, Any]:
    """An ultralytics dataset file, with its keys in lower case. Empty for any other YAML file."""
    text = ""
    try:
        text = read_text(path)
        data = read_yaml(path, as_text=True) if re.search(r"(?i)names|train", text) else None
    except BadFile:
        if path.stem.lower() in ("data", "dataset") or re.search(r"(?im)^names\s*:", text):
            raise
        return {}
    return (
        {str(key).lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
    )


def _from_yaml(path: Path) -> ClassList:
    data = read_data_yaml(path)
    listed = data.get("names")
    pairs = (
        listed.items()
        if isinstance(listed, dict)
        else enumerate(listed)
        if isinstance(listed, list)
        else []
    )
    with within(path):
        found = {int(number(key)): name for key, name in pairs}
    if not all(isinstance(name, str) and 0 <= index < MAX_INDEX for index, name in found.items()):
        raise BadFile(path, "`names` must list a name for each class number")
    gaps = list(found) != list(range(len(found)))
    return ClassList(path, tuple(Entry(name, n, numbered=gaps) for n, name in found.items()), data)


def files_above(root: Path) -> list[Path]:
    """Those of the dataset of which `root` is a split."""
    files = []
    while names.only_images(root.name) or names.split_of([root.name]):
        root = root.parent
        files += [*sorted(root.glob("*.*")), *root.glob("labels/*.names")]
        files += root.glob("labels/classes.txt")
    return [path for path in files if path.is_file() and not path.name.startswith(".")]


def is_class_list(path: Path) -> bool:
    """By its name."""
    words = names.words(path.stem) if path.suffix.lower() in TABLE_SUFFIXES else []
    return path.name.lower() in LIST_NAMES or bool(words and TABLE_WORDS.issuperset(words))


def read_class_lists(paths: Iterable[Path], tables: bool) -> list[ClassList]:
    """With `tables`, those of mask values come first; then YAML files, and then plain lists."""
    paths = list(dict.fromkeys(paths))
    named = list(filter(is_class_list, paths))
    found = [ClassList(path, tuple(_table(path))) for path in named if tables]
    yamls = (path for path in paths if path.suffix.lower() in YAML_SUFFIXES)
    found += map(_from_yaml, sorted(yamls, key=lambda path: path.stem.lower() != "data"))
    found += [ClassList(p, tuple(_list(p))) for p in named if p.name.lower() in LIST_NAMES]
    return [class_list for class_list in found if class_list.entries]


class ClassLists:
    """The class lists of one dataset."""

    def __init__(self, files: DatasetFiles, tables: bool = False) -> None:
        self.files, self.by_folder = files, defaultdict[Path, list[ClassList]](list)
        unpaired = (path for path in files.others if path not in files.pairing.owners)
        for found in read_class_lists([*unpaired, *files_above(files.root)], tables):
            self.by_folder[found.path.parent].append(found)
        self._chosen: dict[Path, ClassList | None] = {}

    def _first(self, folder: Path) -> ClassList:
        first, *rest = self.by_folder[folder]
        if first.settings and first.path.stem.lower() != "data":
            for other in (other for other in rest if other.settings):
                if other.entries != first.entries:
                    raise BadFile(first.path, f"{other.path.name} beside it lists other classes")
        self.files.claimed.update(found.path for found in (first, *rest))
        return first

    def _choose(self, folder: Path) -> ClassList | None:
        if above := next((up for up in (folder, *folder.parents) if up in self.by_folder), None):
            return self._first(above)
        # As where only `train/` has a list: it serves the rest if no other contradicts it.
        elsewhere = list(map(self._first, self.by_folder))
        for other in elsewhere[1:]:
            if other.entries != elsewhere[0].entries:
                lists = f"{elsewhere[0].path} and {other.path} differ"
                raise BadFile(folder, f"its labels need a class list of their own, as {lists}")
        if elsewhere:
            self.files.note(f"labels with no class list above them take {elsewhere[0].path}")
        return next(iter(elsewhere), None)

    def of(self, label: Path) -> ClassList | None:
        """The nearest one above a label file."""
        if (folder := label.parent) not in self._chosen:
            self._chosen[folder] = self._choose(folder)
        return self._chosen[folder]

    def of_any(self, labels: Iterable[Path]) -> ClassList | None:
        return next(filter(None, map(self.of, labels)), None)


def class_list_text(categories: Sequence[Category]) -> str:
    return "".join(f"{' '.join(name.splitlines())}\n" for name in names_by_index(categories))
