"""Agreeing on one list of classes for sets that number, colour and name them differently."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from unicodedata import normalize

from gapkit.annotations.categories import MAX_CLASSES, Category, colour_name, name_key, named_colour
from gapkit.errors import GapkitError

Names = dict[Category, str | None]  # what each class of one folder is called; None to drop it
MAX_LISTED = 12  # in a message


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The classes of one folder."""

    source: str
    listed: list[Category]  # by a class list, or by being used
    used: set[Category]
    ordered: bool = True

    @property
    def objects(self) -> list[Category]:
        return [category for category in self.listed if not category.background]


def _is_alias(category: Category, alias: str) -> bool:
    if span := re.fullmatch(r"(\d+)-(\d+)", alias):
        return category.index is not None and int(span[1]) <= category.index <= int(span[2])
    alias = alias if (colour := named_colour(alias)) is None else colour_name(colour)
    return name_key(alias) in map(name_key, [category.name or "", *category.keys])


def _listing(vocabulary: Vocabulary, names: Mapping[Category, str | None] | None = None) -> str:
    shown = list(dict.fromkeys((names or {}).get(c) or str(c) for c in vocabulary.objects))
    more = f" and {len(shown) - MAX_LISTED} more" * (len(shown) > MAX_LISTED)
    return f"{vocabulary.source} has {', '.join(shown[:MAX_LISTED]) or 'no classes'}{more}"


def _as_chosen(vocabulary: Vocabulary, chosen: Sequence[str], key: Callable[[str], str]) -> Names:
    """`chosen` holds `NAME` or `NAME=ALIAS,ALIAS`. Classes that none of them names are dropped."""
    parts = []
    for word in chosen:
        name, _, aliases = (part.strip() for part in word.partition("="))
        # A name may hold a comma, as Replicator's do.
        whole = any(key(name) == key(str(category)) for category in vocabulary.objects)
        parts.append([*([name] if whole else name.split(",")), aliases, *aliases.split(",")])
    names: Names = dict.fromkeys(vocabulary.listed)
    for category in vocabulary.objects:
        itself = [name for name, *_ in parts if key(name) == key(str(category))]
        aliased = [
            name for name, *rest in parts if any(_is_alias(category, a.strip()) for a in rest if a)
        ]
        names[category] = next(iter(itself + aliased), None)
    if any(not category.background for category in vocabulary.used) and not any(names.values()):
        raise GapkitError(f"--classes names none of the classes: {_listing(vocabulary)}")
    return names


def _named(vocabulary: Vocabulary, others: Sequence[Vocabulary]) -> Names:
    """A class without a name takes it from the first of `others` that has its number or colour."""
    names: Names = {category: category.name for category in vocabulary.objects}
    for other in others:
        by_key = {key: category for category in reversed(other.objects) for key in category.keys}
        for category in (category for category, name in names.items() if not name):
            names[category] = next((str(by_key[k]) for k in category.keys if k in by_key), None)
    return {c: None if c.background else names[c] or str(c) for c in vocabulary.listed}


def _match(groups: Sequence[Sequence[Vocabulary]]) -> list[list[Names]]:
    everyone = [vocabulary for group in groups for vocabulary in group]
    named = [vocabulary for vocabulary in everyone if any(c.name for c in vocabulary.objects)]
    matched = []
    for group in groups:
        nearest_first = sorted(named, key=lambda vocabulary: vocabulary not in group)
        matched.append([_named(vocabulary, nearest_first + everyone) for vocabulary in group])
        # Two sets that list the same names in another order leave a bare number ambiguous.
        readings = [_named(group[0], [vocabulary]) for vocabulary in named]
        same_names = len({frozenset(reading.values()) for reading in readings}) == 1
        differ = any(reading != readings[0] for reading in readings)
        if same_names and differ and not any(vocabulary in named for vocabulary in group):
            others = " and ".join(map(_listing, named))
            raise GapkitError(f"{group[0].source} needs a classes.txt, as {others}")
    # Where every set holds a single class, one without a name is that class, however it is drawn.
    singles = [{name_key(n) for names in group for n in names.values() if n} for group in matched]
    if all(len(single) <= 1 for single in singles):
        known = [category for vocabulary in named + everyone for category in vocabulary.objects]
        for names in (names for group in matched for names in group):
            names |= {c: str(known[0]) for c in names if not c.name and not c.background}
    return matched


def _comparison(vocabularies: Sequence[Vocabulary]) -> Callable[[str], str]:
    """Case and separators count only where they tell two classes of a set apart."""
    for vocabulary in vocabularies:
        names = {category.name for category in vocabulary.objects if category.name}
        if len(set(map(name_key, names))) < len(names):
            return lambda name: normalize("NFC", name)
    return name_key


def _check_same(groups: Sequence[Sequence[Vocabulary]], matched: Sequence[Sequence[Names]]) -> None:
    pairs = [
        list(zip(group, tables, strict=True)) for group, tables in zip(groups, matched, strict=True)
    ]
    for (ours, first), (theirs, second) in permutations(enumerate(pairs), 2):
        listed = {name for _, names in second for name in names.values()} | {None}
        for vocabulary, names in first:
            if strays := sorted(
                {names[category] or "" for category in vocabulary.used} - listed - {""}
            ):
                both = [_listing(vocabulary, names), _listing(*second[0])][
                    :: 1 if ours < theirs else -1
                ]
                raise GapkitError(
                    f"the class '{strays[0]}' of {vocabulary.source} "
                    f"is not in {second[0][0].source}: "
                    f"{', but '.join(both)}; rename them, or map them with --classes NAME=OTHER"
                )


@dataclass(frozen=True)
class AgreedClasses:
    names: list[str]  # those in use, in the user's order
    listed: list[Category]  # the user's whole list, with its numbers and colours
    by_folder: list[list[Names]]


def _users_list(
    vocabularies: Sequence[Vocabulary], tables: Sequence[Names], chosen: Sequence[str]
) -> list[Category]:
    """Numbers come from the first set that states them, and a colour from any that has one."""
    pairs = sorted(zip(vocabularies, tables, strict=True), key=lambda pair: not pair[0].ordered)
    colours = {
        names[c]: c.colour
        for v, names in reversed(pairs)
        for c in v.objects
        if c.colour is not None
    }
    found = {name: Category(name, colour=colours.get(name)) for name in chosen}
    for place, (vocabulary, names) in enumerate(pairs):
        for category in vocabulary.objects:
            if (
                (name := names[category])
                and name not in found
                and (not place or category in vocabulary.used)
            ):
                numbers = (None, None) if place else (category.index, category.coco_id)
                found[name] = Category(name, numbers[0], colours.get(name), numbers[1])
    grounds = [c for vocabulary, _ in pairs for c in vocabulary.listed if c.background and c.name]
    return [*grounds[:1], *found.values()]


def agree(
    groups: Sequence[Sequence[Vocabulary]],
    chosen: Sequence[str] = (),
    first_may_have_more: bool = False,
) -> AgreedClasses:
    """A group is one dataset, such as a domain with its test folder. The renders come first.

    The classes follow `chosen`, or else the real images' own list, so that predictions do too.
    With `first_may_have_more`, the first group is a model, whose classes a test set may lack.
    """
    key = _comparison([vocabulary for group in groups for vocabulary in group])
    if chosen:
        matched = [
            [_as_chosen(vocabulary, chosen, key) for vocabulary in group] for group in groups
        ]
    else:
        matched = _match(groups)
    real_first = [*range(1, len(groups)), 0]
    vocabularies = [vocabulary for place in real_first for vocabulary in groups[place]]
    tables = [names for place in real_first for names in matched[place]]
    typed = [word.partition("=")[0].strip() for word in chosen]
    spelling = {key(name): name for name in typed}
    for names in tables:
        names |= {c: spelling.setdefault(key(name), name) for c, name in names.items() if name}
    if not chosen:
        first = [replace(v, used=set()) if first_may_have_more else v for v in groups[0]]
        _check_same([first, *groups[1:]], matched)
    in_use = {names[c] for v, names in zip(vocabularies, tables, strict=True) for c in v.used} - {
        None
    }
    if not in_use:
        raise GapkitError(f"{groups[0][0].source}: its labels hold no objects")
    if len(in_use) > MAX_CLASSES:
        raise GapkitError(f"{len(in_use)} classes are past the limit of {MAX_CLASSES}")
    listed = _users_list(vocabularies, tables, typed)
    return AgreedClasses(
        [str(c) for c in listed if c.name in in_use and not c.background], listed, matched
    )
