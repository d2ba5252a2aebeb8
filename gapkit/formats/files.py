"""Finding the images in a folder as it comes, and the labels that go with each."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from gapkit.annotations.geometry import Window
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images import exr
from gapkit.formats.images.reading import holds_linear, read_image
from gapkit.formats.images.resizing import is_linear
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.outputs import RECEIPT
from gapkit.runs.progress import Progress

Item = TypeVar("Item")

JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif"}
IMAGE_SUFFIXES = JPEG_SUFFIXES | {".png", ".tif", ".tiff", ".webp", ".bmp", ".exr"}
GRID_SUFFIXES = {".csv", ".tsv", ".txt"}  # a thermal frame as text
FRAME_SUFFIXES = IMAGE_SUFFIXES | GRID_SUFFIXES
LABEL_SUFFIXES = (IMAGE_SUFFIXES - {".exr"}) | {".txt", ".xml"}
CLUTTER = {"__macosx", "@eadir", "$recycle.bin"}


@dataclass(frozen=True)
class Sample:
    path: Path
    name: str  # unique in its folder, without a suffix: `train/0001`
    linear: bool
    labels: tuple[Path, ...] = ()
    window: Window | None = None  # where it is one tile of the image

    @property
    def title(self) -> str:
        """Its name, and for a tile its corner."""
        return self.name + ("_x{}_y{}".format(*self.window) if self.window else "")


@dataclass(frozen=True)
class ImageFolder:
    root: Path
    samples: list[Sample]
    other_files: list[Path]  # where class lists and COCO files are found
    label_folders: list[Path]  # those outside `root`
    passed_over: list[Path]  # depth passes, masks without an image, and the like
    base: Path  # the folder that holds both the images and their labels
    unpaired: list[Path]  # masks and label files that bear no image's name

    def __fspath__(self) -> str:
        """So that part of a folder can be given wherever a folder can."""
        return str(self.root)

    @property
    def read_only(self) -> list[Path]:
        """The folders that nothing may be written into."""
        return [self.root, *self.label_folders]

    @property
    def own_tests(self) -> list[Sample]:
        """Those in subfolders named val, valid or test, unless there are no others."""
        inside = [sample for sample in self.samples if names.in_test_folder(sample.name)]
        return inside if len(inside) < len(self.samples) else []

    @property
    def linear(self) -> bool:
        """Whether it holds linear light. A camera cannot serve a mixture of the two kinds."""
        kinds = {sample.linear: sample.path for sample in self.samples}
        if len(kinds) > 1:
            raise GapkitError(
                f"{self.root} mixes linear images ({kinds[True].name}) with 8-bit ones "
                f"({kinds[False].name}); keep each kind in its own folder"
            )
        return True in kinds

    def mention_passed_over(self, progress: Progress) -> None:
        """Say what was not taken for an image, so that a wrong guess does not go unseen."""
        if self.passed_over:
            count, first = len(self.passed_over), self.passed_over[0].name
            progress.say(f"{self.root}: passed over {count} masks or data passes, such as {first}")


@dataclass(frozen=True)
class _File:
    path: Path
    place: tuple[str, ...]  # its folders, less words such as `images` and `labels`
    roles: frozenset[str]  # words that mark it as a label or a pass
    in_sure_folder: bool

    @classmethod
    def under(cls, base: Path, path: Path) -> "_File":
        folders = path.parts[len(base.parts) : -1]
        tokens = {word for name in (*folders, path.stem) for word in names.words(name)}
        return cls(
            path,
            tuple(filter(None, map(names.without_roles, folders))),
            frozenset(tokens & (names.LABEL_WORDS | names.PASS_WORDS)),
            any(
                not names.without_roles(name) and names.SURE_FOLDER_WORDS & {*names.words(name)}
                for name in folders
            ),
        )

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def exact(self) -> tuple[tuple[str, ...], str]:
        return self.place, self.path.stem.casefold()

    @property
    def loose(self) -> tuple[tuple[str, ...], str]:
        return self.place, names.without_roles(self.path.stem)


def walk(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise GapkitError(f"{error.filename}: {error.strerror}")

    seen = set()
    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (RECEIPT in files and Path(folder) != root):
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(s for s in subfolders if s[0] != "." and s.lower() not in CLUTTER)
        yield from (Path(folder, name) for name in files if not name.startswith("."))


def _surroundings(root: Path) -> tuple[Path, list[Path], list[Path]]:
    """Given `set/images` or `set/images/train`: `set`, its label folders and its loose files."""
    base = next((up.parent for up in (root, root.parent) if names.only_images(up.name)), None)
    try:
        entries = sorted(e for e in (base or root.parent).iterdir() if not e.name.startswith("."))
    except OSError:
        return root, [], []
    label_folders = [
        entry
        for entry in entries
        if entry.is_dir()
        and not root.is_relative_to(entry)
        and not names.without_roles(entry.name)
        and names.LABEL_WORDS.intersection(names.words(entry.name))
    ]
    if base:
        return base, label_folders, [entry for entry in entries if entry.is_file()]
    # COCO's own layout: `train2017` beside `annotations/instances_train2017.json`.
    return root, [], [f for up in label_folders for f in up.glob("*.json") if root.name in f.stem]


def _looks(path: Path) -> str:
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


def _pictures(files: list[_File]) -> list[_File]:
    """The images that are neither masks nor passes."""
    if all(file.in_sure_folder for file in files):
        return []
    files = [file for file in files if not file.in_sure_folder]
    # A word that every file carries tells them apart from nothing.
    common = frozenset.intersection(*(file.roles for file in files))
    plain = [file for file in files if file.roles == common]
    plain_keys = {file.loose for file in plain}
    never_masks = {file.exact for file in plain if file.suffix in JPEG_SUFFIXES | {".exr"}}

    def is_picture(file: _File) -> bool:
        if file.suffix == ".exr" and exr.is_data_pass(file.path):
            return False
        if roles := file.roles - common:
            if file.loose in plain_keys:
                return False
            return not roles & names.SURE_WORDS or _looks(file.path) == "colour"
        may_be_mask = file.suffix not in JPEG_SUFFIXES | {".exr"} and file.exact in never_masks
        return not (may_be_mask and _looks(file.path) == "flat")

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


def _pair_labels(images: list[_File], candidates: list[_File]) -> dict[Path, list[Path]]:
    """By stem, or else by the stem less words such as `rgb` and `mask` where one image has it."""
    exact, loose, paired = defaultdict(list), defaultdict(list), defaultdict(list)
    for image in images:
        exact[image.exact].append(image)
        loose[image.loose].append(image)
    for label in candidates:
        inner = (label.place, Path(label.path.stem).stem.casefold())  # `a.jpg.txt`
        owners = exact.get(label.exact, [])
        if not owners and Path(label.path.stem).suffix.lower() in IMAGE_SUFFIXES:
            owners = exact.get(inner, [])
        if not owners and label.roles and len(loose.get(label.loose, [])) == 1:
            owners = loose[label.loose]
        same_case = [owner for owner in owners if owner.path.stem == label.path.stem]
        for owner in same_case or owners:
            if not (label.roles - owner.roles) & names.PASS_WORDS:
                paired[owner.path].append(label.path)
    return paired


def find_images(folder: PathLike, prefer_linear: bool = True) -> ImageFolder:
    """A render present as both EXR and 8-bit counts once, as the kind that is preferred."""
    if isinstance(folder, ImageFolder):
        return folder
    typed = as_path(folder)
    if not typed.is_dir():
        raise GapkitError(f"{folder}: {'not a folder' if typed.exists() else 'no such folder'}")
    root = Path(os.path.abspath(typed))  # noqa: PTH100 (resolving links would lose the labels)
    base, label_folders, loose_files = _surroundings(root)
    inside = [_File.under(base, path) for path in sorted(walk(root))]
    beside = [_File.under(base, path) for up in label_folders for path in sorted(walk(up))]
    pictures = _pictures([file for file in inside if file.suffix in IMAGE_SUFFIXES])
    if not pictures:
        raise GapkitError(f"{folder}: no images (JPEG, PNG, TIFF, WebP, BMP or EXR) in the folder")

    linear = {file.path: holds_linear(file.path) for file in pictures}
    preferred = {file.exact for file in pictures if linear[file.path] == prefer_linear}
    images = [f for f in pictures if linear[f.path] == prefer_linear or f.exact not in preferred]
    rest = [file for file in inside + beside if file.path not in linear]
    labels = _pair_labels(images, [file for file in rest if file.suffix in LABEL_SUFFIXES])
    used = {path for paths in labels.values() for path in paths}
    unused = [file for file in rest if file.path not in used]
    return ImageFolder(
        root=root,
        samples=[
            Sample(file.path, name, linear[file.path], tuple(labels.get(file.path, ())))
            for file, name in zip(
                images, unique_names(root, [one.path for one in images]), strict=True
            )
        ],
        other_files=[f.path for f in unused if f.suffix not in IMAGE_SUFFIXES] + loose_files,
        label_folders=label_folders,
        passed_over=[
            f.path for f in unused if f.suffix in IMAGE_SUFFIXES and f.path.is_relative_to(root)
        ],
        base=base,
        unpaired=[file.path for file in unused if file.suffix in LABEL_SUFFIXES],
    )


def find_beside(
    typed: PathLike | Sequence[PathLike], domains: list[str], role: str = "test"
) -> list[ImageFolder]:
    """None, or a folder for each domain: matched by name where the names tell, else in order."""
    paths = [typed] if isinstance(typed, str | os.PathLike) else typed
    folders = [find_images(folder, prefer_linear=False) for folder in paths]
    if folders and len(folders) != len(domains):
        counts = f"{len(folders)} for {len(domains)}"
        raise GapkitError(f"give one {role} folder for each real folder, not {counts}")
    named = dict(zip(names.domain_names([one.root for one in folders]), folders, strict=True))
    return [named[domain] for domain in domains] if named.keys() == {*domains} else folders


def shuffled(samples: Sequence[Sample], seed: int) -> list[Sample]:
    return [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]


def spaced(items: Sequence[Item], most: int) -> Sequence[Item]:
    """An even selection, which meets every date and plot."""
    return items[:: math.ceil(len(items) / most) or 1]
