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

# A file gets the oldest version that can hold it.
PLAIN, WITH_SCENES, WITH_TILES, WITH_SEARCHED_ON, VERSION = 1, 2, 3, 4, 5
INPUTS = {"8bit": False, "linear": True}


def _integer(entries: dict, key: str) -> int:
    with within(key):
        if (value := number(entries[key])) % 1:
            raise GapkitError(f"expected a whole number, got {value}")
    return int(value)


@dataclass(frozen=True)
class Recipe:
    """A weighted set of cameras, with the working size and the kind of render that they are for.

    `search` finds one, and `apply` or a training-loop transform uses it. The file format is
    described in `docs/recipes.md`.

    Attributes:
        cameras: The cameras by name. Each augmented image draws one by weight.
            With none, the recipe only resizes, and encodes linear input as sRGB.
        size: The long side of the output in pixels, or the side of a tile.
        linear: Whether it takes linear renders (EXR) rather than 8- or 16-bit ones.
        tile: Whether renders are cut into tiles at native resolution rather than resized.
        searched_on: Signatures of the photographs that it was searched on.
            `evaluate` and `train` refuse these as test images.

    Example:
        >>> blurry = gapkit.Camera.from_dict({"stages": {"blur": {"sigma_px": [0.5, 1]}}})
        >>> recipe = gapkit.Recipe({"day": gapkit.Camera(), "night": blurry}, size=640)
        >>> recipe.save("day-and-night.yaml")
        >>> gapkit.Recipe.load("day-and-night.yaml") == recipe
        True
        >>> list(recipe.only("night").cameras)
        ['night']
    """

    cameras: Mapping[str, Camera] = field(default_factory=dict)
    size: int = DEFAULT_SIZE
    linear: bool = False
    tile: bool = False
    searched_on: Sequence[ImageSignature] = field(default=(), repr=False, compare=False)

    @classmethod
    def load(cls, source: PathLike | Recipe, progress: Progress = SILENT) -> Recipe:
        """Read a recipe from YAML.

        Args:
            source: A recipe file, or a folder that holds `recipe.yaml`. A `Recipe` is returned
                as it is.
            progress: Receives a note if the folder also holds a later search's recipe.

        Returns:
            The recipe.

        Raises:
            GapkitError: If the file is missing or malformed. The message says where.
        """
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
    def from_dict(cls, written: object) -> Recipe:
        """Build a recipe from the mapping that its file holds.

        Args:
            written: A mapping with `version`, `size` and `input` (`8bit` or `linear`), and
                optionally `cameras`, `tile` and `searched_on`.

        Returns:
            The recipe.

        Raises:
            GapkitError: If a key is missing or unknown, a value is out of range, or the version
                is newer than this gapkit reads.
        """
        # The version comes first: a newer recipe may have keys that are unknown here.
        top = {plain_key(key): value for key, value in mapping(written).items()}
        if "version" in top and not 1 <= (version := _integer(top, "version")) <= VERSION:
            raise GapkitError(f"recipe version {version}; this gapkit reads up to {VERSION}")
        entries = fields(written, ["version", "size", "input", "tile", "cameras", "searched_on"])
        if missing := [key for key in ("version", "size", "input") if key not in entries]:
            raise GapkitError(f"a recipe needs `{missing[0]}:`")
        check_size(size := _integer(entries, "size"))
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

    def _version(self) -> int:
        cameras = self.cameras.values()
        has_background = any(("background", None) in scene.stages for scene in self.scenes)
        if has_background or any(camera.mix or camera.without_labels for camera in cameras):
            return VERSION
        version = WITH_SCENES if any(camera.scenes for camera in cameras) else PLAIN
        return WITH_TILES if self.tile else version

    def settings(self) -> dict:
        """Return the part of `to_dict` that determines the output: all but `searched_on`."""
        cameras = {name: camera.to_dict() for name, camera in self.cameras.items()}
        kind = "linear" if self.linear else "8bit"
        top = {"version": self._version(), "size": self.size, "input": kind}
        return top | ({"tile": True} if self.tile else {}) | {"cameras": cameras}

    def to_dict(self) -> dict:
        """Return the mapping that `from_dict` reads."""
        version = max(self._version(), WITH_SEARCHED_ON)
        record = {"version": version, "searched_on": list(map(str, self.searched_on))}
        return self.settings() | (record if self.searched_on else {})

    def to_yaml(self) -> str:
        """Return the text that `save` writes."""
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
        """Write the recipe as YAML, atomically.

        Args:
            path: The file to write. An existing one is replaced.
        """
        atomic_write(as_path(path), self.to_yaml())

    def only(self, name: str) -> Recipe:
        """Keep just one of the cameras.

        Args:
            name: The camera's name. Case is ignored where that is unambiguous.

        Returns:
            A copy of the recipe with that camera alone, at weight 1.

        Raises:
            GapkitError: If no camera has that name.
        """
        matches = [known for known in self.cameras if known.casefold() == name.casefold()]
        if name not in self.cameras and len(matches) != 1:
            raise unknown("camera", name, self.cameras)
        name = name if name in self.cameras else matches[0]
        return replace(self, cameras={name: replace(self.cameras[name], weight=1)})

    def for_domain(self, domain: str, folder: Path) -> Recipe:
        """Keep the camera named after the domain or a word in its path, or else all cameras."""
        if domain in self.cameras:
            return self.only(domain)
        path_words = {word for part in folder.parts[-3:] for word in words(part)}
        named = [name for name in self.cameras if path_words.issuperset(words(name))]
        return self.only(named[0]) if len(named) == 1 else self

    @property
    def scenes(self) -> list[Scene]:
        """The non-empty scenes of all cameras."""
        cameras = (nested for camera in self.cameras.values() for nested in camera.flattened())
        return [scene for camera in cameras for scene in camera.scenes.values() if scene]

    def with_cameras(self, change: Callable[[Camera], Camera]) -> Recipe:
        cameras = {name: camera.changed(change) for name, camera in self.cameras.items()}
        return replace(self, cameras=cameras)

    def for_classes(self, labelled: Labelled) -> Recipe:
        """Rename the classes in its scenes to the names that this dataset uses."""
        return self.with_cameras(lambda c: c.with_scenes(lambda scene: scene.for_classes(labelled)))

    def compositor(
        self, renders: Dataset, read: DatasetLabels | None = None
    ) -> tuple[SceneCompositor | None, Recipe]:
        """Return a compositor, or None without scenes, and the recipe renamed for the renders."""
        if not self.scenes:
            return None, self
        compositor, labelled = SceneCompositor.of(renders, self.scenes, self.size, read)
        return compositor, self.for_classes(labelled) if labelled else self

    def without_labels(self) -> Recipe:
        """Remove all that was fitted to real labels, or chosen by them."""

        def change(camera: Camera) -> Camera:
            if camera.without_labels:
                return replace(camera.without_labels, weight=camera.weight)
            if camera.labelled_scene is None:
                return camera
            return replace(camera, labelled_scene=Scene())

        return self.with_cameras(change)

    def camera_for(self, key: str) -> Camera:
        """Draw a camera by weight, for the image with this random key."""
        cameras = list(self.cameras.values()) or [Camera()]
        edges = np.cumsum([camera.weight for camera in cameras])
        drawn = KeyedRandom([key]).uniform("camera")[0] * edges[-1]
        return cameras[int(edges.searchsorted(drawn, "right"))].drawn(key)

    def renders(self, folder: PathLike) -> Dataset:
        """Open a folder of renders, which must be of the kind that the recipe was made for."""
        renders = Dataset.open(folder, prefer_linear=self.linear)
        if renders.linear != self.linear:
            kinds = ["8-bit", "linear (EXR)"]
            raise GapkitError(
                f"the recipe is for {kinds[self.linear]} renders, "
                f"but {folder} holds {kinds[renders.linear]} ones"
            )
        return renders


def working_size_of(recipes: Sequence[Recipe], typed: int | None) -> int:
    """The requested size, or else the first recipe's, or the default. All recipes must agree."""
    size = typed if typed is not None else recipes[0].size if recipes else DEFAULT_SIZE
    for recipe in recipes:
        if recipe.size != size:
            raise GapkitError(f"the recipe was made for size {recipe.size}, not {size}")
    check_size(size)
    return size


def copy_key(seed: int, name: str, copy: int = 0) -> str:
    """The random key of one copy of one render, shared by `apply` and `measure`."""
    return f"{seed}/{name}/{copy}"


def provenance_of(sources: Sequence[PathLike | Recipe], progress: Progress) -> Provenance:
    """The images that these recipes were searched on, and that their searches held out."""
    found = Provenance()
    for source in sources:
        recipe = Recipe.load(source)
        path = None if isinstance(source, Recipe) else as_path(source)
        if not found.add(recipe.searched_on, path, recipe.size) and recipe.cameras:
            progress.say(
                f"{path or 'The recipe'} records no search, so it cannot be checked for leaks"
            )
    return found
