"""A dataset's labels once they are read, and the choice among several formats of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import merge_categories
from gapkit.annotations.geometry import Size
from gapkit.errors import BadFile
from gapkit.formats.labels.base import INSTANCES, MASK_LAYERS, LabelSet
from gapkit.tasks.base import Task
from gapkit.tasks.registry import TASKS


def _best(name: str, sets: Sequence[LabelSet]) -> list[LabelSet]:
    """Labels come before predictions, named classes before numbers, and then YOLO or the fullest.

    Files of the same format that have no class in common add to one another.
    """

    def rank(labels: LabelSet) -> tuple:
        unnamed = not any(category.name for category in labels.categories)
        count = len(labels.annotations.get(name, Annotation()).instances)
        return labels.predicted, unnamed, labels.format != "yolo", -count

    first, *others = sorted(sets, key=rank) if sets[1:] else sets
    chosen = [first]
    for labels in others:
        taken = {str(category) for earlier in chosen for category in earlier.categories}
        alike = (labels.format, labels.predicted) == (first.format, first.predicted)
        chosen += [labels] * (alike and taken.isdisjoint(map(str, labels.categories)))
    return chosen


def combined(sets: Sequence[LabelSet]) -> LabelSet | None:
    """One label set from several of a kind, with the best labels of each image."""
    if len(sets) < 2:
        return next(iter(sets), None)
    by_image = defaultdict(list)
    for labels in sets:
        for name in [*labels.annotations, *labels.errors]:
            by_image[name].append(labels)
    chosen = {name: _best(name, candidates) for name, candidates in by_image.items()}
    counts = Counter(labels for best in chosen.values() for labels in best)
    if len(used := [labels for labels, _ in counts.most_common()]) < 2:
        return next(iter(used), sets[0])
    kind = used[0].kind
    renamed = merge_categories(
        (c for labels in used for c in labels.categories), int(kind == MASK_LAYERS)
    )
    annotations, errors = {}, {}
    for name, best in chosen.items():
        if failed := [labels.errors[name] for labels in best if name in labels.errors]:
            errors[name] = failed[0]
            continue
        parts = [labels.annotations[name] for labels in best]
        instances = [replace(found, extras=None) for part in parts for found in part.instances]
        annotations[name] = Annotation(instances, parts[0].masks).relabelled(renamed)
    categories = sorted({*renamed.values()}, key=lambda category: category.index or 0)
    formats = " and ".join(dict.fromkeys(labels.format for labels in used))
    return LabelSet(f"{formats}, merged", kind, categories, annotations, errors, used[0].ordered)


@dataclass(frozen=True, eq=False)
class DatasetLabels:
    sets: list[LabelSet]  # one for each format, or for each file that describes many images
    sizes: dict[str, Size]  # of the images that can be read, by name
    unreadable: list[BadFile]

    def without(self, names: Collection[str]) -> DatasetLabels:
        """Without the errors of images that are left out."""
        kept = [
            replace(s, errors={k: e for k, e in s.errors.items() if k not in names})
            for s in self.sets
        ]
        return replace(self, sets=kept)

    def of_kind(self, kind: str, usable: Callable[[LabelSet], bool] = bool) -> LabelSet | None:
        return combined([labels for labels in self.sets if labels.kind == kind and usable(labels)])

    def for_task(self, task: Task) -> LabelSet | None:
        """Labels that were drawn for the task come first: masks before outlines."""
        kinds = dict.fromkeys([task.label_kind, INSTANCES, MASK_LAYERS])
        return next(filter(None, (self.of_kind(kind, task.can_use) for kind in kinds)), None)

    def tasks(self) -> list[Task]:
        """Those that the labels can serve, with the one that they were drawn for first."""
        usable = [task for task in TASKS if any(map(task.can_use, self.sets))]
        drawn_for = (
            MASK_LAYERS if any(labels.kind == MASK_LAYERS for labels in self.sets) else INSTANCES
        )
        return sorted(usable, key=lambda task: task.label_kind != drawn_for)
