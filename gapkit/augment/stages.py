"""A stage's parameters and ranges, and the keyed random numbers that draw from them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gapkit.errors import GapkitError, check_between
from gapkit.formats.text import fields, number, within

Range = tuple[float, float]
CHANNELS = ("red", "green", "blue")


@dataclass(frozen=True)
class Parameter:
    """A stage's parameter: its default, and the lowest and highest values allowed."""

    default: float
    low: float
    high: float
    differentiable: bool = True
    ratio: bool = False  # drawn log-uniformly


PROBABILITY = Parameter(1, 0, 1, differentiable=False)


class KeyedRandom:
    """Stateless random numbers for a batch: each is a hash of its image's key and its own name.

    So a draw does not depend on the worker count, the batch, other stages or library versions.
    Changing a key or a name changes the pixels of stored recipes.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._drawn: dict[str, np.ndarray] = {}

    def uniform(self, name: str) -> np.ndarray:
        """One number in [0, 1) for each image."""
        if name not in self._drawn:
            texts = (f"{key}/{name}".encode(errors="surrogateescape") for key in self.keys)
            hashes = (hashlib.sha256(text).digest() for text in texts)
            self._drawn[name] = np.array([int.from_bytes(h[:6]) / 2**48 for h in hashes])
        return self._drawn[name]


def read_range(value: object, parameter: Parameter) -> Range:
    bounds = [number(bound) for bound in (value if isinstance(value, list | tuple) else [value])]
    if len(bounds) not in (1, 2):
        raise GapkitError(f"expected a number or [low, high], got {len(bounds)} numbers")
    if bounds[0] > bounds[-1]:
        raise GapkitError(f"expected [low, high], but {bounds[0]:g} is above {bounds[-1]:g}")
    for bound in bounds:
        check_between("it", bound, parameter.low, parameter.high)
    return bounds[0], bounds[-1]


def read_parameters(written: object, known: Mapping[str, Parameter]) -> dict[str, Range]:
    parameters, ranges = {**known, "probability": PROBABILITY}, {}
    for name, value in fields(written, parameters, "parameter").items():
        with within(name):
            ranges[name] = read_range(value, parameters[name])
    return ranges


def _tidy(value: float) -> float:
    return round(float(value), 4 if abs(value) < 0.1 else 3) + 0.0


@dataclass(frozen=True)
class Stage:
    """Runs on each image with `probability`. Parameters are drawn uniformly from their ranges."""

    ranges: Mapping[str, Range] = field(default_factory=dict)
    probability: float = 1

    @classmethod
    def from_dict(cls, written: object, known: Mapping[str, Parameter]) -> Stage:
        ranges = read_parameters(written, known)
        probability, highest = ranges.pop("probability", (1, 1))
        if probability != highest:
            raise GapkitError("probability takes one number, not a range")
        return cls(ranges, probability)

    def to_dict(self) -> dict:
        ranges = {name: a if a == b else [a, b] for name, (a, b) in self.ranges.items()}
        return {"probability": self.probability} | ranges

    def rounded(self) -> Stage:
        """Round to the decimals that a recipe file shows, so that it holds what was scored."""
        ranges = {name: (_tidy(low), _tidy(high)) for name, (low, high) in self.ranges.items()}
        return Stage(ranges, _tidy(self.probability))

    def draw(self, known: Mapping[str, Parameter], key: str) -> dict[str, float] | None:
        """Draw one image's parameter values, or None if the stage does not run on it."""
        random, values = KeyedRandom([key]), {}
        for name, parameter in known.items():
            low, high = self.ranges.get(name, (parameter.default,) * 2)
            share = float(random.uniform(name)[0])
            values[name] = (
                low * (high / low) ** share if parameter.ratio else low + (high - low) * share
            )
        return values if random.uniform("probability")[0] < self.probability else None
