"""Finding thermal frames and masks in a folder, and pairing files by name."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from gapkit.errors import GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import (
    FRAME_SUFFIXES,
    IMAGE_SUFFIXES,
    Sample,
    unique_names,
    walk,
)
from gapkit.runs.files import PathLike, as_path, enclosing

THERMAL_WORDS = frozenset({"thermal", "therm", "ir", "tir", "lwir", "infrared", "t"})
RGB_WORDS = frozenset({"rgb", "vis", "visible", "visual", "colour", "color", "dc", "v", "w"})
NOTES = {"readme", "license", "licence", "source", "notes", "classes"}


def listed(
    typed: PathLike, suffixes: Iterable[str], spared: Iterable[PathLike] = ()
) -> list[Sample]:
    """One file, or a folder's files in natural order, less those in or at `spared`."""
    root = Path(os.path.abspath(as_path(typed)))  # noqa: PTH100 (a link keeps its own name)
    if root.is_file():
        return [Sample(root, root.stem, False)]
    if not root.is_dir():
        raise GapkitError(f"{typed}: no such file or folder")
    others = [path for path in map(as_path, spared) if not enclosing(root, [path])]
    paths = [path for path in walk(root) if path.suffix.lower() in suffixes]
    paths = [path for path in paths if not others or not enclosing(path, others)]
    paths.sort(key=lambda path: names.natural_order(str(path)))
    named = zip(paths, unique_names(root, paths), strict=True)
    return [Sample(path, name, False) for path, name in named]


def find_frames(typed: PathLike, spared: Iterable[PathLike | None] = ()) -> list[Sample]:
    def is_frame(sample: Sample) -> bool:
        *folders, stem = map(names.words, sample.name.split("/"))
        in_labels = any(own and names.SURE_FOLDER_WORDS.issuperset(own) for own in folders)
        return not (in_labels or "mask" in stem or (stem and NOTES.issuperset(stem)))

    every = listed(typed, FRAME_SUFFIXES, filter(None, spared))
    if not every:
        raise GapkitError(f"{typed}: no thermal frames (JPEG, TIFF, PNG or CSV) in the folder")
    return list(filter(is_frame, every)) or every


def _telling(name: str) -> str:
    bands = THERMAL_WORDS | RGB_WORDS | {"pred", "fake", "translated"}
    return " ".join(word for word in names.without_roles(name).split() if word not in bands)


def _stem(sample: Sample) -> str:
    """`a.jpg.png` is of `a`."""
    inner = Path(sample.path.stem)
    return inner.stem if inner.suffix.lower() in FRAME_SUFFIXES else sample.path.stem


def _place(sample: Sample) -> tuple[str, ...]:
    return tuple(filter(None, map(_telling, sample.name.split("/")[:-1])))


def by_name(wanted: Sequence[Sample], offered: Sequence[Sample]) -> dict[Sample, Sample]:
    """For each wanted file, the one that bears its name, less words such as `ir` and `mask`."""
    keys: list[Callable[[Sample], Hashable]] = [
        lambda one: one.name.casefold(),
        lambda one: (_place(one), _stem(one).casefold()),
        lambda one: (_place(one), _telling(_stem(one))),
        lambda one: _telling(_stem(one)),
    ]
    paired: dict[Sample, Sample] = {}
    for key in keys:
        taken, ours, theirs = set(paired.values()), defaultdict(set), defaultdict(list)
        for one in wanted:
            ours[key(one)].add(one.path.with_name(_stem(one)))
        for one in offered:
            theirs[key(one)].append(one)
        for one in (one for one in wanted if one not in paired):
            found = theirs[key(one)]
            if len(found) == len(ours[key(one)]) == 1 and found[0] not in taken:
                paired[one] = found[0]
    return paired


def pair_translations(folder: PathLike, rgb: Sequence[Sample]) -> dict[Sample, Sample]:
    if not (paired := by_name(rgb, listed(folder, IMAGE_SUFFIXES))):
        raise GapkitError(f"{folder}: no frame in it is named like {rgb[0].path.name}")
    return paired
