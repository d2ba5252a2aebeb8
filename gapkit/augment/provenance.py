"""Which images a recipe was searched on, so that none of them is ever tested on."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from gapkit.augment.recipe import Recipe
from gapkit.errors import BadFile
from gapkit.runs import cache
from gapkit.runs.files import PathLike, as_path, fingerprint

SPLIT = "split.json"


def _key(recipe: Recipe) -> str:
    return fingerprint(SPLIT, Recipe.from_dict(recipe.to_dict()).to_yaml())


def remember(recipe: Recipe, split: str) -> None:
    """In the cache too, as a recipe is often copied out of its run."""
    if any(camera.stages.keys() - {"auto_exposure"} for camera in recipe.cameras.values()):
        cache.store(_key(recipe), split.encode())


def _beside(path: Path) -> Path | None:
    """The split of the study that wrote this file, or else of the run in which it was edited."""
    path = path / "recipe.yaml" if path.is_dir() else path
    for written in path.parent.glob("studies/*/recipe.yaml"):
        if written.read_bytes() == path.read_bytes():
            return written.with_name(SPLIT)
    return path.with_name(SPLIT) if (path.parent / "studies").is_dir() else None


@dataclass(frozen=True)
class Provenance:
    """Each a map from a content digest to the path that the image had."""

    searched: dict[str, str] = field(default_factory=dict)
    held_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, *sources: PathLike | Recipe) -> "Provenance":
        found = cls()
        for source in sources:
            path = None if isinstance(source, Recipe) else _beside(as_path(source))
            stored = path and path.exists() and path.read_bytes()
            if not (content := stored or cache.fetch(_key(Recipe.load(source)))):
                continue
            try:
                for folder in json.loads(content)["folders"][1:]:
                    for side, digests in vars(found).items():
                        digests.update({digest: name for name, digest in folder[side].items()})
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise BadFile(path or Path(SPLIT), "not the split of a search") from error
        return found
