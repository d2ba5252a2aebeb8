"""The two cameras' frames: finding them, listing candidate pairs, and loading them on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from gapkit.annotations.geometry import size_of
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import GRID_SUFFIXES, Sample
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import is_linear
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.parallel import catch_bad_file
from gapkit.thermal.io import clock
from gapkit.thermal.io.files import (
    RGB_WORDS,
    THERMAL_WORDS,
    find_frames,
    pair_by_name,
    reflectance_bands,
)
from gapkit.thermal.io.flir import is_flir
from gapkit.thermal.io.values import read_thermal_image
from gapkit.thermal.registration.structure import Pair, Pyramid

CANDIDATES, MAX_CANDIDATES = 5, 48  # RGB frames tried for a thermal frame
MIN_TIMED_SHARE = 0.9  # of each camera's frames, for them to be paired by time
MIN_SIDE_PX, MAX_SIDE_PX = 16, 2100
CACHE_BYTES = 512 * 2**20


def read_photograph(path: Path, long_side: int | None = None) -> np.ndarray:
    """Read an image of any bit depth as uint8. Linear light is auto-exposed and gamma-encoded."""
    pixels = read_image(path, long_side)
    if is_linear(pixels):
        pixels = (pixels * (0.18 / max(float(pixels.mean()), 1e-12))).clip(0, 1) ** (1 / 2.2) * 255
    return (pixels >> 8 if pixels.dtype == np.uint16 else pixels).astype(np.uint8, copy=False)


def _pyramid(path: Path, image: np.ndarray) -> Pyramid:
    if min(size := size_of(image)) < MIN_SIDE_PX:
        raise BadFile(path, f"{size[0]}x{size[1]} pixels are too few to align")
    return Pyramid(image, size, MAX_SIDE_PX)


def _cache_cost(entry: Pyramid | BadFile) -> int:
    """Bytes, doubled for the edge fields. The floor caps the cache at about one search window."""
    image_bytes = entry.levels[0].nbytes if isinstance(entry, Pyramid) else 0
    return max(2 * image_bytes, CACHE_BYTES // (MAX_CANDIDATES + 16))


def _looks_thermal(sample: Sample) -> bool:
    named = THERMAL_WORDS.intersection(names.words(sample.name))
    return bool(named) or sample.path.suffix.lower() in GRID_SUFFIXES or is_flir(sample.path)


def find_rgb_and_thermal(
    rgb: PathLike, thermal: PathLike, exclude: Sequence[PathLike | None]
) -> tuple[list[Sample], list[Sample]]:
    """List both cameras' frames. They may share a folder, as on a hand-held camera's card."""
    same_folder = as_path(rgb).resolve() == as_path(thermal).resolve()
    photographs = find_frames(rgb) if as_path(rgb).is_file() else Dataset.open(rgb).samples
    frames = find_frames(thermal, [rgb, *exclude])
    reflectance = reflectance_bands(frames)
    frames = [frame for frame in frames if frame not in reflectance]
    frames = list(filter(_looks_thermal, frames)) if same_folder else frames
    thermal_paths = {frame.path for frame in frames}
    photographs = [sample for sample in photographs if sample.path not in thermal_paths]
    if not frames or not photographs:
        raise GapkitError(f"{rgb}: the two cameras' frames cannot be told apart; use two folders")
    return sorted(photographs, key=lambda sample: names.natural_order(sample.name)), frames


@dataclass(frozen=True, eq=False)
class Streams:
    """Both cameras' frames in order of time. `frame` indexes `thermal`, and `rgb_index` `rgb`."""

    rgb: list[Sample]
    thermal: list[Sample]
    rgb_times: np.ndarray  # NaN for a frame without a time, and for all if they pair by name
    thermal_times: np.ndarray
    same_name: dict[int, int]  # from a thermal frame to the RGB frame of its name
    window: float | None

    @classmethod
    def from_samples(
        cls,
        rgb: list[Sample],
        thermal: list[Sample],
        tables: Sequence[PathLike],
        window: float | None,
    ) -> Streams:
        rgb_times, thermal_times = clock.comparable(
            clock.read_times(rgb, tables, RGB_WORDS),
            clock.read_times(thermal, tables, THERMAL_WORDS),
        )
        single_pair = len(rgb) == len(thermal) == 1
        named = {thermal[0]: rgb[0]} if single_pair else pair_by_name(thermal, rgb)
        few_times = any(
            len(times) < MIN_TIMED_SHARE * len(samples)
            for times, samples in ((rgb_times, rgb), (thermal_times, thermal))
        )
        prefer_names = few_times and not tables and len(named) > len(thermal_times) / 2
        if not rgb_times or not thermal_times or prefer_names:
            if not named:
                example = f"{thermal[0].path.name} and {rgb[0].path.name}"
                raise GapkitError(f"frames such as {example} share no name or time; give --times")
            rgb_times, thermal_times = {}, {}
        rgb = sorted(rgb, key=lambda sample: rgb_times.get(sample, np.inf))
        thermal = sorted(thermal, key=lambda sample: thermal_times.get(sample, np.inf))
        rgb_indices = {sample: n for n, sample in enumerate(rgb)}
        return cls(
            rgb,
            thermal,
            np.array([rgb_times.get(sample, np.nan) for sample in rgb]),
            np.array([thermal_times.get(sample, np.nan) for sample in thermal]),
            {n: rgb_indices[named[sample]] for n, sample in enumerate(thermal) if sample in named},
            window,
        )

    def sampled(self, count: int) -> Streams:
        """The same streams, with at most `count` evenly spaced thermal frames."""
        frames = list(spaced(range(len(self.thermal)), count))
        return replace(
            self,
            thermal=[self.thermal[frame] for frame in frames],
            thermal_times=self.thermal_times[frames],
            same_name={n: self.same_name[f] for n, f in enumerate(frames) if f in self.same_name},
        )

    @cached_property
    def _known_rgb_times(self) -> np.ndarray:
        return self.rgb_times[np.isfinite(self.rgb_times)]

    @property
    def timed(self) -> bool:
        """Whether frames are paired by time, and not by name."""
        return bool(len(self._known_rgb_times))

    @cached_property
    def period(self) -> float:
        """The median time between two RGB frames, in seconds."""
        steps = np.diff(np.unique(self._known_rgb_times))
        return float(np.median(steps)) if len(steps) else 1.0

    def lag(self, frame: int, rgb_index: int) -> float:
        """Thermal time minus RGB time, in seconds; 0 for frames that are paired by name."""
        return float(np.nan_to_num(self.thermal_times[frame] - self.rgb_times[rgb_index]))

    def candidates(self, frame: int, offset: float, count: int = CANDIDATES) -> list[int]:
        """The RGB frames to try: nearest in time first, and then the one of the same name."""
        same_name, expected_time = self.same_name.get(frame), self.thermal_times[frame] - offset
        if np.isnan(expected_time) or not self.timed:
            return [] if same_name is None else [same_name]
        count = count if self.window is None else MAX_CANDIDATES
        times = self._known_rgb_times
        middle = int(times.searchsorted(expected_time))
        nearby = range(max(middle - count, 0), min(middle + count, len(times)))
        gaps = {n: abs(times[n] - expected_time) for n in nearby}
        nearest = sorted(nearby, key=gaps.__getitem__)[:count]
        if self.window is not None:
            return [n for n in nearest if gaps[n] <= self.window]
        return nearest if same_name is None or same_name in nearest else [*nearest, same_name]

    @cached_property
    def read_rgb(self) -> Callable[[int], Pyramid | BadFile]:
        """A reader with an LRU cache, as each frame is a candidate for several thermal frames."""

        def read(rgb_index: int) -> Pyramid:
            return _pyramid(path := self.rgb[rgb_index].path, read_photograph(path))

        return cached(LRUCache(CACHE_BYTES, _cache_cost), lock=Lock())(catch_bad_file(read))

    def __getstate__(self) -> dict:
        """Leave out the image cache: another process reads the images for itself."""
        return {name: value for name, value in vars(self).items() if name != "read_rgb"}

    def readable_rgb(self, rgb_indices: Sequence[int]) -> dict[int, Pyramid]:
        """Load these RGB frames, leaving out those that cannot be read."""
        results = {index: self.read_rgb(index) for index in rgb_indices}
        return {index: rgb for index, rgb in results.items() if isinstance(rgb, Pyramid)}

    def read_thermal(self, frame: int) -> Pyramid:
        return _pyramid(path := self.thermal[frame].path, read_thermal_image(path))

    def read_pair(self, frame: int, rgb_index: int) -> Pair:
        """Load a thermal frame and an RGB frame that is known to be readable."""
        [rgb] = self.readable_rgb([rgb_index]).values()
        return rgb, self.read_thermal(frame)
