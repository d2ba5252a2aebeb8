"""The files of one dataset: its images, and an account of all the others."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import (
    IMAGE_SUFFIXES,
    NamedFile,
    Sample,
    is_output,
    pictures_among,
    unique_names,
    walk,
)
from gapkit.formats.images.reading import holds_linear
from gapkit.formats.pairing import Pairing
from gapkit.formats.text import read_text
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.outputs import OUTPUT_RECORD

NO_IMAGE = "no image has its name"
BY_PARTS = attrgetter("parts")  # the order of paths, without their slow comparison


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
        if not names.without_roles(entry.name)
        and names.LABEL_WORDS.intersection(names.words(entry.name))
        and entry.is_dir()
        and not root.is_relative_to(entry)
    ]
    if base:
        return base, label_folders, [entry for entry in entries if entry.is_file()]
    # COCO's own layout: `train2017` beside `annotations/instances_train2017.json`.
    return root, [], [f for up in label_folders for f in up.glob("*.json") if root.name in f.stem]


def _default_reason(file: NamedFile) -> str:
    if file.roles & names.PASS_WORDS or file.suffix == ".exr":
        return "a data pass, such as depth or normals"
    if file.roles & names.PREVIEW_WORDS:
        return "a preview of the labels"
    if file.suffix in IMAGE_SUFFIXES:
        return f"a mask or a pass, and {NO_IMAGE}"
    if file.suffix in (".txt", ".xml", ".json"):
        return f"not a known label file, or {NO_IMAGE}"
    if file.suffix in (".yaml", ".yml"):
        return "it lists no classes or splits that are used"
    return f"{file.suffix} files are not read" if file.suffix else "not an image or a label file"


@dataclass(eq=False)
class DatasetFiles:
    """Each label format claims its files here, so whatever is left was not read."""

    root: Path
    base: Path  # the folder that holds both the images and their labels
    label_folders: list[Path]  # those outside `root`
    images: dict[Sample, NamedFile]
    others: dict[Path, NamedFile]
    claimed: set[Path] = field(default_factory=set)
    passed_over: dict[Path, str] = field(default_factory=dict)  # with the reason
    notes: dict[str, None] = field(default_factory=dict)  # how the set was interpreted

    @classmethod
    def scan(cls, folder: PathLike, prefer_linear: bool) -> DatasetFiles:
        """A render present as both EXR and 8-bit counts once, as the kind that is preferred."""
        typed = as_path(folder)
        if typed.suffix.lower() in (".yaml", ".yml") and typed.is_file():
            typed = typed.parent
        if not typed.is_dir():
            raise GapkitError(f"{folder}: {'not a folder' if typed.exists() else 'no such folder'}")
        root = Path(os.path.abspath(typed))  # noqa: PTH100 (resolving links would lose the labels)
        base, label_folders, loose_files = _surroundings(root)
        outputs = list(filter(is_output, label_folders))
        label_folders = [up for up in label_folders if up not in outputs]
        inside = [NamedFile.under(base, path) for path in sorted(walk(root, outputs), key=BY_PARTS)]
        if not (colour_images := pictures_among(inside)):
            kinds = "JPEG, PNG, TIFF, WebP, BMP, HEIC, EXR or BlenderProc HDF5"
            raise GapkitError(f"{folder}: no images ({kinds}) in the folder")
        linear = {file.path: holds_linear(file.path) for file in colour_images}
        preferred = {file.exact for file in colour_images if linear[file.path] == prefer_linear}
        kept = [
            f for f in colour_images if linear[f.path] == prefer_linear or f.exact not in preferred
        ]
        images = {
            Sample(file.path, name, linear[file.path]): file
            for file, name in zip(kept, unique_names(root, [f.path for f in kept]), strict=True)
        }
        beside = [path for up in label_folders for path in sorted(walk(up, outputs))] + loose_files
        others = [*inside, *(NamedFile.under(base, path) for path in beside)]
        rest = {file.path: file for file in others if file.path not in linear}
        files = cls(root, base, label_folders, images, rest)
        files.claimed |= {root / OUTPUT_RECORD, base / OUTPUT_RECORD}
        files.passed_over |= dict.fromkeys(outputs, "the output of a program, not its input")
        repeated = sorted(linear.keys() - {file.path for file in kept})
        files.passed_over |= dict.fromkeys(repeated, "the same render in another format")
        return files

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.base, self.images, list(self.others.values()))

    def unclaimed(self, *suffixes: str) -> list[NamedFile]:
        return [
            file
            for path, file in self.others.items()
            if file.suffix in suffixes and path not in self.claimed and path not in self.passed_over
        ]

    def texts_with(self, marker: str, files: Iterable[NamedFile]) -> Iterator[tuple[Path, str]]:
        """Those of the text files that match a pattern. Others may be in any encoding."""
        for file in files:
            try:
                text = read_text(file.path)
            except BadFile:
                if not file.path.is_file() or not re.search(
                    marker.encode(), file.path.read_bytes()
                ):
                    continue
                raise
            if re.search(marker, text):
                yield file.path, text

    def note(self, line: str) -> None:
        self.notes[line] = None

    def unread(self) -> dict[Path, str]:
        """Files outside the root count only in label folders, and not for another split."""
        place = NamedFile.under(self.base, self.root / "_").place

        def is_ours(file: NamedFile) -> bool:
            beside = file.folders and self.base / file.folders[0] in self.label_folders
            return file.place[: len(place)] == place if beside else self.root in file.path.parents

        left = (file for path, file in self.others.items() if path not in self.claimed)
        reasons = {
            f.path: self.pairing.reasons.get(f.path) or _default_reason(f)
            for f in left
            if is_ours(f)
        }
        return reasons | self.passed_over
