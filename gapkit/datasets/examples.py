"""Labelled images from several datasets, for one task and in one list of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import BACKGROUND, Category, name_key
from gapkit.annotations.geometry import Size
from gapkit.datasets.classes import Names, Vocabulary, agree
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.labels import DatasetLabels
from gapkit.errors import BadFile, GapkitError, unknown
from gapkit.formats.images.discovery import Sample
from gapkit.formats.labels.base import LabelSet
from gapkit.runs.files import fingerprint
from gapkit.runs.progress import SILENT, Progress
from gapkit.tasks.base import Task
from gapkit.tasks.registry import find_task, task_of


@dataclass(frozen=True, eq=False)
class Example:
    sample: Sample
    size: Size  # of the upright image, or of the tile
    truth: Any  # the whole image's labels, as its task keeps them
    whole: Size | None = None  # for a tile, the size of its image

    @classmethod
    def unlabelled(cls, sample: Sample, size: Size) -> Example:
        return cls(sample, size, Boxes.of())

    @property
    def task(self) -> Task:
        return task_of(self.truth)

    @cached_property
    def label_digest(self) -> str:
        return fingerprint(self.task.identity(self.truth))


@dataclass(frozen=True)
class Labelled:
    task: Task
    classes: list[str]  # by the index that examples use; for masks, the first is the background
    categories: list[Category]  # the user's whole list, with its own numbers and colours
    examples: list[list[list[Example]]]  # for each group, for each of its datasets
    unreadable: list[BadFile]
    # For each class of the first dataset, by its own name: the class that it became, if any.
    renamed: dict[str, str | None]

    def named(self, name: str) -> str | None:
        """The class that a recipe means, or None if it was left out."""
        known = {name_key(own): agreed for own, agreed in self.renamed.items()}
        known |= {name_key(agreed): agreed for agreed in self.classes}
        if name_key(name) in known:
            return name if name in self.classes else known[name_key(name)]
        if len(kept := set(filter(None, self.renamed.values()))) != 1:
            raise unknown("class in the recipe", name, self.renamed)
        return kept.pop()

    def own_names(self) -> dict[str, list[str]]:
        """For each class, its names in the first dataset."""
        return {
            name: [own for own, agreed in self.renamed.items() if agreed == name]
            for name in self.classes
        }


def pick_task(read: dict[Dataset, DatasetLabels], wanted: str | None) -> Task:
    """What the last datasets were drawn for, as the real ones come last, if the rest allow it."""
    asked, offers = find_task(wanted) if wanted else None, {}
    for dataset, labels in read.items():
        if not labels.sizes:
            raise GapkitError(f"{dataset.root}: no image could be read; {labels.unreadable[0]}")
        if not (offer := labels.tasks()):
            unread = "".join(f";{line[1:]}" for line in dataset.summary()[1:])
            raise GapkitError(f"{dataset.root}: no labels found{unread}")
        offers[dataset] = [task.name for task in offer]
    for name in [asked.name] if asked else list(offers.values())[-1]:
        if all(name in offer for offer in offers.values()):
            return find_task(name)
    having = ", ".join(
        f"{dataset.root} has {' and '.join(offer)}" for dataset, offer in offers.items()
    )
    raise GapkitError(
        f"{f'this needs {asked.name}' if asked else 'the labels differ in kind'}: {having}"
    )


def vocabulary_of(dataset: Dataset, labels: LabelSet, task: Task) -> Vocabulary:
    for error in labels.errors.values():
        raise error
    used = {
        category
        for annotation in labels.annotations.values()
        for category in annotation.categories()
    }
    listed = [task.category(category, labels) for category in labels.categories]
    return Vocabulary(
        str(dataset.root), listed, {task.category(c, labels) for c in used}, labels.ordered
    )


def examples_of(
    dataset: Dataset,
    labels: LabelSet,
    sizes: Mapping[str, Size],
    task: Task,
    names: Names,
    numbers: Mapping[str, int],
) -> list[Example]:
    """`names` holds the agreed name of each of its classes, and `numbers` each name's index."""
    renamed = {category: names[task.category(category, labels)] for category in labels.categories}
    index = {category: numbers[n] for category, n in renamed.items() if n and n in numbers}
    return [
        Example(sample, sizes[sample.name], task.truth(labels.annotations[sample.name], index))
        for sample in dataset.samples
        if sample.name in labels.annotations
    ]


def examples_from(
    groups: Sequence[Sequence[Dataset]],
    read: dict[Dataset, DatasetLabels],
    task_name: str | None = None,
    classes: Sequence[str] = (),
) -> Labelled:
    """As `read_examples`, from labels that have been read."""
    task = pick_task(read, task_name)
    sets = {dataset: found for dataset, labels in read.items() if (found := labels.for_task(task))}
    vocabularies = [
        [vocabulary_of(dataset, sets[dataset], task) for dataset in group] for group in groups
    ]
    agreed = agree(vocabularies, [classes] if isinstance(classes, str) else classes)
    ground = next((str(category) for category in agreed.listed if category.background), BACKGROUND)
    names = [ground] * task.first_object + agreed.names
    numbers = {name: index for index, name in enumerate(agreed.names, task.first_object)}

    examples = [
        [
            examples_of(dataset, sets[dataset], read[dataset].sizes, task, table, numbers)
            for dataset, table in zip(group, tables, strict=True)
        ]
        for group, tables in zip(groups, agreed.by_folder, strict=True)
    ]
    renamed = {str(category): name for category, name in agreed.by_folder[0][0].items()}
    unreadable = [error for labels in read.values() for error in labels.unreadable]
    return Labelled(task, names, agreed.listed, examples, unreadable, renamed)


def read_examples(
    groups: Sequence[Sequence[Dataset]],
    task: str | None = None,
    classes: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Labelled:
    """Reads and checks every label. A group is one set, such as a domain and its test folder."""
    read = {dataset: dataset.read_labels(progress) for group in groups for dataset in group}
    found = examples_from(groups, read, task, classes)
    for dataset, examples in zip(chain(*groups), chain(*found.examples), strict=True):
        if others := len(dataset.labelled() & read[dataset].sizes.keys()) - len(examples):
            progress.say(
                f"{dataset.root}: {others} images have labels, but none for {found.task.name}"
            )
    return found
