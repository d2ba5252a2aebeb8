"""Finding the pictures in a folder, among masks, data passes and previews."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from gapkit.annotations.geometry import Window
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images import exr, hdf5
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import is_linear
from gapkit.runs.outputs import OUTPUT_RECORD

JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif"}
MASK_SUFFIXES = JPEG_SUFFIXES | {".png", ".tif", ".tiff", ".webp", ".bmp"}
IMAGE_SUFFIXES = MASK_SUFFIXES | {".exr", ".heic", ".heif"}
GRID_SUFFIXES = {".csv", ".tsv", ".txt"}  # a thermal frame as text
FRAME_SUFFIXES = IMAGE_SUFFIXES | GRID_SUFFIXES
CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
MARKS = names.LABEL_WORDS | names.PASS_WORDS | names.PREVIEW_WORDS

Place = tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    """One image of a dataset."""

    path: Path
    name: str  # unique in its folder, without a suffix: `train/0001`
    linear: bool
    window: Window | None = None  # where it is one tile of the image
    split: str | None = None  # train, val or test
    bits: int = 16  # that are in use, where it is stored in 16

    @property
    def title(self) -> str:
        """Its name, and for a tile its corner."""
        return self.name + ("_x{}_y{}".format(*self.window) if self.window else "")

    @property
    def is_test(self) -> bool:
        return self.split in ("val", "test")


@lru_cache(1024)
def _folder_roles(folders: Place) -> tuple[Place, frozenset[str], bool]:
    words = {word for name in folders for word in names.role_words(name)}
    only_roles = (name for name in folders if not names.without_roles(name))
    is_sure = any(names.SURE_FOLDER_WORDS.intersection(names.role_words(n)) for n in only_roles)
    return tuple(filter(None, map(names.without_roles, folders))), MARKS & words, is_sure


@dataclass(frozen=True)
class NamedFile:
    """A file, and what its path says about it."""

    path: Path
    folders: Place  # below the dataset's base
    place: Place  # its folders, less words such as `images` and `labels`
    roles: frozenset[str]  # words that mark it as a label, a pass or a preview
    in_label_folder: bool
    suffix: str
    stem: str  # folded

    @classmethod
    def under(cls, base: Path, path: Path) -> NamedFile:
        folders = path.parts[len(base.parts) : -1]
        place, roles, is_sure = _folder_roles(folders)
        roles |= MARKS.intersection(names.role_words(path.stem))
        return cls(path, folders, place, roles, is_sure, path.suffix.lower(), names.fold(path.stem))

    @property
    def exact(self) -> tuple[Place, str]:
        return self.place, self.stem

    @property
    def loose(self) -> tuple[Place, str]:
        return self.place, names.without_roles(self.path.stem)


def is_output(folder: Path) -> bool:
    """Whether gapkit or an ultralytics training wrote the folder."""
    return (folder / OUTPUT_RECORD).exists() or (
        (folder / "args.yaml").exists() and (folder / "weights").is_dir()
    )


def walk(root: Path, outputs: list[Path] | None = None) -> Iterator[Path]:
    """Every visible file. Subfolders that a program wrote are left out, and added to `outputs`."""

    def fail(error: OSError) -> None:
        raise GapkitError(f"{error.filename}: {error.strerror}")

    def is_visible(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in CLUTTER

    seen, outputs = set(), [] if outputs is None else outputs
    for name, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if (
            written := folder != root
            and {OUTPUT_RECORD, "args.yaml"} & {*files}
            and is_output(folder)
        ):
            outputs.append(folder)
        if written or real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(filter(is_visible, subfolders))
        yield from map(folder.joinpath, filter(is_visible, files))


def _appearance(path: Path) -> str:
    """`flat` like a mask, `grey` like a depth map, or `colour`."""
    try:
        pixels = read_image(path)
    except BadFile:
        return "colour"  # It stays an image, to be named when it is read.
    pixels = pixels[:: 1 + len(pixels) // 128]
    unchanged = (pixels[:, 1:] == pixels[:, :-1]).all(2).mean()
    if not is_linear(pixels) and unchanged > 0.8 and len(np.unique(pixels)) <= 64:
        return "flat"
    return "grey" if (pixels == pixels[..., :1]).all() else "colour"


def pictures_among(files: Sequence[NamedFile]) -> list[NamedFile]:
    """The image files that are neither masks, data passes nor previews."""
    files = [
        file
        for file in files
        if not file.in_label_folder
        and (
            file.suffix in IMAGE_SUFFIXES
            or (file.suffix in hdf5.SUFFIXES and hdf5.RENDER in hdf5.array_names(file.path))
        )
    ]
    if not files:
        return []
    # A word that every file carries tells them apart from nothing.
    common = frozenset.intersection(*(file.roles for file in files))
    plain = [file for file in files if file.roles == common]
    plain_keys, never_masks = {file.loose for file in plain}, JPEG_SUFFIXES | {".exr", ".heic"}
    surely_pictures = {file.exact for file in plain if file.suffix in never_masks}

    def is_picture(file: NamedFile) -> bool:
        if file.suffix == ".exr" and exr.is_data_pass(file.path):
            return False
        if roles := file.roles - common:
            if file.loose in plain_keys:
                return False
            return not roles & names.SURE_WORDS or _appearance(file.path) == "colour"
        may_be_mask = file.suffix not in never_masks and file.exact in surely_pictures
        return not (may_be_mask and _appearance(file.path) == "flat")

    return list(filter(is_picture, files))


def unique_names(root: Path, files: Sequence[Path]) -> list[str]:
    """Each image's own stem, under the subfolders that say more than `images`."""
    paths = [Path(*file.parts[len(root.parts) :]) for file in files]
    short = [
        "/".join([*(part for part in path.parts[:-1] if not names.only_images(part)), path.stem])
        for path in paths
    ]
    counts, unique = Counter(name.casefold() for name in short), []
    for name, path in zip(short, paths, strict=True):
        if counts[name.casefold()] > 1:
            name = f"{name}_{path.suffix[1:].lower()}"
            while name.casefold() in counts:
                name += "_"
            counts[name.casefold()] = 1
        unique.append(name)
    return unique
