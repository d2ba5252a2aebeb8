"""What gapkit reads in a folder, and what it does not."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import Category
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.labels import DatasetLabels
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import Sample
from gapkit.formats.labels.base import INSTANCES, MASK_LAYERS, LabelSet
from gapkit.runs.files import PathLike
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import SILENT, Progress

SHOWN = 12  # images on the page


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found in a folder.

    Attributes:
        folder: The folder that was read.
        images: The number of images whose headers can be read.
        labelled: How many of them have labels, or are backgrounds.
        backgrounds: How many have no label file, and count as showing no object.
        formats: The label formats that were found.
        classes: The class names in the set's own order, without the background.
        objects: The number of objects in each class. In masks, a connected region is one object.
        splits: The number of images in each of `train`, `val` and `test`.
        unread: A line for each file that is not used, with the reason.
        notes: How gapkit interpreted the set, where there was a choice.

    Example:
        >>> gapkit.inspect("renders").formats
        ['yolo']
    """

    folder: Path
    images: int
    labelled: int
    backgrounds: int
    formats: list[str]
    classes: list[str]
    objects: dict[str, int]
    splits: dict[str, int]
    unread: list[str]
    notes: list[str]
    # For the page: the classes by name, and some images with all of their labels.
    categories: dict[str, Category] = field(default_factory=dict, repr=False)
    shown: list[tuple[Sample, Annotation]] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        fields = {k: v for k, v in vars(self).items() if k not in ("categories", "shown")}
        return fields | {"folder": str(self.folder)}

    def headline(self) -> list[str]:
        """Return the counts and the notes as sentences."""
        formats = f" ({' and '.join(self.formats)})" * bool(self.formats)
        backgrounds = f", of which {self.backgrounds} are backgrounds with no label file"
        splits = ", ".join(f"{split} {count}" for split, count in self.splits.items())
        return [
            f"{self.folder}: {self.images} images, {self.labelled} labelled{formats}"
            + backgrounds * bool(self.backgrounds)
            + ".",
            *[f"Splits: {splits}."] * bool(splits),
            *(f"Note: {note}." for note in self.notes),
        ]


def _annotation(name: str, objects: LabelSet | None, masks: LabelSet | None) -> Annotation:
    """An image's objects and masks together."""
    first, second = (found.annotations.get(name) if found else None for found in (objects, masks))
    return Annotation(first.instances if first else (), second.masks if second else ())


def _count(annotation: Annotation) -> Counter[str]:
    if annotation.instances:
        return Counter(str(instance.category) for instance in annotation.instances)
    regions = (region for layer in annotation.masks for region in layer.regions())
    return Counter(str(category) for category, *_ in regions)


def inspect(dataset: PathLike, *, progress: Progress = SILENT) -> Inspection:
    """Read a folder as every command would, and account for each of its files.

    A bad label is listed under `unread`, and does not stop it.

    Args:
        dataset: A folder of images, with or without labels.
        progress: Receives progress.

    Returns:
        The counts of images, objects and splits, and every file that was passed over.
        `gapkit.report` turns it into a page of samples with their labels drawn.

    Raises:
        GapkitError: If the folder holds no image.

    Example:
        >>> found = gapkit.inspect("renders")
        >>> found.images, found.labelled, found.classes
        (12, 12, ['fruit'])
    """
    source = Dataset.open(dataset)
    try:
        read = source.read_labels(progress)
        errors = [*read.unreadable, *(e for found in read.sets for e in found.errors.values())]
        unread, backgrounds = source.unread(), source.contents.backgrounds
    except BadFile as error:  # A file that describes the whole set is damaged.
        read = DatasetLabels(
            [], dict.fromkeys((sample.name for sample in source.samples), (0, 0)), []
        )
        errors, unread, backgrounds = [error], {}, set()
    objects, masks = read.of_kind(INSTANCES), read.of_kind(MASK_LAYERS)
    sets = list(filter(None, [objects, masks]))
    samples = [sample for sample in source.samples if sample.name in read.sizes]
    labelled = [s for s in samples if any(s.name in found.annotations for found in sets)]
    annotations = [_annotation(sample.name, objects, masks) for sample in labelled]
    counts = Counter[str]()
    for counted in progress.track("counting", parallel_map(_count, annotations), len(labelled)):
        counts.update(counted)
    categories: dict[str, Category] = {}
    for category in (c for found in sets for c in found.categories if not c.background):
        categories.setdefault(str(category), category)
    lines = [*map(str, errors), *(f"{path}: {reason}" for path, reason in sorted(unread.items()))]
    pairs = list(zip(labelled, annotations, strict=True)) or [(s, Annotation()) for s in samples]
    return Inspection(
        folder=source.root,
        images=len(samples),
        labelled=len(labelled),
        backgrounds=len(backgrounds),
        formats=list(dict.fromkeys(found.format for found in read.sets)),
        classes=list(categories),
        objects={name: counts[name] for name in categories},
        splits=dict(Counter(sample.split for sample in samples if sample.split)),
        unread=list(dict.fromkeys(lines)),
        notes=list(source.files.notes),
        categories=categories,
        shown=list(spaced(pairs, SHOWN)),
    )
