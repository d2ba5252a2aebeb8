"""Checks over a set of frames: that its unit is right, and that each frame shows the scene."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gapkit.errors import BadFile
from gapkit.formats.images.discovery import Sample
from gapkit.thermal.io.degrees import FAHRENHEIT, MAX_PLANT_C, AmbiguousUnit

NEIGHBOURS = 5  # frames on each side
MAX_FLAT_C, MAX_FLAT_RATIO = 0.6, 0.2  # a flat frame's spread, and that over its neighbours'
MARGIN_C = 1  # beyond the neighbours' temperatures
MIN_CLASS_SHARE, MIN_CONTRAST_C = 0.1, 2


@dataclass(frozen=True)
class Evidence:
    """What the checks need of one frame, in °C."""

    unit: str | None
    is_assumed: bool
    low: float  # the 2nd percentile
    median: float
    high: float  # the 98th
    coolest_plant: float  # the median of its coolest class, or without masks, `low`
    contrast: float | None  # between its large classes, if it has several

    @classmethod
    def of(
        cls, celsius: np.ndarray, classes: list[np.ndarray], unit: str | None, is_assumed: bool
    ) -> Evidence:
        """`classes` holds the pixels of each class, with the background first."""
        low, median, high = np.nanpercentile(celsius, [2, 50, 98]).tolist()
        plants = [float(np.median(pixels)) for pixels in classes[1:] if len(pixels)]
        large = [np.median(p) for p in classes if len(p) >= MIN_CLASS_SHARE * celsius.size]
        coolest = min(plants, default=-np.inf) if classes else low
        contrast = float(np.ptp(large)) if large[1:] else None
        return cls(unit, is_assumed, low, median, high, coolest, contrast)


def check_unit(frames: Mapping[Sample, Evidence]) -> None:
    """Stop if frames were taken as Celsius against the evidence of the set."""
    in_fahrenheit = next((s for s, frame in frames.items() if frame.unit == FAHRENHEIT), None)
    for sample, frame in frames.items():
        if frame.is_assumed and in_fahrenheit:
            cause = f"it names no unit, but {in_fahrenheit.path.name} is in Fahrenheit"
            raise AmbiguousUnit(f"{sample.path}: {cause}; give --unit")
        if frame.is_assumed and frame.coolest_plant > MAX_PLANT_C:
            cause = f"{frame.coolest_plant:.0f} °C is too hot for plants, so it may be Fahrenheit"
            raise AmbiguousUnit(f"{sample.path}: {cause}; give --unit")


def _misfit(frame: Evidence, others: list[Evidence]) -> str | None:
    """A closed canopy is flat too, but it has the neighbours' temperature, and a single class."""
    spread = frame.high - frame.low
    textured = [other for other in others if spread < MAX_FLAT_RATIO * (other.high - other.low)]
    if spread > MAX_FLAT_C or len(textured) < 2:
        return None
    low, high = min(other.low for other in textured), max(other.high for other in textured)
    if not low - MARGIN_C <= frame.median <= high + MARGIN_C:
        return f"its neighbours lie between {low:.1f} and {high:.1f}"
    contrasts = [other.contrast for other in textured if other.contrast is not None]
    if frame.contrast is not None and contrasts and np.median(contrasts) > MIN_CONTRAST_C:
        return f"its classes differ by {np.median(contrasts):.1f} in its neighbours"
    return None


def shutter_frames(frames: Mapping[Sample, Evidence]) -> dict[Sample, BadFile]:
    """The frames that show the camera's shutter or lens cap, and not the scene."""
    listed, found = list(frames.values()), {}
    for number, (sample, frame) in enumerate(frames.items()):
        if cause := _misfit(frame, listed[max(number - NEIGHBOURS, 0) : number + NEIGHBOURS + 1]):
            flat = f"it is a flat {frame.median:.1f} °C, as a closed shutter is"
            found[sample] = BadFile(sample.path, f"{flat}, while {cause}")
    return found
