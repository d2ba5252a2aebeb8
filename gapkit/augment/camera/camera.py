"""A camera: which stages run, how often, and over what ranges."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gapkit.augment.camera.registry import STAGES
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import KeyedRandom, Stage
from gapkit.errors import check_between
from gapkit.formats.text import fields, number, within

TONE_MAPPING = "auto-srgb"  # what results call `plain_camera` on linear light
SCENES = ("scene", "labelled_scene")


@dataclass(frozen=True)
class Camera:
    stages: Mapping[str, Stage] = field(default_factory=dict)
    weight: float = 1
    scene: Scene | None = None
    # Replaces `scene` in a share of the images. Every training fits it anew to its own labels.
    labelled_scene: Scene | None = None

    @classmethod
    def from_dict(cls, written: object) -> "Camera":
        entries, stages, scenes = fields(written, ["weight", "stages", *SCENES]), {}, {}
        for name, settings in fields(entries.get("stages"), STAGES, "stage").items():
            with within(name):
                stages[name] = Stage.from_dict(settings, STAGES[name])
        for name in entries.keys() & SCENES:
            with within(name):
                scenes[name] = Scene.from_dict(entries[name])
        with within("weight"):
            check_between("it", weight := number(entries.get("weight", 1)), 0, 10**9)
        return cls(stages, weight, **scenes)

    @property
    def scenes(self) -> dict[str, Scene]:
        return {name: scene for name in SCENES if (scene := getattr(self, name)) is not None}

    def to_dict(self) -> dict:
        scenes = {name: scene.to_dict() for name, scene in self.scenes.items()}
        stages = {name: self.stages[name].to_dict() for name in STAGES if name in self.stages}
        return {"weight": self.weight} | scenes | {"stages": stages}

    def with_stages(self, stages: Mapping[str, Stage]) -> "Camera":
        return replace(self, stages={**self.stages, **stages})

    def scene_for(self, key: str) -> Scene:
        for name, scene in reversed(self.scenes.items()):
            if scene and KeyedRandom([key]).uniform(name)[0] < scene.probability:
                return scene
        return Scene()


def plain_camera(linear: bool) -> Camera:
    """What shows a picture without a recipe. For linear light, auto-exposure."""
    return Camera({"auto_exposure": Stage()} if linear else {})
