"""Which image a label belongs to: by the label file's own name, or by a name written inside it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gapkit.errors import BadFile
from gapkit.formats import names
from gapkit.formats.images import hdf5
from gapkit.formats.images.discovery import IMAGE_SUFFIXES, NamedFile, Place, Sample

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)(?=.)")  # Label Studio puts it before each name
HELIOS_FRAME = re.compile(r"(.*?)(?:_(\d{5}))?")


@lru_cache(1024)
def _subject(folders: Place) -> str | None:
    """Whether folders' names say that they hold renders or photographs."""
    words = {word for folder in folders for word in names.words(folder)}
    return "renders" if words & {"render", "renders"} else "photos" if "photos" in words else None


def _same_subject(first: Place, second: Place) -> bool:
    return {_subject(first), _subject(second)} != {"renders", "photos"}


@lru_cache(1024)
def _telling(folders: Place) -> Place:
    return tuple(names.fold(folder) for folder in folders if names.without_roles(folder))


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _without_image_suffix(name: str) -> tuple[str, str]:
    suffix = PurePosixPath(name).suffix
    known = suffix in IMAGE_SUFFIXES or suffix in hdf5.SUFFIXES
    return (name.removesuffix(suffix), suffix) if known else (name, "")


class _WrittenName(NamedTuple):
    folders: Place
    stem: str
    suffix: str
    foreign: bool  # whether its folders are those of another machine

    @classmethod
    def parse(cls, written: str) -> _WrittenName:
        path = PurePosixPath(names.fold(written.strip().replace("\\", "/")))
        stem, suffix = _without_image_suffix(path.name)
        uploaded = UPLOAD_PREFIX.match(stem) and path.parent.name.isdecimal()
        foreign = path.is_absolute() or ":" in written or bool(uploaded)
        return cls(path.parts[:-1], stem, suffix, foreign)


class _Match(NamedTuple):
    depth: int  # the folders that the written name shares with the image's path
    same_suffix: bool
    spare_folders: bool  # whether the written name has more
    row: int


class Pairing:
    def __init__(
        self, base: Path, images: Mapping[Sample, NamedFile], others: Sequence[NamedFile]
    ) -> None:
        self.base, self.images, self.others = base, images, others
        self.reasons: dict[Path, str] = {}  # why a file that bears an image's name is not its label

    def _index(self, key: str) -> dict[tuple[Place, str], list[Sample]]:
        index = defaultdict(list)
        for sample, file in self.images.items():
            index[getattr(file, key)].append(sample)
        return dict(index)

    @cached_property
    def _image_folders(self) -> dict[str, list[Path]]:
        """The files in `images`, `renders`, `photos` and the like, where there are several."""
        with suppress(OSError):
            folders = [up for up in self.base.iterdir() if names.only_images(up.name)]
            if len(folders) > 1 and any(_subject((folder.name,)) for folder in folders):
                return {folder.name: list(folder.rglob("*.*")) for folder in folders}
        return {}

    def _outranked(self, labelled: Collection[str]) -> dict[str, str]:
        """For `photos` beside `renders`, one set of labels cannot be for both.

        It goes to the folder whose stems match best, then to `images`, and last to `photos`.
        Gives each folder that loses, with the folder that it loses to.
        """
        found = self._image_folders
        stems = {name: {names.fold(path.stem) for path in paths} for name, paths in found.items()}
        has_exr = {name for name in found if any(p.suffix.lower() == ".exr" for p in found[name])}

        def rank(name: str) -> tuple[float, bool, bool]:
            overlap = len(stems[name].intersection(labelled)) / len({*stems[name], *labelled, ""})
            return overlap, name.lower() == "images", _subject((name,)) != "photos"

        def are_rivals(*pair: str) -> bool:
            subjects = {_subject((name,)) for name in pair}
            # Renders may be saved twice, once as EXR.
            unlike = "images" in map(str.lower, pair) and not has_exr.intersection(pair)
            shared = stems[pair[0]] & stems[pair[1]]
            return len(subjects) == 2 and ("photos" in subjects or unlike) and bool(shared)

        return {a: b for a in found for b in found if are_rivals(a, b) and rank(b) > rank(a)}

    def _may_own(self, sample: Sample, label: Path, folders: Place, losers: dict[str, str]) -> bool:
        ours = self.images[sample].folders
        if not _same_subject(ours, folders):
            self.reasons[label] = f"it labels the {_subject(folders)}"
            return False
        winner = losers.get(ours[0]) if ours and not _subject(folders) else None
        if winner and self.base / ours[0] not in label.parents:
            self.reasons[label] = f"it is taken for a label of {self.base / winner}"
            return False
        return True

    @cached_property
    def owners(self) -> dict[Path, list[Sample]]:
        """The images of each label file: by stem, or by that less words such as `rgb`."""
        exact, loose, found = self._index("exact"), self._index("loose"), {}
        losers = self._outranked({file.stem for file in self.others if file.roles})
        for label in self.others:
            stems = label.stem, UPLOAD_PREFIX.sub("", label.stem)
            keys = [
                (label.place, s) for s in (*stems, *(_without_image_suffix(s)[0] for s in stems))
            ]
            samples = next(filter(None, map(exact.get, keys)), [])
            if not samples and label.roles and len(loose.get(label.loose, [])) == 1:
                samples = loose[label.loose]
            named = (s for s in samples if label.path.stem in (s.path.stem, s.path.name))
            if kept := [
                sample
                for sample in list(named) or samples
                if not (label.roles - self.images[sample].roles)
                & (names.PASS_WORDS | names.PREVIEW_WORDS)
                and self._may_own(sample, label.path, label.folders, losers)
            ]:
                found[label.path] = kept
        return found

    @cached_property
    def by_camera(self) -> dict[Path, tuple[list[Sample], str]]:
        """Helios names all files `CAMERA_BASE_FRAME`, and labels have a base of their own.

        Gives the images of such a text file, and its base.
        """

        def readings(file: NamedFile) -> Iterator[tuple[tuple, str]]:
            """Each way to part the camera from the base, the longest camera first."""
            name, frame = HELIOS_FRAME.fullmatch(file.path.stem).groups()  # type: ignore[union-attr]
            parts = name.split("_")
            for cut in range(len(parts) - 1, 0, -1):
                if re.fullmatch(r"[^\W\d]{2,}", base := "_".join(parts[cut:])):
                    yield (file.place, tuple(parts[:cut]), frame), base

        index, image_bases, found = defaultdict(list), set(), {}
        for sample, file in self.images.items():
            for key, base in (
                readings(file) if file.suffix in (".jpeg", ".exr", ".jpg", ".png") else []
            ):
                if file.suffix in (".jpeg", ".exr") or names.only_images(base):
                    index[key].append(sample)
                    image_bases.add(base)
        for label in self.others if index else []:
            if label.suffix == ".txt" and not label.roles & names.PASS_WORDS:
                key, base = next((pair for pair in readings(label) if pair[0] in index), ((), ""))
                if key and base not in image_bases and label.path not in self.owners:
                    found[label.path] = index[key], base
        return found

    @cached_property
    def _by_ending(self) -> dict[tuple[Place, str], list[Sample]]:
        """Under each ending of an image's path."""
        index = defaultdict(list)
        for sample, file in self.images.items():
            trail = _telling(sample.path.parts[:-1])
            for start in range(len(trail) + 1):
                index[trail[start:], file.stem].append(sample)
        return dict(index)

    def _candidates(self, name: _WrittenName, source: Path) -> list[Sample]:
        """The images at that path from a folder above `source`, or else with the longest ending."""
        trail, above = _telling(name.folders), _telling(source.parts[:-1])
        relative = (above[: len(above) - up] + trail for up in range(3))
        endings = (trail[start:] for start in range(len(trail) + 1))
        stems = dict.fromkeys([name.stem, UPLOAD_PREFIX.sub("", name.stem)])
        keys = [(folders, stem) for folders in (*relative, *endings) for stem in stems]
        return next(filter(None, map(self._by_ending.get, keys)), [])

    def _matches(
        self, written: str, source: Path, losers: dict[str, str]
    ) -> list[tuple[Sample, int, bool, bool]]:
        """The images that fit a written name best."""
        name, fits = _WrittenName.parse(written), defaultdict(list)
        trail = _telling(name.folders)
        for sample in self._candidates(name, source):
            file, parts = self.images[sample], sample.path.parts
            near = _shared(source.parts, parts)
            # `instances_val.json` says nothing of `train/0001.jpg`, though it names a `0001.jpg`.
            ours = names.splits_in(name.folders[-2:]) or names.splits_in(source.parts[near:])
            theirs = names.splits_in(parts[near:-1])
            depth = _shared(trail[::-1], _telling(parts[:-1])[::-1])
            elsewhere = depth < min(len(trail), len(_telling(file.folders))) and not name.foreign
            if elsewhere or (ours and theirs and not ours & theirs):
                continue
            if self._may_own(sample, source, name.folders[-2:], losers):
                spelt = _shared(name.folders[::-1], [names.fold(part) for part in parts[-2::-1]])
                same_suffix, same_case = name.suffix == file.suffix, sample.path.name in written
                fit = depth, spelt, near, bool(ours & theirs), same_suffix, same_case
                fits[fit].append((sample, depth, same_suffix, depth < len(trail)))
        return fits[max(fits)] if fits else []

    def resolve(self, written: Sequence[str], source: Path) -> dict[Sample, int]:
        """For each image that the file `source` names, the row of `written` that names it."""
        losers = self._outranked(
            {_WrittenName.parse(name).stem for name in written} if self._image_folders else ()
        )
        claims: dict[Sample, list[_Match]] = defaultdict(list)
        deepest: dict[Path, int] = defaultdict(int)
        for row, name in enumerate(written):
            if len(found := self._matches(name, source, losers)) > 1:
                either = " or ".join(str(match[0].path) for match in found[:2])
                raise BadFile(source, f"'{name}' could be {either}")
            for sample, *fit in found:
                claims[sample].append(match := _Match(*fit, row))  # type: ignore[arg-type,call-arg]
                deepest[sample.path.parent] = max(deepest[sample.path.parent], match.depth)
        rows = {}
        for sample, matches in claims.items():
            best = max(matches, key=lambda match: match[:2])
            # Where `day2/` names this folder's images, `day1/` names none of them.
            if best.spare_folders and best.depth < deepest[sample.path.parent]:
                continue
            rivals = {written[match.row] for match in matches if match[:2] == best[:2]}
            if len(rivals) > 1:
                both = "' and '".join(sorted(rivals)[:2])
                raise BadFile(source, f"both '{both}' could be {sample.path}")
            rows[sample] = best.row
        return rows
