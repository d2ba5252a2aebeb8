"""A command's folders and settings: those given, or else those of the previous command."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gapkit.augment.recipe import Recipe
from gapkit.errors import GapkitError
from gapkit.features.feature_set import DEFAULT_BACKBONE
from gapkit.formats.limits import DEFAULT_SIZE
from gapkit.runs.manifest import MANIFEST, SINCE_SEARCH, Manifest
from gapkit.runs.progress import Progress

from .options import only_given


def _stored() -> dict[Path, Manifest]:
    manifests = {}
    for path in (MANIFEST, SINCE_SEARCH):
        with suppress(GapkitError):
            manifests[path] = Manifest.load(path)
    return manifests


def resolve(
    folders: list[str] | None, progress: Progress, *, training: bool = False, **options: Any
) -> Manifest:
    """Merge the options into a manifest.

    Without `folders`, `train` and `evaluate` use the last search's, and other commands the latest.
    """
    if folders:
        manifest = Manifest(folders[0], folders[1:], DEFAULT_SIZE, DEFAULT_BACKBONE)
    else:
        path = SINCE_SEARCH if SINCE_SEARCH.exists() and not training else MANIFEST
        manifest = Manifest.load(path)
        taken = " ".join([manifest.synthetic, *manifest.real])
        taken += f" --test {' '.join(manifest.test)}" if manifest.test else ""
        progress.say(f"Taking {taken} from {path}")
    if options.get("backbone"):
        manifest = replace(manifest, weights=None)
    return replace(manifest, **only_given(**options))


def with_last_split(manifest: Manifest) -> Manifest:
    """Restore the split and recipe stored for these folders, so that `measure` keeps them."""
    for last in _stored().values():
        if last.has_folders_of(manifest):
            kept = ("test", "recipe", "metadata", "keep_together")
            return replace(manifest, **{name: getattr(last, name) for name in kept})
    return manifest


def remember(manifest: Manifest, progress: Progress, *, searched: bool = False) -> None:
    """Save the manifest for the next command.

    Only a search replaces a search's manifest, and a test folder is never saved as a real one.
    """
    stored = _stored()
    if not manifest.test and not searched and any(map(manifest.overlaps_tests_of, stored.values())):
        return
    after_search = not searched and MANIFEST in stored and stored[MANIFEST].recipe
    try:
        manifest.save(SINCE_SEARCH if after_search else MANIFEST)
        if not after_search:
            SINCE_SEARCH.unlink(missing_ok=True)
    except (GapkitError, OSError) as error:  # The result matters more than the manifest.
        progress.say(f"The next command will need SYNTH and REAL: {error}")


def last_recipe(manifest: Manifest, tile: bool, progress: Progress) -> str | None:
    """Return the last recipe searched on these folders, unless `tile` is set and it is untiled."""
    recipe = with_last_split(manifest).recipe
    if not recipe or (tile and not Recipe.load(recipe).tile):
        return None
    progress.say(f"Taking the recipe {recipe} from the last search")
    return recipe
