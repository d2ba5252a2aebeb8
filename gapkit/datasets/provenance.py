"""Which images a recipe was searched on, so that none of them is ever tested on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gapkit.datasets.duplicates import ImageSignature, signatures
from gapkit.errors import BadFile
from gapkit.formats.text import read_json

SPLIT = "split.json"


def _split_file(path: Path) -> Path | None:
    """The split of the study that wrote this file, or else of the run in which it was edited."""
    path = path / "recipe.yaml" if path.is_dir() else path
    for written in path.parent.glob("studies/*/recipe.yaml"):
        if written.read_bytes() == path.read_bytes():
            return written.with_name(SPLIT)
    return path.with_name(SPLIT) if (path.parent / "studies").is_dir() else None


def _real_images(split: Path, side: str) -> dict[str, Path]:
    """By digest."""
    try:
        domains = read_json(split)["folders"][1:]
        return {digest: Path(name) for domain in domains for name, digest in domain[side].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise BadFile(split, "not the split of a search") from error


def _signatures(images: dict[str, Path], size: int) -> list[ImageSignature]:
    """A file that has since been moved or changed is known by its digest alone."""
    pairs = zip(images.items(), signatures(images.values(), size), strict=True)
    return [
        found
        if isinstance(found, ImageSignature) and found.digest == digest
        else ImageSignature(path, digest, hashlib.sha512(digest.encode()).digest())
        for (digest, path), found in pairs
    ]


@dataclass(frozen=True)
class Provenance:
    """From each recipe's own record, and from `split.json` where it lies in its run folder."""

    searched: list[ImageSignature] = field(default_factory=list)
    held_out: set[str] = field(default_factory=set)  # digests

    def add(self, recorded: Sequence[ImageSignature], path: Path | None, size: int) -> bool:
        """Adds the recipe at `path`, and says whether anything is known of its search."""
        if path and (split := _split_file(path)) and split.exists():
            self.held_out.update(_real_images(split, "held_out"))
            recorded = recorded or _signatures(_real_images(split, "searched"), size)
        self.searched.extend(recorded)
        return bool(recorded)
