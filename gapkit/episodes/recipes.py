"""The recipes of an evaluation's arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.camera.generic import JITTER
from gapkit.augment.recipe import Recipe
from gapkit.augment.stages import Stage
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.training_data import Domain
from gapkit.episodes.conditions import HAND_SET, WITH_RECIPE, Condition
from gapkit.episodes.folds import Fold
from gapkit.errors import GapkitError, unknown
from gapkit.formats import names
from gapkit.runs.files import PathLike
from gapkit.searches.search import search

# Whether each format holds linear light.
FORMATS = {"jpg": False, "jpeg": False, "png": False, "8bit": False, "exr": True, "linear": True}


def format_of(linear: bool) -> str:
    return "exr" if linear else "jpg"


def _renders_in_format(folder: Dataset, linear: bool) -> Dataset:
    """Find the renders in one format, in their folder or else its parent."""
    roots = [folder.root, *[folder.root.parent] * names.only_images(folder.root.name)]
    for dataset in (Dataset.open(root, prefer_linear=linear) for root in roots):
        if samples := [sample for sample in dataset.samples if sample.linear == linear]:
            return replace(dataset, samples=samples)
    raise GapkitError(f"{folder.root}: no {format_of(linear).upper()} renders in it or beside it")


def render_folders(
    synthetic: PathLike, formats: Sequence[str], recipes: Sequence[Recipe]
) -> dict[str, Dataset]:
    """Return the renders in each format asked for, or else in the recipes' formats."""
    if bad := [name for name in formats if name.lower() not in FORMATS]:
        raise unknown("format", bad[0], ["jpg", "exr"])
    kinds = [recipe.linear for recipe in recipes]
    if len(set(kinds)) < len(kinds):
        raise GapkitError("give one recipe, or one for the JPG renders and one for the EXR")
    if not formats and len(recipes) == 1:
        folder = recipes[0].renders(synthetic)
        return {format_of(folder.linear): folder}
    folder = Dataset.open(synthetic, prefer_linear=True)
    if not formats and not recipes:
        return {format_of(folder.linear): folder}
    wanted = sorted({FORMATS[name.lower()] for name in formats} or kinds)
    return {format_of(linear): _renders_in_format(folder, linear) for linear in wanted}


def hand_set(written: Recipe | None, linear: bool, size: int) -> Recipe:
    """Adapt a recipe, or `JITTER`, to the renders' format. Linear light needs auto-exposure."""
    recipe = written or Recipe({"jitter": JITTER}, size)
    if recipe.linear == linear:
        return recipe

    def adapted(camera: Camera) -> Camera:
        if linear:
            return replace(camera, stages={"auto_exposure": Stage(), **camera.stages})
        stages = {name: stage for name, stage in camera.stages.items() if name != "auto_exposure"}
        return replace(camera, stages=stages)

    cameras = recipe.cameras or {"plain": plain_camera(False)}
    cameras = {name: camera.changed(adapted) for name, camera in cameras.items()}
    return replace(recipe, cameras=cameras, linear=linear)


@dataclass
class Recipes:
    """Each arm's recipe: given, set by hand, or searched for without a fold's test images."""

    folders: Mapping[str, Dataset]  # the renders, by format
    given: Sequence[Recipe]
    by_hand: Recipe | None
    run: Path
    search_options: dict[str, Any]
    _searched_recipes: dict[tuple[Fold, str], Recipe] = field(default_factory=dict)

    def _searched(self, domain: Domain, fold: Fold, kind: str) -> Recipe:
        if (fold, kind) not in self._searched_recipes:
            tests = [example.sample for example in fold.all_tests]
            out = self.run / "searches" / f"{domain.name}-{kind}-{fold.number + 1}"
            self.search_options["progress"].say(f"Searching for a recipe, in {out}")
            held_out = replace(domain.folder, samples=tests)
            result = search(
                self.folders[kind], fold.searchable, test=[held_out], out=out, **self.search_options
            )
            self._searched_recipes[fold, kind] = result.recipe
        return self._searched_recipes[fold, kind]

    def __call__(self, condition: Condition, domain: Domain, fold: Fold) -> Recipe | None:
        if condition.arm not in (HAND_SET, *WITH_RECIPE):
            return None
        linear = self.folders[kind := str(condition.format)].linear
        if condition.arm == HAND_SET:
            recipe = hand_set(self.by_hand, linear, self.search_options["size"])
        else:
            matching = [recipe for recipe in self.given if recipe.linear == linear]
            recipe = matching[0] if matching else self._searched(domain, fold, kind)
        return recipe.for_domain(domain.name, domain.folder.root)
