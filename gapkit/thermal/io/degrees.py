"""Converting stored values to °C. An unclear unit is an error, as a wrong guess would be silent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.geometry import Size, size_of
from gapkit.errors import BadFile, GapkitError, unknown
from gapkit.formats.images.reading import upright_size
from gapkit.thermal.io.flir import ZERO_C, Thermogram, is_dji_radiometric, is_flir
from gapkit.thermal.io.values import COUNTS, PICTURE, read_stored

CELSIUS, KELVIN, FAHRENHEIT = "celsius", "kelvin", "fahrenheit"
TO_CELSIUS = {CELSIUS: (1, 0), KELVIN: (1, -ZERO_C), FAHRENHEIT: (5 / 9, -160 / 9)}
# Ranges of a frame's median.
USUAL_C = -40, 60  # assumed to be Celsius when no unit is given
PLAUSIBLE_C = -60, 120  # accepted when the unit is known
MAX_PLANT_C = 50  # leaves die above it
MIN_PIXEL_C = -150  # colder pixels count as missing
MAX_INTEGER_RANGE = 70  # integers that span more are grey levels or counts

GainOffset = tuple[float, float]


class AmbiguousUnit(GapkitError):
    """Values that may be Celsius or Fahrenheit. This stops a whole set, and not just one frame."""


def parse_unit(name: str) -> str:
    plain = name.strip().lower().removeprefix("degrees").removeprefix("deg").lstrip("° ")
    if plain not in (aliases := {key: unit for unit in TO_CELSIUS for key in (unit, unit[0])}):
        raise unknown("unit", name, TO_CELSIUS)
    return aliases[plain]


def to_celsius(values: Any, unit: str) -> Any:
    factor, offset = TO_CELSIUS[unit]
    return values * factor + offset


def infer_unit(median: float, stated: str | None) -> str:
    """Check that a stated unit is plausible, or else infer the unit if only one fits."""
    if stated:
        if not PLAUSIBLE_C[0] <= (celsius := to_celsius(median, stated)) <= PLAUSIBLE_C[1]:
            meaning = f"{median:g} {stated}" + f" is {celsius:.0f} °C, which" * (stated != CELSIUS)
            raise GapkitError(f"a median of {meaning} is implausible; check the unit and the scale")
        return stated
    if USUAL_C[0] <= median <= USUAL_C[1]:
        return CELSIUS
    if PLAUSIBLE_C[0] <= to_celsius(median, KELVIN) <= PLAUSIBLE_C[1]:
        return KELVIN
    if USUAL_C[1] < median <= 200:
        raise AmbiguousUnit(f"a median of {median:g} may be Celsius or Fahrenheit; give --unit")
    raise GapkitError(f"a median of {median:g} is no temperature; check --scale and --offset")


@dataclass(frozen=True)
class SetUnit:
    """The unit of a set of frames, by which the temperatures that come with it are read."""

    name: str = CELSIUS
    typical_c: float = 25

    def of_references(self, wet: float, dry: float) -> str:
        """Beside Fahrenheit frames they may be Celsius too, which reads tens of degrees apart."""
        middle = (wet + dry) / 2
        if self.name == FAHRENHEIT and middle <= 200:
            errors = {u: abs(to_celsius(middle, u) - self.typical_c) for u in (FAHRENHEIT, CELSIUS)}
            return min(errors, key=errors.__getitem__)
        if MAX_PLANT_C < wet <= 200 or USUAL_C[1] < middle <= 200:
            hot = f"{wet:g} and {dry:g} °C are too hot for leaves"
            raise GapkitError(f"{hot}; give them in the frames' unit, or name theirs in a table")
        return infer_unit(middle, None)


@dataclass(frozen=True)
class TemperatureMap:
    celsius: np.ndarray  # (H, W) float32, NaN where missing
    settings: dict[str, Any]  # how the file was converted
    preview_size: Size | None = None  # of a FLIR JPEG's false-colour image; also valid for masks
    is_assumed: bool = False  # whether it is taken as Celsius, though nothing states its unit
    note: str = ""


@dataclass(frozen=True)
class TemperatureReader:
    """Reads any thermal file in °C, with the user's options."""

    unit: str | None = None
    scale: GainOffset | None = None  # from stored values to `unit`
    flir: Mapping[str, float] = field(default_factory=dict)

    def _read_flir(self, path: Path) -> TemperatureMap:
        thermogram = Thermogram(path)
        celsius, settings = thermogram.celsius(self.flir)
        size = upright_size(path)
        # The embedded photograph has another field of view, so its masks must not be accepted.
        preview_size = None if thermogram.photograph_shape == size[::-1] else size
        return TemperatureMap(celsius, {"source": "flir"} | settings, preview_size)

    def _read_other(self, path: Path, calibration: GainOffset | None) -> TemperatureMap:
        stored = read_stored(path)
        if stored.source == PICTURE and is_dji_radiometric(path):
            advice = "convert it to a TIFF of temperatures with DJI's Thermal SDK"
            raise BadFile(path, f"gapkit cannot read DJI's radiometric JPEG; {advice}")
        if stored.source == PICTURE:
            raise BadFile(path, "a plain picture holds no temperatures; use the radiometric file")
        values, conversion = stored.values, calibration or self.scale
        if not len(finite := values[np.isfinite(values)]):
            raise BadFile(path, "it holds no values")
        unit = CELSIUS if calibration else self.unit or stored.unit
        if self.unit and stored.unit not in (None, self.unit):
            raise BadFile(path, f"its title says {stored.unit}, but --unit is {self.unit}")
        if not conversion and (stored.source == COUNTS or not unit):
            wide = np.ptp(finite) > MAX_INTEGER_RANGE or finite.max() > PLAUSIBLE_C[1] + ZERO_C
            if stored.source == COUNTS or (wide and (finite == finite.round()).all()):
                advice = "give --scale or --calibration" + ", or --unit" * (stored.source != COUNTS)
                raise BadFile(path, f"integer values are raw counts, not degrees; {advice}")
            if finite.min() >= 0 and finite.max() <= 1:
                raise BadFile(path, "values from 0 to 1 look like a picture; if not, give --unit")
        gain, offset = conversion or (1, 0)
        try:
            unit = infer_unit(float(np.median(finite)) * gain + offset, unit)
        except AmbiguousUnit as error:
            raise AmbiguousUnit(f"{path}: {error}") from None
        except GapkitError as error:
            raise BadFile(path, error) from None
        settings: dict[str, Any] = {"source": stored.source, "unit": unit}
        settings |= {"scale": gain, "offset": offset} if conversion else {}
        celsius = to_celsius(values.astype(float) * gain + offset, unit)
        is_assumed = unit == CELSIUS and not (calibration or self.unit or stored.unit)
        return TemperatureMap(celsius.astype(np.float32), settings, None, is_assumed, stored.note)

    def read(self, path: Path, calibration: GainOffset | None = None) -> TemperatureMap:
        frame = self._read_flir(path) if is_flir(path) else self._read_other(path, calibration)
        celsius = frame.celsius
        celsius[~(np.isfinite(celsius) & (celsius > MIN_PIXEL_C))] = np.nan
        if not (np.abs(celsius - np.mean(PLAUSIBLE_C)) <= np.ptp(PLAUSIBLE_C) / 2).any():
            raise BadFile(path, f"none of its {size_of(celsius)} pixels is a plausible temperature")
        return frame
