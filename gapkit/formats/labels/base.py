"""What a label format provides: a reader that detects and reads it, and perhaps a writer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from gapkit.annotations.annotation import Annotation, Instance
from gapkit.annotations.categories import Category, merge_categories, name_key
from gapkit.annotations.geometry import Size
from gapkit.annotations.masks import MaskLayer
from gapkit.errors import BadFile, GapkitError, first_line
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import orientation_of
from gapkit.formats.labels.class_lists import ClassList
from gapkit.formats.limits import check_pixel_count
from gapkit.runs.progress import Progress

INSTANCES, MASK_LAYERS = "instances", "masks"  # the two kinds of label
Files = dict[str, bytes | str]  # by their path in the output
Images = Mapping[str, tuple[Sample, Size]]  # by name, each with its upright size


class BadLabel(BadFile):
    """A label that does not fit its image. `apply` skips that image and goes on."""


def check_frame(size: Size, drawn_on: Size, label: Path, image: Path | None = None) -> Size:
    """A label may be drawn at another scale than its image, but not in another shape."""
    (width, height), (old_width, old_height) = size, drawn_on
    check_pixel_count(label, *drawn_on)
    rounding = 2 * max(width + height, old_width + old_height)
    if min(drawn_on) <= 0 or abs(width * old_height - height * old_width) > rounding:
        cause = (
            f"drawn on a frame of {old_width}x{old_height}, another shape than its upright image"
        )
        if image and orientation_of(image) > 4:
            cause += f"; {image.name} has an EXIF rotation, which the labelling tool may not apply"
        raise BadLabel(label, cause)
    return drawn_on


def stated_frame(sample: Sample, size: Size, width: Any, height: Any, label: Path) -> Size:
    """The frame that a label file states, or the image's own where it states none."""
    stated = round(float(width or 0)), round(float(height or 0))
    return check_frame(size, stated, label, sample.path) if all(stated) else size


@contextmanager
def parsing(path: Path, place: str = "") -> Iterator[None]:
    """Turns a missing field or a value of the wrong type into one error that names the file."""
    prefix = f"{place}: " * bool(place)
    try:
        yield
    except BadFile:
        raise
    except GapkitError as error:
        raise BadFile(path, f"{prefix}{error}") from error
    except KeyError as error:
        raise BadFile(path, f"{prefix}a record lacks {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError, EOFError) as error:
        raise BadFile(path, f"{prefix}a record is malformed ({first_line(error)})") from error


@dataclass(frozen=True, eq=False)
class LabelSet:
    """The labels of one format in one dataset."""

    format: str
    kind: str
    categories: list[Category]  # in the set's own order
    annotations: dict[str, Annotation]  # by the image's name
    errors: dict[str, BadFile] = field(default_factory=dict)
    ordered: bool = True  # whether the files number the classes, and not the alphabet
    predicted: bool = False  # whether its objects have confidences
    header: Any = None  # what its own writer needs to write it again as it was

    @property
    def instances(self) -> list[Instance]:
        return [found for annotation in self.annotations.values() for found in annotation.instances]

    @property
    def is_outlined(self) -> bool:
        return self.kind == INSTANCES and all(instance.outline for instance in self.instances)


class AnnotationReader(ABC):
    """One format's labels in one dataset. Detecting them is quick; reading them may not be."""

    format: ClassVar[str]
    kind: ClassVar[str] = INSTANCES

    def __init__(self, files: DatasetFiles) -> None:
        """Claims the files of this format, and fills `sources`."""
        self.files = files
        self.sources: dict[str, Any] = {}  # by image name: whatever `read` needs for that image

    @classmethod
    def detect(cls, files: DatasetFiles) -> Sequence[Self]:
        return [cls(files)]

    @abstractmethod
    def read(self, images: Images, progress: Progress) -> LabelSet:
        """The labels of these images, all of which are in `sources`."""

    def resolve(self, written: Sequence[str], path: Path) -> dict[str, int]:
        """For a file that names its images: the row of each. The file is claimed if it has any."""
        rows = self.files.pairing.resolve(written, path)
        found = {written[row] for row in rows.values()}
        missing = [name for name in written if name not in found]
        if rows:
            self.files.claimed.add(path)
        if rows and missing and path.is_relative_to(self.files.root):
            absent = f"{len(missing)} images that are not here, such as {missing[0]}"
            self.files.note(f"{path.name} names {absent}")
        elif missing and not rows:
            self.files.passed_over[path] = f"it names no image here, but such as {missing[0]}"
        return {sample.name: row for sample, row in rows.items()}


def numbered(used: Iterable[Category], declared: Sequence[Category]) -> dict[Category, Category]:
    """Numbers classes that only have names: the declared ones, then the rest by alphabet."""
    exact = {category.name: category for category in declared}
    alike = {name_key(str(category)): category for category in reversed(declared)}
    index, found = max((category.index or 0 for category in declared), default=-1) + 1, {}
    for category in sorted({*used} - {*declared}, key=lambda c: (name_key(str(c)), str(c))):
        if (key := name_key(str(category))) not in alike:
            alike[key], index = replace(category, index=index), index + 1
        found[category] = exact.get(category.name) or alike[key]
    return {category: category for category in declared} | found


class InstanceReader(AnnotationReader):
    """For formats that list objects image by image, with their classes by name."""

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        self.left_out: Counter[str] = Counter()  # shapes that are not read, by description
        self.class_list: ClassList | None = None

    def declared(self) -> list[Category]:
        """The classes that the set lists, in its order. It is called after `annotation`."""
        return []

    @abstractmethod
    def annotation(self, source: Any, sample: Sample, size: Size) -> Annotation: ...

    def read(self, images: Images, progress: Progress) -> LabelSet:
        found, errors = {}, {}
        self.left_out.clear()
        for name, (sample, size) in progress.track_if_slow(
            "reading labels", images.items(), len(images)
        ):
            try:
                found[name] = self.annotation(self.sources[name], sample, size)
            except BadFile as error:
                errors[name] = error
        for description, count in self.left_out.items():
            self.files.note(f"{count} {self.format} shapes {description} are not read")
        used = {category for annotation in found.values() for category in annotation.categories()}
        declared = self.class_list.order_of(used) if self.class_list else self.declared()
        renamed = numbered(used, declared)
        if len(renamed) > len(declared):
            found = {name: annotation.relabelled(renamed) for name, annotation in found.items()}
        categories = list(dict.fromkeys(renamed.values()))
        return LabelSet(self.format, INSTANCES, categories, found, errors, bool(declared))


class ListedMaskReader(AnnotationReader):
    """For renderers that list, with each mask, the class of each of its values."""

    kind = MASK_LAYERS

    @abstractmethod
    def layer(self, source: Any, sample: Sample, size: Size) -> MaskLayer: ...

    def read(self, images: Images, progress: Progress) -> LabelSet:
        found, errors = {}, {}
        for name, (sample, size) in progress.track_if_slow(
            "reading masks", images.items(), len(images)
        ):
            try:
                found[name] = Annotation(masks=[self.layer(self.sources[name], sample, size)])
            except BadFile as error:
                errors[name] = error
        used = {category for own in found.values() for category in own.categories()}
        ordered = all(category.background or category.index for category in used)
        listed = sorted(
            used, key=lambda c: (not c.background, c.index or 0, name_key(str(c)), c.colour or 0)
        )
        renamed = merge_categories(listed, first=1)
        found = {name: annotation.relabelled(renamed) for name, annotation in found.items()}
        return LabelSet(
            self.format, MASK_LAYERS, [*dict.fromkeys(renamed.values())], found, errors, ordered
        )


@dataclass(frozen=True)
class Encoded:
    """One image's labels: files of its own, or a record for a file of the whole set."""

    files: Files = field(default_factory=dict)
    record: Any = None


class AnnotationWriter(ABC):
    """Writes one label set. `encode` may run on any thread or node, so it changes no state."""

    kind: ClassVar[str] = INSTANCES

    def __init__(self, labels: LabelSet, task: str | None = None) -> None:
        """`task` asks for `boxes` or `masks` where the format can hold either."""
        self.categories, self.header, self.task = labels.categories, labels.header, task
        self.losses: list[str] = []  # a line for each thing that the format cannot hold

    def note_losses(self, instances: Collection[Instance], kept: Collection[str]) -> None:
        counts = {
            "outlines": sum(instance.outline is not None for instance in instances),
            "keypoints": sum(instance.keypoints is not None for instance in instances),
        }
        for part, count in counts.items():
            if count and part not in kept:
                self.losses.append(f"the {part} of {count} objects are left out")

    @abstractmethod
    def encode(self, annotation: Annotation, image: str, size: Size) -> Encoded:
        """`image` is the image's path under `images/`."""

    def dataset_settings(self) -> dict[str, Any]:
        """What it adds to `data.yaml`."""
        return {}

    def finish(self, records: Sequence[Any]) -> Files:
        """The files of the whole set."""
        return {}


def label_path(folder: str, image: str, suffix: str) -> str:
    return f"{folder}/{image.rpartition('.')[0]}{suffix}"
