"""Measure how renders differ from photographs, and search for the camera that closes the gap."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gapkit.annotations.boxes import Boxes as Boxes
    from gapkit.annotations.frame import Frame as Frame
    from gapkit.augment.apply import Applied as Applied
    from gapkit.augment.apply import apply as apply
    from gapkit.augment.camera.camera import Camera as Camera
    from gapkit.augment.recipe import Recipe as Recipe
    from gapkit.datasets.conversion import Converted as Converted
    from gapkit.datasets.conversion import convert as convert
    from gapkit.datasets.inspection import Inspection as Inspection
    from gapkit.datasets.inspection import inspect as inspect
    from gapkit.deployment.export import Exported as Exported
    from gapkit.deployment.export import export as export
    from gapkit.deployment.prediction import Predicted as Predicted
    from gapkit.deployment.prediction import predict as predict
    from gapkit.deployment.predictor import Predictor as Predictor
    from gapkit.deployment.predictor import load_model as load_model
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
    from gapkit.integrations.albumentations import RecipeAugmentation as RecipeAugmentation
    from gapkit.integrations.torch_module import RecipeModule as RecipeModule
    from gapkit.integrations.torchvision import RecipeTransform as RecipeTransform
    from gapkit.integrations.ultralytics import yolo_trainer as yolo_trainer
    from gapkit.models.evaluator import Evaluator as Evaluator
    from gapkit.reports.reporting import report as report
    from gapkit.runs.cluster import cluster as cluster
    from gapkit.runs.progress import Progress as Progress
    from gapkit.scoring.results import Scored as Scored
    from gapkit.scoring.score import score as score
    from gapkit.searches.results import SearchResult as SearchResult
    from gapkit.searches.search import search as search
    from gapkit.thermal.registration.alignment import align as align
    from gapkit.thermal.results import Alignment as Alignment
    from gapkit.thermal.results import Temperatures as Temperatures
    from gapkit.thermal.results import Translation as Translation
    from gapkit.thermal.temperature.temperatures import temperature as temperature
    from gapkit.thermal.translation.translate import translate as translate
    from gapkit.training.course import Course as Course
    from gapkit.training.train import Trained as Trained
    from gapkit.training.train import train as train

# Loaded on first use: torch and timm take seconds to import.
_MODULES = {
    "Alignment": "thermal.results",
    "Applied": "augment.apply",
    "Boxes": "annotations.boxes",
    "Camera": "augment.camera.camera",
    "Comparison": "episodes.published",
    "Course": "training.course",
    "Converted": "datasets.conversion",
    "DomainGap": "gap.results",
    "Evaluation": "episodes.results",
    "Evaluator": "models.evaluator",
    "Exported": "deployment.export",
    "Frame": "annotations.frame",
    "GapkitError": "errors",
    "Inspection": "datasets.inspection",
    "Measurement": "gap.results",
    "Predicted": "deployment.prediction",
    "Predictor": "deployment.predictor",
    "Progress": "runs.progress",
    "Recipe": "augment.recipe",
    "RecipeAugmentation": "integrations.albumentations",
    "RecipeModule": "integrations.torch_module",
    "RecipeTransform": "integrations.torchvision",
    "Scored": "scoring.results",
    "SearchResult": "searches.results",
    "Selection": "gap.selection",
    "Temperatures": "thermal.results",
    "Trained": "training.train",
    "Translation": "thermal.results",
    "align": "thermal.registration.alignment",
    "apply": "augment.apply",
    "cluster": "runs.cluster",
    "compare": "episodes.published",
    "convert": "datasets.conversion",
    "evaluate": "episodes.evaluation",
    "export": "deployment.export",
    "inspect": "datasets.inspection",
    "load_model": "deployment.predictor",
    "measure": "gap.measure",
    "predict": "deployment.prediction",
    "report": "reports.reporting",
    "score": "scoring.score",
    "search": "searches.search",
    "select": "gap.selection",
    "temperature": "thermal.temperature.temperatures",
    "train": "training.train",
    "translate": "thermal.translation.translate",
    "yolo_trainer": "integrations.ultralytics",
}
__all__ = [name for name in _MODULES if name != "yolo_trainer"]  # It needs an extra.


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gapkit' has no attribute {name!r}")
    return getattr(import_module(f"gapkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
