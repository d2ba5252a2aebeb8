"""Measure how renders differ from photographs, and search for the camera that closes the gap."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gapkit.augment.apply import Applied as Applied
    from gapkit.augment.apply import apply as apply
    from gapkit.augment.camera import Camera as Camera
    from gapkit.augment.recipe import Recipe as Recipe
    from gapkit.errors import GapkitError as GapkitError
    from gapkit.gap.measure import measure as measure
    from gapkit.gap.results import DomainGap as DomainGap
    from gapkit.gap.results import Measurement as Measurement
    from gapkit.runs.progress import Progress as Progress
    from gapkit.searches.results import SearchResult as SearchResult
    from gapkit.searches.search import search as search

# Loaded on first use: torch and timm take seconds to import.
_HOMES = {
    "Applied": "augment.apply",
    "Camera": "augment.camera",
    "DomainGap": "gap.results",
    "GapkitError": "errors",
    "Measurement": "gap.results",
    "Progress": "runs.progress",
    "Recipe": "augment.recipe",
    "SearchResult": "searches.results",
    "apply": "augment.apply",
    "measure": "gap.measure",
    "search": "searches.search",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gapkit' has no attribute {name!r}")
    return getattr(import_module(f"gapkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
