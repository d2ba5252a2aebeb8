"""Measure how renders differ from photographs, and search for the camera that closes the gap."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gapkit.augment.apply import Applied as Applied
    from gapkit.augment.apply import apply as apply
    from gapkit.augment.camera import Camera as Camera
    from gapkit.augment.frames import Frame as Frame
    from gapkit.augment.recipe import Recipe as Recipe
    from gapkit.data.labels.truth import Boxes as Boxes
    from gapkit.episodes.evaluation import evaluate as evaluate
    from gapkit.episodes.published import Comparison as Comparison
    from gapkit.episodes.published import compare as compare
    from gapkit.episodes.results import Evaluation as Evaluation
    from gapkit.errors import GapkitError as GapkitError
    from gapkit.gap.measure import measure as measure
    from gapkit.gap.results import DomainGap as DomainGap
    from gapkit.gap.results import Measurement as Measurement
    from gapkit.gap.selection import Selection as Selection
    from gapkit.gap.selection import select as select
    from gapkit.loops.module import RecipeModule as RecipeModule
    from gapkit.loops.transforms import RecipeAugmentation as RecipeAugmentation
    from gapkit.loops.transforms import RecipeTransform as RecipeTransform
    from gapkit.loops.yolo import yolo_trainer as yolo_trainer
    from gapkit.models.course import Course as Course
    from gapkit.models.evaluator import Evaluator as Evaluator
    from gapkit.models.prediction import Predicted as Predicted
    from gapkit.models.prediction import predict as predict
    from gapkit.models.training import Trained as Trained
    from gapkit.models.training import train as train
    from gapkit.reports.reporting import report as report
    from gapkit.runs.cluster import cluster as cluster
    from gapkit.runs.progress import Progress as Progress
    from gapkit.searches.results import SearchResult as SearchResult
    from gapkit.searches.search import search as search
    from gapkit.thermal.alignment import align as align
    from gapkit.thermal.results import Alignment as Alignment
    from gapkit.thermal.results import Temperatures as Temperatures
    from gapkit.thermal.results import Translation as Translation
    from gapkit.thermal.temperatures import temperature as temperature
    from gapkit.thermal.translation import translate as translate

# Loaded on first use: torch and timm take seconds to import.
_HOMES = {
    "Alignment": "thermal.results",
    "Applied": "augment.apply",
    "Boxes": "data.labels.truth",
    "Camera": "augment.camera",
    "Comparison": "episodes.published",
    "Course": "models.course",
    "DomainGap": "gap.results",
    "Evaluation": "episodes.results",
    "Evaluator": "models.evaluator",
    "Frame": "augment.frames",
    "GapkitError": "errors",
    "Measurement": "gap.results",
    "Predicted": "models.prediction",
    "Progress": "runs.progress",
    "Recipe": "augment.recipe",
    "RecipeAugmentation": "loops.transforms",
    "RecipeModule": "loops.module",
    "RecipeTransform": "loops.transforms",
    "SearchResult": "searches.results",
    "Selection": "gap.selection",
    "Temperatures": "thermal.results",
    "Trained": "models.training",
    "Translation": "thermal.results",
    "align": "thermal.alignment",
    "apply": "augment.apply",
    "cluster": "runs.cluster",
    "compare": "episodes.published",
    "evaluate": "episodes.evaluation",
    "measure": "gap.measure",
    "predict": "models.prediction",
    "report": "reports.reporting",
    "search": "searches.search",
    "select": "gap.selection",
    "temperature": "thermal.temperatures",
    "train": "models.training",
    "translate": "thermal.translation",
    "yolo_trainer": "loops.yolo",
}
__all__ = [name for name in _HOMES if name != "yolo_trainer"]  # It needs an extra.


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gapkit' has no attribute {name!r}")
    return getattr(import_module(f"gapkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
