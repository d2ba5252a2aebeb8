"""A command's folders and settings: those typed, or those that the command before left."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from gapkit.augment.recipe import Recipe
from gapkit.data.limits import DEFAULT_SIZE
from gapkit.errors import GapkitError
from gapkit.gap.terms import DEFAULT_BACKBONE
from gapkit.runs.manifest import MANIFEST, Manifest
from gapkit.runs.progress import Progress

from .options import only_given


def resolve(folders: list[str] | None, progress: Progress, **typed: Any) -> Manifest:
    if folders:
        manifest = Manifest(folders[0], folders[1:], DEFAULT_SIZE, DEFAULT_BACKBONE)
    else:
        manifest = Manifest.load()
        taken = " ".join([manifest.synthetic, *manifest.real])
        taken += f" --test {' '.join(manifest.test)}" if manifest.test else ""
        progress.say(f"Taking {taken} from {MANIFEST}")
    if typed.get("backbone"):
        manifest = replace(manifest, weights=None)
    return replace(manifest, **only_given(**typed))


def with_last_search(manifest: Manifest) -> Manifest:
    """Measuring the same folders again forgets neither their split nor their recipe."""
    with suppress(GapkitError):
        last = Manifest.load()
        if (last.synthetic, last.real) == (manifest.synthetic, manifest.real):
            kept = ("test", "recipe", "metadata", "keep_together")
            return replace(manifest, **{name: getattr(last, name) for name in kept})
    return manifest


def remember(manifest: Manifest, progress: Progress) -> None:
    """A result is never lost for want of a place to note the folders."""
    try:
        manifest.save()
    except (GapkitError, OSError) as error:
        progress.say(f"The next command will need its folders named: {error}")


def last_recipe(manifest: Manifest, tile: bool, progress: Progress) -> str | None:
    """That of the last search of these folders, unless tiles are wanted and it saw none."""
    recipe = with_last_search(manifest).recipe
    if not recipe or (tile and not Recipe.load(recipe).tile):
        return None
    progress.say(f"Taking the recipe {recipe} from the last search")
    return recipe
