"""The plug-in point for a task. Other code calls the task, and never tests a label's type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size, Window
from gapkit.annotations.placement import Placement
from gapkit.formats.labels.base import Encoded, Files, LabelSet
from gapkit.tasks.metrics import Score

Truth = TypeVar("Truth")  # an image's labels as they are kept, at no particular size
Labels = TypeVar("Labels")  # labels or a prediction, in the pixels of one frame


@dataclass(frozen=True)
class SizeStats:
    """The typical object of a class, in pixels."""

    side: float  # of a square of its box's area; for masks, the width of its parts
    tallness: float  # height over width
    count: float  # of boxes in an image; for masks, its share of the pixels


class Task(ABC, Generic[Truth, Labels]):
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]]
    types: ClassVar[tuple[type, ...]]  # of its truth and its labels
    label_kind: ClassVar[str]  # the kind of label set that is drawn for it
    pixel_exact: ClassVar[bool]  # whether its labels cover an object's pixels and no others
    default_evaluator: ClassVar[str]
    first_object: ClassVar[int]  # the index of the first class that is not the background
    crops_on_objects: ClassVar[float]  # the share of training crops that are placed on an object
    min_side_px: ClassVar[int]  # under which its objects are too small to learn
    excess_and_lack_words: ClassVar[
        tuple[str, str]
    ]  # the words for an excess and a lack of objects
    prediction_folder: ClassVar[str]

    # From a dataset's annotations.

    @abstractmethod
    def can_use(self, labels: LabelSet) -> bool: ...

    def category(self, category: Category, labels: LabelSet) -> Category:
        """A class of `labels`, numbered as this task's own files would number it."""
        return category

    @abstractmethod
    def truth(self, annotation: Annotation, index: Mapping[Category, int]) -> Truth:
        """Classes that `index` leaves out are dropped."""

    @abstractmethod
    def identity(self, truth: Truth) -> Any:
        """Values that change when the labels do."""

    @abstractmethod
    def at_size(self, truth: Truth, size: Size) -> Labels: ...

    @abstractmethod
    def amounts(self, labels: Labels, classes: int) -> dict[str, np.ndarray]:
        """How much of each class is labelled, by the unit's name."""

    # Geometry.

    @abstractmethod
    def crop(self, labels: Labels, window: Window) -> Labels:
        """A window that may reach past the right and bottom edges, where nothing is labelled."""

    @abstractmethod
    def warp(self, labels: Labels, matrix: np.ndarray, size: Size) -> Labels:
        """Through a 3x3 map of pixel edges."""

    @abstractmethod
    def compose(self, parts: Sequence[tuple[Labels, Placement]]) -> Labels:
        """The labels of a frame into which frames of its own size were pasted."""

    # The objects in a frame.

    @abstractmethod
    def object_points(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """(n,) classes and (n, 2) points that lie on objects."""

    @abstractmethod
    def region(
        self, labels: Labels, shape: tuple[int, ...], classes: Sequence[int], scale: float = 1
    ) -> np.ndarray:
        """(H, W) bool: the objects of these classes. Boxes are scaled about their centres."""

    @abstractmethod
    def core_and_surroundings(
        self, labels: Labels, shape: tuple[int, ...], index: int, reach_px: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each (H, W) bool: pixels that are surely of the class, and the background near them."""

    @abstractmethod
    def as_one_class(self, labels: Labels) -> Labels:
        """With every object in class 1."""

    @abstractmethod
    def size_stats(self, frames: Iterable[Labels], index: int) -> SizeStats | None: ...

    # Predictions.

    @abstractmethod
    def rescale(self, predicted: Labels, seen: Size, size: Size) -> Labels:
        """What a model gave for a picture of the size `seen`, for the image's own size."""

    @abstractmethod
    def pseudo_labels(
        self, predictions: Iterable[tuple[Labels, Size]], threshold: float
    ) -> list[Truth]:
        """Labels from a model's predictions for a set of images. Uncertain parts are ignored.

        An object needs `threshold` times the usual top score in an image, as domain shift lowers
        all scores.
        """

    @abstractmethod
    def to_array(self, labels: Labels) -> np.ndarray:
        """For storage. `from_array` is its inverse."""

    @abstractmethod
    def from_array(self, array: np.ndarray) -> Labels: ...

    @abstractmethod
    def merge_tiles(self, tiles: Iterable[tuple[Window, Labels]], frame: Size) -> Labels: ...

    @abstractmethod
    def score(self, pairs: Iterable[tuple[Labels, Labels]], classes: int) -> Score:
        """From each image's labels and prediction."""

    @abstractmethod
    def draw(
        self, canvas: np.ndarray, predicted: Labels, truth: Labels, classes: Sequence[str]
    ) -> None:
        """Paints a prediction on to a uint8 picture, with the labels outlined in white."""

    @abstractmethod
    def numbering(self, categories: Sequence[Category]) -> dict[Category, Category]:
        """Each class with the index that prediction files give it."""

    @abstractmethod
    def encode(
        self,
        predicted: Labels,
        name: str,
        size: Size,
        classes: Sequence[Category],
        listed: Sequence[Category],
        confidence: float,
    ) -> Encoded:
        """One image's prediction files. `classes` are the model's, and `listed` the user's."""

    def prediction_files(
        self, records: Iterable[dict], listed: Sequence[Category]
    ) -> Mapping[str, Any]:
        """The files of a whole folder's predictions, from each image's record."""
        return Files()
