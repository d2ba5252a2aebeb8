"""Finding thermal frames and masks in a folder, and pairing files by name."""

import os
import re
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
NOT_FRAME_WORDS = {"readme", "license", "licence", "source", "notes", "classes"}


def list_files(
    source: PathLike, suffixes: Iterable[str], exclude: Iterable[PathLike] = ()
) -> list[Sample]:
    """One file, or a folder's files in natural order, without those at or under `exclude`."""
    root = Path(os.path.abspath(as_path(source)))  # noqa: PTH100 (a link keeps its own name)
    if root.is_file():
        return [Sample(root, root.stem, False)]
    if not root.is_dir():
        raise GapkitError(f"{source}: no such file or folder")
    excluded = [path for path in map(as_path, exclude) if not enclosing(root, [path])]
    paths = [path for path in walk(root) if path.suffix.lower() in suffixes]
    paths = [path for path in paths if not excluded or not enclosing(path, excluded)]
    paths.sort(key=lambda path: names.natural_order(str(path)))
    named = zip(paths, unique_names(root, paths), strict=True)
    return [Sample(path, name, False) for path, name in named]


def find_frames(source: PathLike, exclude: Iterable[PathLike | None] = ()) -> list[Sample]:
    """List the frames, leaving out masks and notes unless there is nothing else."""

    def is_frame(sample: Sample) -> bool:
        *folders, stem = map(names.words, sample.name.split("/"))
        in_labels = any(words and names.SURE_FOLDER_WORDS.issuperset(words) for words in folders)
        return not (in_labels or "mask" in stem or (stem and NOT_FRAME_WORDS.issuperset(stem)))

    files = list_files(source, FRAME_SUFFIXES, filter(None, exclude))
    if not files:
        raise GapkitError(f"{source}: no thermal frames (JPEG, TIFF, PNG or CSV) in the folder")
    return list(filter(is_frame, files)) or files


def reflectance_bands(samples: Sequence[Sample]) -> set[Sample]:
    """MicaSense writes a file for each band: five of reflectance, and the thermal one last."""
    captures = defaultdict[tuple, dict[int, Sample]](dict)
    for sample in samples:
        if match := re.fullmatch(r"(?i)(IMG_\d{4})_(\d\d?)\.tiff?", sample.path.name):
            captures[sample.path.parent, match[1]][int(match[2])] = sample
    whole = [bands for bands in captures.values() if bands.keys() >= {1, 2, 3, 4, 5}]
    thermal = 7 if any(7 in bands for bands in whole) else 6
    # Once one capture is whole, any other with missing files is of the same camera.
    return {s for bands in captures.values() for n, s in bands.items() if whole and n != thermal}


def _without_band_words(name: str) -> str:
    bands = THERMAL_WORDS | RGB_WORDS | {"pred", "fake", "translated"}
    return " ".join(word for word in names.without_roles(name).split() if word not in bands)


def _stem(sample: Sample) -> str:
    """The stem without a second image suffix: `a` for `a.jpg.png`."""
    inner = Path(sample.path.stem)
    return inner.stem if inner.suffix.lower() in FRAME_SUFFIXES else sample.path.stem


def _folders(sample: Sample) -> tuple[str, ...]:
    return tuple(filter(None, map(_without_band_words, sample.name.split("/")[:-1])))


def pair_by_name(samples: Sequence[Sample], candidates: Sequence[Sample]) -> dict[Sample, Sample]:
    """Pair each sample with the candidate of its name, ignoring words such as `ir` and `mask`.

    The keys go from strict to loose, and a key pairs files only if it is unique on both sides.
    """
    keys: list[Callable[[Sample], Hashable]] = [
        lambda sample: sample.name.casefold(),
        lambda sample: (_folders(sample), _stem(sample).casefold()),
        lambda sample: (_folders(sample), _without_band_words(_stem(sample))),
        lambda sample: _without_band_words(_stem(sample)),
    ]
    paired: dict[Sample, Sample] = {}
    for key in keys:
        taken = set(paired.values())
        stems_by_key, candidates_by_key = defaultdict(set), defaultdict(list)
        for sample in samples:
            stems_by_key[key(sample)].add(sample.path.with_name(_stem(sample)))
        for candidate in candidates:
            candidates_by_key[key(candidate)].append(candidate)
        for sample in samples:
            if sample in paired:
                continue
            matches = candidates_by_key[key(sample)]
            if len(matches) == len(stems_by_key[key(sample)]) == 1 and matches[0] not in taken:
                paired[sample] = matches[0]
    return paired


def pair_translations(folder: PathLike, rgb: Sequence[Sample]) -> dict[Sample, Sample]:
    if not (paired := pair_by_name(rgb, list_files(folder, IMAGE_SUFFIXES))):
        raise GapkitError(f"{folder}: no frame in it is named like {rgb[0].path.name}")
    return paired
