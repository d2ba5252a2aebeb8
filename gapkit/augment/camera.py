"""A camera: which stages run, how often, and over what ranges."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gapkit.augment.catalogue import PROBABILITY, STAGES, Parameter
from gapkit.data.text import fields, number, within
from gapkit.errors import GapkitError, check_between

Range = tuple[float, float]

TONE_MAPPING = "auto-srgb"  # what results call `plain_camera` on linear light


class Dice:
    """The random numbers of a batch: each a function of its image's key and its own name alone.

    So no worker count, batch, added stage or library version changes another draw.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._rolled: dict[str, np.ndarray] = {}

    def roll(self, name: str) -> np.ndarray:
        """One number in [0, 1) for each image."""
        if name not in self._rolled:
            texts = (f"{key}/{name}".encode(errors="surrogateescape") for key in self.keys)
            hashes = (hashlib.sha256(text).digest() for text in texts)
            self._rolled[name] = np.array([int.from_bytes(h[:6]) / 2**48 for h in hashes])
        return self._rolled[name]


def read_range(value: object, parameter: Parameter) -> Range:
    bounds = [number(bound) for bound in (value if isinstance(value, list | tuple) else [value])]
    if len(bounds) not in (1, 2):
        raise GapkitError(f"expected a number or [low, high], got {len(bounds)} numbers")
    if bounds[0] > bounds[-1]:
        raise GapkitError(f"expected [low, high], but {bounds[0]:g} is above {bounds[-1]:g}")
    for bound in bounds:
        check_between("it", bound, parameter.low, parameter.high)
    return bounds[0], bounds[-1]


def read_ranges(written: object) -> dict[str, dict[str, Range]]:
    """`stage: {parameter: [low, high]}`, as recipes and search spaces both write it."""
    stages: dict[str, dict[str, Range]] = {}
    for stage, settings in fields(written, STAGES, "stage").items():
        parameters, stages[stage] = STAGES[stage] | {"probability": PROBABILITY}, {}
        with within(stage):
            for name, value in fields(settings, parameters, "parameter").items():
                with within(name):
                    stages[stage][name] = read_range(value, parameters[name])
    return stages


@dataclass(frozen=True)
class Stage:
    """Runs on a share `probability` of the images, each parameter drawn evenly from its range."""

    ranges: Mapping[str, Range] = field(default_factory=dict)
    probability: float = 1


@dataclass(frozen=True)
class Camera:
    stages: Mapping[str, Stage] = field(default_factory=dict)
    weight: float = 1

    @classmethod
    def from_dict(cls, written: object) -> "Camera":
        entries, stages = fields(written, ["weight", "stages"]), {}
        for name, ranges in read_ranges(entries.get("stages")).items():
            probability, highest = ranges.pop("probability", (1, 1))
            if probability != highest:
                raise GapkitError(f"{name}: probability takes one number, not a range")
            stages[name] = Stage(ranges, probability)
        with within("weight"):
            check_between("it", weight := number(entries.get("weight", 1)), 0, 10**9)
        return cls(stages, weight)

    def to_dict(self) -> dict:
        def written(stage: Stage) -> dict:
            ranges = {name: a if a == b else [a, b] for name, (a, b) in stage.ranges.items()}
            return {"probability": stage.probability} | ranges

        stages = {name: written(self.stages[name]) for name in STAGES if name in self.stages}
        return {"weight": self.weight, "stages": stages}

    def with_stages(self, stages: Mapping[str, Stage]) -> "Camera":
        return Camera({**self.stages, **stages}, self.weight)


def plain_camera(linear: bool) -> Camera:
    """What shows a picture without a recipe. For linear light, auto-exposure."""
    return Camera({"auto_exposure": Stage()} if linear else {})
