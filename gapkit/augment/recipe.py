"""A recipe: a weighted set of cameras, with the size and the kind of render that they are for."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from gapkit.augment.camera.camera import Camera
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import KeyedRandom
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import ImageSignature, parse_signatures
from gapkit.datasets.examples import Labelled
from gapkit.datasets.labels import DatasetLabels
from gapkit.datasets.provenance import Provenance
from gapkit.errors import GapkitError, unknown
from gapkit.formats.limits import DEFAULT_SIZE, check_size
from gapkit.formats.names import words
from gapkit.formats.text import fields, mapping, number, plain_key, read_yaml, switch, within
from gapkit.runs.files import PathLike, as_path, atomic_write
from gapkit.runs.progress import SILENT, Progress

VERSION = 4
PLAIN, WITH_SCENES, WITH_TILES = 1, 2, 3  # the versions that are written where they are enough
INPUTS = {"8bit": False, "linear": True}


def _whole(entries: dict, key: str) -> int:
    with within(key):
        if (value := number(entries[key])) % 1:
            raise GapkitError(f"expected a whole number, got {value}")
    return int(value)


@dataclass(frozen=True)
class Recipe:
    cameras: Mapping[str, Camera] = field(default_factory=dict)
    size: int = DEFAULT_SIZE  # the long side, in pixels
    linear: bool = False
    tile: bool = False  # whether `size` is the side of tiles at native resolution
    # The photographs that it was searched on, which no test set may hold.
    searched_on: Sequence[ImageSignature] = field(default=(), repr=False, compare=False)

    @classmethod
    def load(cls, source: "PathLike | Recipe", progress: Progress = SILENT) -> "Recipe":
        if isinstance(source, Recipe):
            return source
        path = as_path(source)
        if path.is_dir():
            for other in sorted(path.glob("recipe-[0-9]*.yaml")):
                progress.say(f"Taking {path / 'recipe.yaml'}; a later search wrote {other}")
            path /= "recipe.yaml"
        written = read_yaml(path)
        with within(path):
            return cls.from_dict(written)

    @classmethod
    def from_dict(cls, written: object) -> "Recipe":
        # The version comes first: a newer recipe may have keys that are unknown here.
        top = {plain_key(key): value for key, value in mapping(written).items()}
        if "version" in top and not 1 <= (version := _whole(top, "version")) <= VERSION:
            raise GapkitError(f"recipe version {version}; this gapkit reads up to {VERSION}")
        entries = fields(written, ["version", "size", "input", "tile", "cameras", "searched_on"])
        if missing := [key for key in ("version", "size", "input") if key not in entries]:
            raise GapkitError(f"a recipe needs `{missing[0]}:`")
        check_size(size := _whole(entries, "size"))
        if (kind := plain_key(entries["input"]).replace("_", "")) not in INPUTS:
            raise unknown("input", entries["input"], INPUTS)
        with within("tile"):
            tile = switch(entries.get("tile"))
        cameras = {}
        for name, camera in mapping(entries.get("cameras")).items():
            with within(f"camera {name}"):
                cameras[str(name)] = Camera.from_dict(camera)
        if cameras and not any(camera.weight for camera in cameras.values()):
            raise GapkitError("every camera has weight 0")
        with within("searched_on"):
            searched_on = parse_signatures(entries.get("searched_on") or [])
        return cls(cameras, size, INPUTS[kind], tile, searched_on)

    def settings(self) -> dict:
        """All that decides the pixels."""
        cameras = {name: camera.to_dict() for name, camera in self.cameras.items()}
        kind = "linear" if self.linear else "8bit"
        version = WITH_SCENES if any(one.scenes for one in self.cameras.values()) else PLAIN
        top = {"version": WITH_TILES if self.tile else version, "size": self.size, "input": kind}
        return top | ({"tile": True} if self.tile else {}) | {"cameras": cameras}

    def to_dict(self) -> dict:
        record = {"version": VERSION, "searched_on": list(map(str, self.searched_on))}
        return self.settings() | (record if self.searched_on else {})

    def to_yaml(self) -> str:
        yaml = YAML(typ="safe", pure=True)
        yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = None, False  # type: ignore[assignment]
        written = self.to_dict()
        record = written.pop("searched_on", None)
        yaml.dump(written, text := io.StringIO())
        if record:
            text.write("# Signatures of the searched photographs: none may be a test image.\n")
            yaml.default_flow_style, yaml.width = False, 2**16
            yaml.dump({"searched_on": record}, text)
        return text.getvalue()

    def save(self, path: PathLike) -> None:
        atomic_write(as_path(path), self.to_yaml())

    def only(self, name: str) -> "Recipe":
        """The same recipe with just one of its cameras."""
        alike = [known for known in self.cameras if known.casefold() == name.casefold()]
        if name not in self.cameras and len(alike) != 1:
            raise unknown("camera", name, self.cameras)
        name = name if name in self.cameras else alike[0]
        return replace(self, cameras={name: replace(self.cameras[name], weight=1)})

    def for_domain(self, domain: str, folder: Path) -> "Recipe":
        """Just the camera named after the domain or after a folder near it, or else them all."""
        if domain in self.cameras:
            return self.only(domain)
        near = {word for part in folder.parts[-3:] for word in words(part)}
        named = [name for name in self.cameras if near.issuperset(words(name))]
        return self.only(named[0]) if len(named) == 1 else self

    @property
    def scenes(self) -> list[Scene]:
        """Those that do something."""
        return [one for camera in self.cameras.values() for one in camera.scenes.values() if one]

    def with_cameras(self, change: Callable[[Camera], Camera]) -> "Recipe":
        return replace(self, cameras={name: change(one) for name, one in self.cameras.items()})

    def for_classes(self, labelled: Labelled) -> "Recipe":
        """With its objects under the names that these labels go by."""

        def change(camera: Camera) -> Camera:
            scenes: dict = {name: one.for_classes(labelled) for name, one in camera.scenes.items()}
            return replace(camera, **scenes)

        return self.with_cameras(change)

    def compositor(
        self, renders: Dataset, read: DatasetLabels | None = None
    ) -> tuple[SceneCompositor | None, "Recipe"]:
        """What sets its scenes, if it has any, and the recipe in the renders' class names."""
        if not self.scenes:
            return None, self
        compositor, labelled = SceneCompositor.of(renders, self.scenes, self.size, read)
        return compositor, self.for_classes(labelled) if labelled else self

    def without_labels(self) -> "Recipe":
        """With nothing in it that was fitted to real labels."""
        return self.with_cameras(
            lambda one: one if one.labelled_scene is None else replace(one, labelled_scene=Scene())
        )

    def camera_for(self, key: str) -> Camera:
        """The camera that the copy with this key draws, by weight."""
        cameras = list(self.cameras.values()) or [Camera()]
        edges = np.cumsum([camera.weight for camera in cameras])
        return cameras[
            int(edges.searchsorted(KeyedRandom([key]).uniform("camera")[0] * edges[-1], "right"))
        ]

    def renders(self, folder: PathLike) -> Dataset:
        """The renders in a folder, which must be of the kind that the recipe was made for."""
        renders = Dataset.open(folder, prefer_linear=self.linear)
        if renders.linear != self.linear:
            kinds = ["8-bit", "linear (EXR)"]
            raise GapkitError(
                f"the recipe is for {kinds[self.linear]} renders, "
                f"but {folder} holds {kinds[renders.linear]} ones"
            )
        return renders


def working_size_of(recipes: Sequence[Recipe], typed: int | None) -> int:
    """The size that was asked for, which must be the one that each recipe was made for."""
    size = typed if typed is not None else recipes[0].size if recipes else DEFAULT_SIZE
    for recipe in recipes:
        if recipe.size != size:
            raise GapkitError(f"the recipe was made for size {recipe.size}, not {size}")
    check_size(size)
    return size


def copy_key(seed: int, name: str, copy: int = 0) -> str:
    """What seeds one copy of one render, in `apply` and in `measure` alike."""
    return f"{seed}/{name}/{copy}"


def provenance_of(sources: Sequence[PathLike | Recipe], progress: Progress) -> Provenance:
    """The images that these recipes were searched on, and that their searches held out."""
    found = Provenance()
    for source in sources:
        recipe, path = Recipe.load(source), None if isinstance(source, Recipe) else as_path(source)
        if not found.add(recipe.searched_on, path, recipe.size) and recipe.cameras:
            progress.say(
                f"{path or 'The recipe'} records no search, so it cannot be checked for leaks"
            )
    return found
