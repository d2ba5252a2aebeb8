"""A search space: families of camera stages, with limits for each parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.registry import read_ranges
from gapkit.augment.stages import Range
from gapkit.errors import GapkitError, unknown
from gapkit.formats.text import mapping, plain_key, read_yaml, within
from gapkit.runs.files import PathLike, as_path

SHIPPED = ("8bit", "linear")

Limits = Mapping[str, Mapping[str, Range]]  # by camera stage and parameter


@dataclass(frozen=True)
class Space:
    families: Mapping[str, Limits]

    @classmethod
    def load(cls, source: PathLike) -> Space:
        """Read a YAML file, or a shipped space by its name."""
        shipped = Path(str(files("gapkit.search_spaces"))) / f"{source}.yaml"
        path = shipped if source in SHIPPED else as_path(source)
        families: dict[str, Limits] = {}
        for family, written in mapping(read_yaml(path)).items():
            with within(f"{path}: {family}"):
                limits = read_ranges(written)
                if twice := limits.keys() & cls(families).limits.keys():
                    raise GapkitError(f"{min(twice)} is in another family too")
                if plain_key(family) in families:
                    raise GapkitError("it is given twice")
                families[plain_key(family)] = limits
        if not cls(families).limits:
            raise GapkitError(f"{path}: the search space is empty")
        return cls(families)

    @property
    def limits(self) -> Limits:
        return {
            stage: limits for family in self.families.values() for stage, limits in family.items()
        }

    def only(self, names: Sequence[str]) -> Space:
        """The named families, in the space's order. A camera stage's name picks just that stage."""
        wanted = {plain_key(name) for name in names}
        if unmatched := wanted - self.families.keys() - self.limits.keys():
            raise unknown("stage", min(unmatched), self.families)
        chosen = {
            family: {stage: ranges for stage, ranges in limits.items() if wanted & {family, stage}}
            for family, limits in self.families.items()
        }
        return Space({family: limits for family, limits in chosen.items() if limits})


def rounded(camera: Camera) -> Camera:
    """Round the ranges as a recipe file shows them, and drop the stages that never run."""
    stages = {name: stage.rounded() for name, stage in camera.stages.items()}
    running = {name: stage for name, stage in stages.items() if stage.probability}
    return Camera(running, camera.weight)
