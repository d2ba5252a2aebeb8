"""The plug-in point for a task. Other code calls the task, and never tests a label's type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import Category, palette
from gapkit.annotations.geometry import Size, Window
from gapkit.annotations.placement import Placement
from gapkit.formats.labels.base import Encoded, LabelSet
from gapkit.tasks.error_analysis import ErrorAnalysis
from gapkit.tasks.metrics import Score


@dataclass(frozen=True)
class SizeStats:
    """The typical object of a class, in pixels."""

    side: float  # of a square of its box's area; for masks, the width of its parts
    tallness: float  # height over width
    count: float  # of boxes in an image; for masks, its share of the pixels


class Task[Truth, Labels](ABC):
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
    measure_name: ClassVar[str]  # of what `measured` gives
    error_analysis: ClassVar[type[ErrorAnalysis]]

    def colours(self, classes: Sequence[Category]) -> np.ndarray:
        """(256, 3) uint8: a colour for each class index, which is the user's where there is one."""
        shift = 1 - self.first_object  # A palette keeps its first entry for the background.
        listed = list(enumerate(classes, shift))[self.first_object :]
        given = {number: c.colour for number, c in listed if c.colour is not None}
        return np.roll(palette({number: str(c) for number, c in listed}, given), -shift, 0)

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

    def headline(self, pairs: Iterable[tuple[Labels, Labels]], classes: int) -> float:
        """The headline metric alone, which a task may find faster than `score` finds them all."""
        return self.score(pairs, classes).headline

    @abstractmethod
    def score(self, pairs: Iterable[tuple[Labels, Labels]], classes: int) -> Score:
        """From each image's labels and prediction."""

    @abstractmethod
    def confident(self, predicted: Labels, confidence: float) -> Labels:
        """Without the objects of a lower confidence."""

    @abstractmethod
    def renumbered(self, labels: Labels, numbers: Sequence[int | None]) -> Labels:
        """With class n as `numbers[n]`. None makes it background."""

    @abstractmethod
    def measured(self, labels: Labels, classes: int) -> np.ndarray:
        """Each class's number of objects, or for masks its fraction of the pixels."""

    @abstractmethod
    def annotation(self, labels: Labels, size: Size, classes: Sequence[Category]) -> Annotation:
        """A prediction as separate objects, for a label format's writer."""

    @abstractmethod
    def draw(
        self, canvas: np.ndarray, labels: Labels, colours: np.ndarray, names: Sequence[str] = ()
    ) -> None:
        """Paints labels on to a uint8 picture of their size, in a colour for each class."""

    @abstractmethod
    def outline(self, canvas: np.ndarray, labels: Labels) -> None:
        """Outlines labels in white."""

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
        """One image's prediction files. `classes` are the model's, and `listed` the user's.

        The record holds any rows for COCO results: class index, score, left, top, width, height.
        """
