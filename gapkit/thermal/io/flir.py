"""FLIR's radiometric JPEG: raw counts, and the settings that convert them to degrees."""

import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flyr
import numpy as np
from PIL import ExifTags, Image

from gapkit.errors import BadFile, check_between, unknown
from gapkit.formats.images.reading import DECODER_ERRORS, decoding, orientation_of, upright

ZERO_C = 273.15


@dataclass(frozen=True)
class Setting:
    """A radiometric setting's range in the user's unit. Files hold `value * factor + offset`."""

    stored_as: str
    low: float
    high: float
    unit: str = ""
    factor: float = 1
    offset: float = 0


SETTINGS = {
    "emissivity": Setting("emissivity", 0.1, 1),
    "reflected": Setting("reflected_apparent_temperature", -80, 100, " °C", offset=ZERO_C),
    "air": Setting("atmospheric_temperature", -60, 57, " °C", offset=ZERO_C),
    "humidity": Setting("relative_humidity", 0, 100, "%", factor=0.01),
    "distance": Setting("object_distance", 0, 5000, " m"),
}
# With these, degrees rise with the counts even if the file's own settings are implausible.
NEUTRAL = {"emissivity": 1, "object_distance": 0, "ir_window_transmission": 1}
NEUTRAL |= {"relative_humidity": 0, "atmospheric_temperature": 293, "ir_window_temperature": 293}
NEUTRAL |= {"reflected_apparent_temperature": 293}


def check_settings(given: Mapping[str, float]) -> None:
    for name, value in given.items():
        if not (setting := SETTINGS.get(name)):
            raise unknown("option", name, SETTINGS)
        named = f"{name} in {setting.unit.strip()}" if setting.unit else name
        check_between(named, value, setting.low, setting.high)


def is_flir(path: Path) -> bool:
    with suppress(*DECODER_ERRORS), Image.open(path) as image:
        return any(part.startswith(b"FLIR\0") for _, part in getattr(image, "applist", []))
    return False


def is_dji_radiometric(path: Path) -> bool:
    """Its counts lie in APP3 segments, and only DJI's own software knows their conversion."""
    with suppress(*DECODER_ERRORS), Image.open(path) as image:
        has_counts = any(name == "APP3" for name, _ in getattr(image, "applist", []))
        return has_counts and "DJI" in str(image.getexif().get(ExifTags.Base.Make)).upper()
    return False


class Thermogram:
    def __init__(self, path: Path) -> None:
        self.path, self.orientation = path, orientation_of(path)
        with decoding(path):
            self._record: Any = flyr.unpack(io.BytesIO(path.read_bytes()))

    def _celsius(self, stored: Mapping[str, float]) -> np.ndarray:
        with decoding(self.path), np.errstate(all="ignore"):
            values = self._record.adjust_metadata(in_place=False, **stored).celsius
        return upright(values.astype(np.float32), self.orientation)

    def apparent(self) -> np.ndarray:
        """The apparent (black-body) temperatures, which are enough for alignment."""
        return self._celsius(NEUTRAL)

    def celsius(self, given: Mapping[str, float]) -> tuple[np.ndarray, dict[str, float]]:
        """The temperatures, and the settings used: those `given`, or else those in the file."""
        used, in_file = {}, dict(self._record.metadata)
        if in_file["relative_humidity"] > 2:  # Some files hold percent. ExifTool has this rule too.
            in_file["relative_humidity"] /= 100
        for name, setting in SETTINGS.items():
            stored = (in_file[setting.stored_as] - setting.offset) / setting.factor
            used[name] = value = given.get(name, round(stored, 4))
            if not setting.low <= value <= setting.high:
                stated = f"its stored {name} setting, {value:g}{setting.unit}, is implausible"
                raise BadFile(self.path, f"{stated}; give the true value with --{name}")
        metadata = {s.stored_as: used[n] * s.factor + s.offset for n, s in SETTINGS.items()}
        # flyr models two air paths of half the distance, and FLIR's own software one. Attenuation
        # goes with the square root of the distance, so halving it makes the two agree.
        metadata["object_distance"] /= 2
        return self._celsius(metadata), used

    @property
    def photograph_shape(self) -> tuple[int, ...] | None:
        """The height and width of the embedded visible-light photograph, if there is one."""
        optical = self._record.optical
        return None if optical is None else upright(optical, self.orientation).shape[:2]
