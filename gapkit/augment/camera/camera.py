"""A camera: which stages run, how often, and over what ranges."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from gapkit.augment.camera.registry import STAGES
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import KeyedRandom, Stage
from gapkit.errors import GapkitError, check_between
from gapkit.formats.text import fields, mapping, number, within

TONE_MAPPING = "auto-srgb"  # the name that results give to `plain_camera` on linear input
SCENES = ("scene", "labelled_scene")


@dataclass(frozen=True)
class Camera:
    """One way to augment a render: an optional scene, and then camera stages.

    The stages and their parameters are listed in `docs/recipes.md`.

    Attributes:
        stages: The camera stages by name, each with its probability and parameter ranges.
            They always run in the same order. With none, the camera changes nothing.
        weight: How often a recipe draws this camera, relative to its others.
        scene: Rescales and recolours the objects before the stages run. By default there is none.
        labelled_scene: A scene fitted to real labels, which replaces `scene` in a share of the
            images. `evaluate` and `train` refit it to the labels that they train on.
        mix: Other cameras by name, which replace this one in a share of the images: their `weight`.
        without_labels: If real labels shaped this camera, the one that was found without them.
            `evaluate` uses it instead, so that an episode sees no labels but its own.

    Example:
        >>> camera = gapkit.Camera.from_dict({"stages": {"exposure": {"stops": [-1, 1]}}})
        >>> camera.stages["exposure"].ranges
        {'stops': (-1.0, 1.0)}
        >>> gapkit.Camera.from_dict(camera.to_dict()) == camera
        True
    """

    stages: Mapping[str, Stage] = field(default_factory=dict)
    weight: float = 1
    scene: Scene | None = None
    labelled_scene: Scene | None = None
    mix: Mapping[str, Camera] = field(default_factory=dict)
    without_labels: Camera | None = None

    @classmethod
    def from_dict(cls, written: object) -> Camera:
        """Build a camera from the mapping that a recipe file holds for it.

        Args:
            written: A mapping with any of `weight`, `stages`, `scene`, `labelled_scene`, `mix` and
                `without_labels`. A parameter is a number or `[low, high]`.

        Returns:
            The camera.

        Raises:
            GapkitError: If a key is unknown or a value is out of range.
        """
        entries = fields(written, ["weight", "stages", *SCENES, "mix", "without_labels"])
        stages, scenes, mix, without_labels = {}, {}, {}, None
        for name, settings in fields(entries.get("stages"), STAGES, "stage").items():
            with within(name):
                stages[name] = Stage.from_dict(settings, STAGES[name])
        for name in entries.keys() & SCENES:
            with within(name):
                scenes[name] = Scene.from_dict(entries[name])
        with within("weight"):
            check_between("it", weight := number(entries.get("weight", 1)), 0, 10**9)
        for name, camera in mapping(entries.get("mix")).items():
            with within(f"mix: {name}"):
                mix[str(name)] = cls.from_dict(camera)
        if (share := sum(camera.weight for camera in mix.values())) > 1 + 1e-9:
            raise GapkitError(f"mix: its weights are shares of the images, but sum to {share:g}")
        if "without_labels" in entries:
            with within("without_labels"):
                without_labels = cls.from_dict(entries["without_labels"])
        return cls(stages, weight, mix=mix, without_labels=without_labels, **scenes)

    @property
    def scenes(self) -> dict[str, Scene]:
        return {name: scene for name in SCENES if (scene := getattr(self, name)) is not None}

    def to_dict(self) -> dict:
        """Return the mapping that `from_dict` reads."""
        scenes = {name: scene.to_dict() for name, scene in self.scenes.items()}
        stages = {name: self.stages[name].to_dict() for name in STAGES if name in self.stages}
        nested = {
            "mix": {name: camera.to_dict() for name, camera in self.mix.items()},
            "without_labels": self.without_labels and self.without_labels.to_dict(),
        }
        written = {"weight": self.weight} | scenes | {"stages": stages}
        return written | {key: value for key, value in nested.items() if value}

    def flattened(self) -> Iterator[Camera]:
        """Yield itself, and every camera that is nested in it."""
        yield self
        for camera in filter(None, [*self.mix.values(), self.without_labels]):
            yield from camera.flattened()

    def changed(self, change: Callable[[Camera], Camera]) -> Camera:
        """Apply `change` to every nested camera, and then to itself."""
        mix = {name: camera.changed(change) for name, camera in self.mix.items()}
        without_labels = self.without_labels and self.without_labels.changed(change)
        return change(replace(self, mix=mix, without_labels=without_labels))

    def drawn(self, key: str) -> Camera:
        """Draw itself or a camera of its `mix`, for the image with this random key."""
        share = KeyedRandom([key]).uniform("mix")[0] if self.mix else 1
        for name, camera in self.mix.items():
            if (share := share - camera.weight) < 0:
                return camera.drawn(f"{key}/{name}")
        return self

    def with_stages(self, stages: Mapping[str, Stage]) -> Camera:
        return replace(self, stages={**self.stages, **stages})

    def with_scenes(self, change: Callable[[Scene], Scene]) -> Camera:
        scenes: dict = {name: change(scene) for name, scene in self.scenes.items()}
        return replace(self, **scenes)

    def scene_for(self, key: str) -> Scene:
        """Draw the scene for the image with this random key. It may be empty."""
        for name, scene in reversed(self.scenes.items()):
            if scene and KeyedRandom([key]).uniform(name)[0] < scene.probability:
                return scene
        return Scene()


def plain_camera(linear: bool) -> Camera:
    """The camera used when there is no recipe: auto-exposure for linear input, else nothing."""
    return Camera({"auto_exposure": Stage()} if linear else {})
