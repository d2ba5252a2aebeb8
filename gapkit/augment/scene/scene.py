"""The stages that rearrange a render and its labels before any camera sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gapkit.augment.camera.registry import OBJECTS, PROBABILITY, SCALE
from gapkit.augment.stages import Stage, read_range
from gapkit.datasets.examples import Labelled
from gapkit.formats.text import fields, mapping, within


@dataclass(frozen=True)
class Scene:
    scale: Stage | None = None
    objects: Mapping[str, Stage] = field(default_factory=dict)  # by class
    probability: float = 1

    def __bool__(self) -> bool:
        return bool(self.scale or self.objects)

    @classmethod
    def from_dict(cls, written: object) -> "Scene":
        entries, objects = fields(written, ["probability", "scale", "objects"]), {}
        with within("scale"):
            scale = Stage.from_dict(entries["scale"], SCALE) if "scale" in entries else None
        for name, settings in mapping(entries.get("objects")).items():
            with within(f"objects: {name}"):
                objects[str(name)] = Stage.from_dict(settings, OBJECTS)
        with within("probability"):
            return cls(scale, objects, read_range([entries.get("probability", 1)], PROBABILITY)[0])

    def to_dict(self) -> dict:
        written: dict = {"probability": self.probability} if self.probability != 1 else {}
        if self.scale:
            written["scale"] = self.scale.to_dict()
        if self.objects:
            written["objects"] = {name: stage.to_dict() for name, stage in self.objects.items()}
        return written

    def renamed(self, names: Mapping[str, str]) -> "Scene":
        return replace(self, objects={names.get(k, k): one for k, one in self.objects.items()})

    def for_classes(self, labelled: Labelled) -> "Scene":
        """Under the names that these labels go by, and without classes that none of them uses."""
        named = self.renamed({name: labelled.named(name) for name in self.objects}).objects
        return replace(self, objects={k: one for k, one in named.items() if k in labelled.classes})
