"""From what a file stores to degrees Celsius, or a refusal: a guess could pass for a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.geometry import Size, size_of
from gapkit.errors import BadFile, GapkitError, unknown
from gapkit.formats.images.reading import upright_size
from gapkit.thermal.io.flir import ZERO_C, Thermogram, is_flir
from gapkit.thermal.io.values import COUNTS, PICTURE, read_stored

CELSIUS, KELVIN, FAHRENHEIT = "celsius", "kelvin", "fahrenheit"
TO_CELSIUS = {CELSIUS: (1, 0), KELVIN: (1, -ZERO_C), FAHRENHEIT: (5 / 9, -160 / 9)}
# A frame's median in °C: taken for granted, and believed where the unit is known.
USUAL, POSSIBLE = (-40, 60), (-60, 120)
COLDEST = -150
WIDEST_WHOLE = 70  # whole numbers that span more are grey levels or counts

Line = tuple[float, float]  # a gain and an offset


def unit_named(name: str) -> str:
    plain = name.strip().lower().removeprefix("degrees").removeprefix("deg").lstrip("° ")
    if plain not in (known := {key: unit for unit in TO_CELSIUS for key in (unit, unit[0])}):
        raise unknown("unit", name, TO_CELSIUS)
    return known[plain]


def converted(values: Any, unit: str) -> Any:
    factor, offset = TO_CELSIUS[unit]
    return values * factor + offset


def unit_of(median: float, stated: str | None) -> str:
    """The stated unit if it is believable, or else the only one that can be meant."""
    if stated:
        if not POSSIBLE[0] <= (celsius := converted(median, stated)) <= POSSIBLE[1]:
            meaning = f"{median:g} {stated}" + f" is {celsius:.0f} °C, which" * (stated != CELSIUS)
            raise GapkitError(f"a median of {meaning} is implausible; check the unit and the scale")
        return stated
    if USUAL[0] <= median <= USUAL[1]:
        return CELSIUS
    if POSSIBLE[0] <= converted(median, KELVIN) <= POSSIBLE[1]:
        return KELVIN
    if USUAL[1] < median <= 200:
        raise GapkitError(f"a median of {median:g} may be Celsius or Fahrenheit; give --unit")
    raise GapkitError(f"a median of {median:g} is no temperature; check --scale and --offset")


@dataclass(frozen=True)
class Degrees:
    celsius: np.ndarray  # (H, W) float32, NaN where missing
    settings: dict[str, Any]  # how they were got
    picture: Size | None = None  # another size at which a mask is surely of this view


@dataclass(frozen=True)
class Reader:
    unit: str | None = None
    scale: Line | None = None  # from what is stored to `unit`
    flir: Mapping[str, float] = field(default_factory=dict)

    def _flir(self, path: Path) -> Degrees:
        thermogram = Thermogram(path)
        celsius, settings = thermogram.celsius(self.flir)
        size = upright_size(path)
        # A mask of the photograph, which sees another field, must not pass for one of the picture.
        picture = None if thermogram.photograph_shape == size[::-1] else size
        return Degrees(celsius, {"source": "flir"} | settings, picture)

    def _stored(self, path: Path, calibration: Line | None) -> Degrees:
        stored = read_stored(path)
        if stored.kind == PICTURE:
            raise BadFile(path, "a plain picture holds no temperatures; use the radiometric file")
        values, line = stored.values, calibration or self.scale
        if not len(known := values[np.isfinite(values)]):
            raise BadFile(path, "it holds no values")
        unit = CELSIUS if calibration else self.unit or stored.unit
        if self.unit and stored.unit not in (None, self.unit):
            raise BadFile(path, f"it says that it is in {stored.unit}, but --unit is {self.unit}")
        if not line and (stored.kind == COUNTS or not unit):
            wide = np.ptp(known) > WIDEST_WHOLE or known.max() > POSSIBLE[1] + ZERO_C
            if stored.kind == COUNTS or (wide and (known == known.round()).all()):
                advice = "give --scale or --calibration" + ", or --unit" * (stored.kind != COUNTS)
                raise BadFile(path, f"whole numbers are counts, and not degrees; {advice}")
            if known.min() >= 0 and known.max() <= 1:
                raise BadFile(path, "values from 0 to 1 look like a picture; if not, give --unit")
        gain, offset = line or (1, 0)
        try:
            unit = unit_of(float(np.median(known)) * gain + offset, unit)
        except GapkitError as error:
            raise BadFile(path, error) from None
        settings: dict[str, Any] = {"source": stored.kind, "unit": unit}
        settings |= {"scale": gain, "offset": offset} if line else {}
        celsius = converted(values.astype(float) * gain + offset, unit)
        return Degrees(celsius.astype(np.float32), settings)

    def read(self, path: Path, calibration: Line | None = None) -> Degrees:
        degrees = self._flir(path) if is_flir(path) else self._stored(path, calibration)
        celsius = degrees.celsius
        celsius[~(np.isfinite(celsius) & (celsius > COLDEST))] = np.nan
        if not (np.abs(celsius - np.mean(POSSIBLE)) <= np.ptp(POSSIBLE) / 2).any():
            raise BadFile(path, f"none of its {size_of(celsius)} pixels is a plausible temperature")
        return degrees
