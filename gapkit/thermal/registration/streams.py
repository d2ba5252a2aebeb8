"""The two cameras' frames: which may go with which, and their pictures, a few at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from gapkit.annotations.geometry import size_of
from gapkit.datasets.dataset import Dataset
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import GRID_SUFFIXES, Sample
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import is_linear
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.parallel import catch_bad_file
from gapkit.thermal.io import clock
from gapkit.thermal.io.files import RGB_WORDS, THERMAL_WORDS, by_name, find_frames
from gapkit.thermal.io.flir import is_flir
from gapkit.thermal.io.values import read_view
from gapkit.thermal.registration.structure import Pyramid

CANDIDATES, MOST_CANDIDATES = 5, 48
TIMED_SHARE = 0.9  # of each camera's frames, for them to be paired by time
MOST_PX, SMALLEST_PX = 2100, 16
SHELF_BYTES = 512 * 2**20


def read_photograph(path: Path, long_side: int | None = None) -> np.ndarray:
    """As uint8, whatever it holds."""
    pixels = read_image(path, long_side)
    if is_linear(pixels):
        pixels = (pixels * (0.18 / max(float(pixels.mean()), 1e-12))).clip(0, 1) ** (1 / 2.2) * 255
    return (pixels >> 8 if pixels.dtype == np.uint16 else pixels).astype(np.uint8, copy=False)


def _pyramid(path: Path, picture: np.ndarray) -> Pyramid:
    if min(size := size_of(picture)) < SMALLEST_PX:
        raise BadFile(path, f"{size[0]}x{size[1]} pixels are too few to align")
    return Pyramid(picture, size, MOST_PX)


def _looks_thermal(sample: Sample) -> bool:
    named = THERMAL_WORDS.intersection(names.words(sample.name))
    return bool(named) or sample.path.suffix.lower() in GRID_SUFFIXES or is_flir(sample.path)


def find_both(
    rgb: PathLike, thermal: PathLike, spared: Sequence[PathLike | None]
) -> tuple[list[Sample], list[Sample]]:
    """The two may share a folder, as on a hand-held camera's card."""
    single, same = as_path(rgb).is_file(), as_path(rgb).resolve() == as_path(thermal).resolve()
    photographs = find_frames(rgb) if single else Dataset.open(rgb).samples
    frames = find_frames(thermal, [rgb, *spared])
    frames = list(filter(_looks_thermal, frames)) if same else frames
    taken = {frame.path for frame in frames}
    photographs = [one for one in photographs if one.path not in taken]
    if not frames or not photographs:
        raise GapkitError(f"{rgb}: the two cameras' frames cannot be told apart; use two folders")
    return sorted(photographs, key=lambda one: names.natural_order(one.name)), frames


@dataclass(frozen=True, eq=False)
class Streams:
    """Frames are known by their places in these lists, which are in order of time."""

    rgb: list[Sample]
    thermal: list[Sample]
    rgb_times: np.ndarray  # NaN where a frame has none; all of them, if frames go by name
    thermal_times: np.ndarray
    namesakes: dict[int, int]
    window: float | None

    @classmethod
    def of(
        cls,
        rgb: list[Sample],
        thermal: list[Sample],
        tables: Sequence[PathLike],
        window: float | None,
    ) -> "Streams":
        sides = (rgb, RGB_WORDS), (thermal, THERMAL_WORDS)
        times = clock.comparable(*(clock.read_times(own, tables, band) for own, band in sides))
        named = {thermal[0]: rgb[0]} if len(rgb) == len(thermal) == 1 else by_name(thermal, rgb)
        few = any(
            len(own) < TIMED_SHARE * len(side) for own, (side, _) in zip(times, sides, strict=True)
        )
        if not all(times) or (few and not tables and len(named) > len(times[1]) / 2):
            if not named:
                example = f"{thermal[0].path.name} and {rgb[0].path.name}"
                raise GapkitError(f"frames such as {example} share no name or time; give --times")
            times = {}, {}
        rgb, thermal = (
            sorted(side, key=lambda one: own.get(one, np.inf))
            for own, (side, _) in zip(times, sides, strict=True)
        )
        places = {sample: n for n, sample in enumerate(rgb)}
        return cls(
            rgb,
            thermal,
            np.array([times[0].get(one, np.nan) for one in rgb]),
            np.array([times[1].get(one, np.nan) for one in thermal]),
            {n: places[named[one]] for n, one in enumerate(thermal) if one in named},
            window,
        )

    @cached_property
    def _timed(self) -> np.ndarray:
        return self.rgb_times[np.isfinite(self.rgb_times)]

    @property
    def timed(self) -> bool:
        return bool(len(self._timed))

    @cached_property
    def period(self) -> float:
        """The usual seconds between two RGB frames."""
        steps = np.diff(np.unique(self._timed))
        return float(np.median(steps)) if len(steps) else 1.0

    def lag(self, frame: int, photograph: int) -> float:
        """Thermal time less RGB time; 0 for frames that go by name."""
        return float(np.nan_to_num(self.thermal_times[frame] - self.rgb_times[photograph]))

    def candidates(self, frame: int, offset: float, count: int = CANDIDATES) -> list[int]:
        """Nearest in time first, and then the frame of the same name."""
        namesake, due = self.namesakes.get(frame), self.thermal_times[frame] - offset
        if np.isnan(due) or not self.timed:
            return [] if namesake is None else [namesake]
        count = count if self.window is None else MOST_CANDIDATES
        middle = int(self._timed.searchsorted(due))
        near = range(max(middle - count, 0), min(middle + count, len(self._timed)))
        away = {n: abs(self._timed[n] - due) for n in near}
        nearest = sorted(near, key=away.__getitem__)[:count]
        if self.window is not None:
            return [n for n in nearest if away[n] <= self.window]
        return nearest if namesake is None or namesake in nearest else [*nearest, namesake]

    @cached_property
    def read_rgb(self) -> Callable[[int], Pyramid | BadFile]:
        """Recent ones are kept, as each is a candidate for several thermal frames."""

        def read(place: int) -> Pyramid:
            return _pyramid(path := self.rgb[place].path, read_photograph(path))

        return cached(LRUCache(SHELF_BYTES, _weight), lock=Lock())(catch_bad_file(read))

    def __getstate__(self) -> dict:
        """Another process reads the pictures for itself."""
        return {name: value for name, value in vars(self).items() if name != "photograph"}

    def readable(self, places: Sequence[int]) -> dict[int, Pyramid]:
        read = {place: self.read_rgb(place) for place in places}
        return {place: one for place, one in read.items() if isinstance(one, Pyramid)}

    def frame(self, place: int) -> Pyramid:
        return _pyramid(path := self.thermal[place].path, read_view(path))


def _weight(entry: Pyramid | BadFile) -> int:
    """With the edges that it will gather, and so that no more than a window's worth are kept."""
    pixels = entry.levels[0].nbytes if isinstance(entry, Pyramid) else 0
    return max(2 * pixels, SHELF_BYTES // (MOST_CANDIDATES + 16))
