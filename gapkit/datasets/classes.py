"""Agreeing on one list of classes for sets that number, colour and name them differently."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gapkit.errors import GapkitError
from gapkit.formats.labels.mask_values import COLOUR
from gapkit.formats.text import plain_text

BACKGROUND = "background"
COLOUR_NAMES = {"#ff0000": "red", "#00ff00": "green", "#0000ff": "blue", "#ffff00": "yellow"}
COLOUR_NAMES |= {"#00ffff": "cyan", "#ff00ff": "magenta", "#ffffff": "white", "#000000": "black"}
MOST_CLASSES = 250


@dataclass(frozen=True)
class Category:
    """A class as one set has it. Without a name, it is known by its number or its colour."""

    name: str | None
    keys: tuple[str, ...] = ()
    background: bool = False

    def __str__(self) -> str:
        return self.name or (BACKGROUND if self.background else self.keys[0])


@dataclass(frozen=True)
class Vocabulary:
    """The classes of one folder."""

    source: str
    listed: list[Category]  # by a legend, or by being used
    used: set[Category]


def colour_key(value: int) -> str:
    code = f"#{value - COLOUR if value >= COLOUR else value * 0x010101:06x}"
    return COLOUR_NAMES.get(code, code)


def plain(name: str) -> str:
    return plain_text(re.sub("[_-]", " ", name))


def _is_alias(kind: Category, alias: str) -> bool:
    if span := re.fullmatch(r"(\d+)-(\d+)", alias):
        return any(
            key.isdecimal() and int(span[1]) <= int(key) <= int(span[2]) for key in kind.keys
        )
    alias = COLOUR_NAMES.get(alias.lower(), alias)
    return plain(alias) in map(plain, [kind.name or "", *kind.keys])


def _listing(vocabulary: Vocabulary, names: Mapping[Category, str | None] | None = None) -> str:
    kinds = [kind for kind in vocabulary.listed if not kind.background]
    shown = list(dict.fromkeys((names or {}).get(kind) or str(kind) for kind in kinds))
    more = f" and {len(shown) - 12} more" if len(shown) > 12 else ""
    return f"{vocabulary.source} has {', '.join(shown[:12]) or 'no classes'}{more}"


def _as_chosen(vocabulary: Vocabulary, chosen: Sequence[str]) -> dict[Category, str | None]:
    """`chosen` holds `NAME` or `NAME=ALIAS,ALIAS`. Classes that none of them names are dropped."""
    parts = [[part.strip() for part in re.split("[=,]", word)] for word in chosen]
    names: dict[Category, str | None] = {}
    for kind in vocabulary.listed:
        own = [name for name, *_ in parts if plain(name) == plain(str(kind))]
        aliased = [name for name, *rest in parts if any(_is_alias(kind, a) for a in rest if a)]
        names[kind] = None if kind.background else next(iter(own + aliased), None)
    if any(not kind.background for kind in vocabulary.used) and not any(names.values()):
        raise GapkitError(f"--classes names none of the classes: {_listing(vocabulary)}")
    return names


def _named(vocabulary: Vocabulary, others: Sequence[Vocabulary]) -> dict[Category, str | None]:
    """A class without a name takes it from the first of `others` that has its number or colour."""
    own = [kind for kind in vocabulary.listed if not kind.background]
    names: dict[Category, str | None] = {kind: kind.name for kind in vocabulary.listed}
    for other in others:
        theirs = [kind for kind in other.listed if not kind.background]
        by_key = {key: kind for kind in reversed(theirs) for key in kind.keys}
        for kind in own:
            match = next((by_key[key] for key in kind.keys if key in by_key), None)
            names[kind] = names[kind] or (match and str(match))  # type: ignore[assignment]
    return {kind: None if kind.background else names[kind] or str(kind) for kind in names}


def _match(groups: Sequence[Sequence[Vocabulary]]) -> list[list[dict[Category, str | None]]]:
    everyone = [vocabulary for group in groups for vocabulary in group]
    named = [one for one in everyone if any(k.name and not k.background for k in one.listed)]
    matched = []
    for group in groups:
        nearest_first = sorted(named, key=lambda vocabulary: vocabulary not in group)
        matched.append([_named(one, nearest_first + everyone) for one in group])
        # Two sets that list the same names in another order leave a bare number ambiguous.
        readings = [_named(group[0], [one]) for one in named]
        same_names = len({frozenset(reading.values()) for reading in readings}) == 1
        differ = any(reading != readings[0] for reading in readings)
        if same_names and differ and not any(one in named for one in group):
            others = " and ".join(map(_listing, named))
            raise GapkitError(f"{group[0].source} needs a classes.txt, as {others}")
    # Where every set holds a single class, one without a name is that class, however it is drawn.
    singles = [{plain(n) for one in group for n in one.values() if n} for group in matched]
    if all(len(single) <= 1 for single in singles):
        known = [k for one in named + everyone for k in one.listed if not k.background]
        for names in (names for group in matched for names in group):
            names |= {k: str(known[0]) for k in names if not k.name and not k.background}
    return matched


def agree(
    groups: Sequence[Sequence[Vocabulary]], chosen: Sequence[str] = ()
) -> tuple[list[str], list[list[dict[Category, str | None]]]]:
    """The class names, and what each folder's own classes are among them; None for no class.

    A group is one data set, such as a domain with its test folder.
    """
    if chosen:
        matched = [[_as_chosen(one, chosen) for one in group] for group in groups]
    else:
        matched = _match(groups)
    spelling: dict[str, str] = {plain(word.split("=")[0]): word.split("=")[0] for word in chosen}
    listed, used = [], []
    for group, tables in zip(groups, matched, strict=True):
        pairs = list(zip(group, tables, strict=True))
        for table in tables:
            table |= {k: spelling.setdefault(plain(n), n) for k, n in table.items() if n}
        listed.append({name for table in tables for name in table.values() if name})
        used.append({table[kind] for one, table in pairs for kind in one.used} - {None})
    for first, second in ((a, b) for a in range(len(groups)) for b in range(len(groups))):
        if not chosen and not used[first] <= listed[second]:
            both = (_listing(groups[n][0], matched[n][0]) for n in sorted((first, second)))
            advice = "rename them, or map them with --classes NAME=OTHER"
            raise GapkitError(f"the classes differ: {', but '.join(both)}; {advice}")
    in_use = set().union(*used)
    if not in_use:
        raise GapkitError(f"{groups[0][0].source}: its labels hold no objects")
    if len(in_use) > MOST_CLASSES:
        raise GapkitError(f"{len(in_use)} classes are past the limit of {MOST_CLASSES}")
    # In the order of the alphabet, so that the way the files number them changes no result.
    return sorted((name for name in spelling.values() if name in in_use), key=plain), matched
