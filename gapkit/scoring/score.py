"""Scoring any model that `predict` runs, on a labelled folder."""

from collections.abc import Sequence
from dataclasses import replace

from gapkit.annotations.categories import Category
from gapkit.annotations.frame import Labels
from gapkit.datasets import leaks
from gapkit.datasets.classes import Vocabulary, agree
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import ImageSignature, signatures
from gapkit.datasets.examples import Example, examples_of, pick_task, vocabulary_of
from gapkit.datasets.metadata import Metadata, refuse_without_metadata
from gapkit.deployment.predictor import Predictor
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.limits import DEFAULT_SIZE
from gapkit.models.checkpoint import Checkpoint, LoadedModel
from gapkit.models.evaluator import Evaluator
from gapkit.runs.files import PathLike
from gapkit.runs.progress import SILENT, Progress
from gapkit.scoring.analysis import Analysis, Groups
from gapkit.scoring.results import Scored
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD


def _test_set(folder: PathLike, progress: Progress) -> Dataset:
    """As in `train`: the `test` split if the folder has splits, or else its `val` split."""
    dataset = Dataset.open(folder, is_test=True)
    dataset.describe(progress)
    labelled = dataset.labelled()
    for split in ("test", "val"):
        members = [s for s in dataset.samples if s.split == split and s.name in labelled]
        if members and any(sample.split != split for sample in dataset.samples):
            progress.say(f"Scoring the {len(members)} labelled images of its {split} split")
            return dataset.only(members)
    return dataset


def _examples(
    model: LoadedModel, source: str, dataset: Dataset, chosen: Sequence[str], progress: Progress
) -> tuple[list[Example], list[Category], list[int | None], list[BadFile]]:
    """Match the model's classes with the test set's, as two datasets' are matched.

    Returns the examples, their classes, the index of each of the model's, and unreadable images.
    """
    read = dataset.read_labels(progress)
    task, (own, listed) = pick_task({dataset: read}, model.task), model.numbering
    labels = read.for_task(task)
    assert labels
    # A class that is named by its number is matched by it.
    plain = {c: replace(c, name=None) if c.name == str(c.index) else c for c in listed}
    ours = Vocabulary(source, [*plain.values()], {plain[c] for c in own if not c.background})
    theirs = vocabulary_of(dataset, labels, task)
    agreed = agree([[ours], [theirs]], chosen, first_may_have_more=True)
    [[our_names], [their_names]] = agreed.by_folder
    colours = {str(category): category.colour for category in agreed.listed}
    names = model.classes[: task.first_object] + agreed.names
    numbers = {name: index for index, name in enumerate(agreed.names, task.first_object)}
    examples = examples_of(dataset, labels, read.sizes, task, their_names, numbers)
    renumbered = [numbers.get(our_names[plain[category]] or "") for category in own]
    classes = [Category(name, colour=colours.get(name)) for name in names]
    return examples, classes, renumbered, read.unreadable


def _groups(path: PathLike | None, by: Sequence[str], examples: Sequence[Example]) -> Groups:
    """Group by the columns of `by` together, or else by each that has a few distinct values."""
    by, samples = [by] if isinstance(by, str) else by, [example.sample for example in examples]
    if not path:
        refuse_without_metadata("--by", by)
        return {}
    table = (metadata := Metadata(path, samples)).table

    def values(columns: Sequence[str]) -> list[str]:
        return [", ".join(key) for key in metadata.keys(samples, columns).values()]

    if by:
        return {", ".join(map(table.column, by)): values(by)}
    rows = [row for sample in samples for row in metadata.rows(sample).values()]
    full = [c for c in table.columns if c != metadata.key and all(row[c] for row in rows)]
    groups = {c: v for c in full if 1 < len({*(v := values([c]))}) <= max(len(samples) // 2, 2)}
    if not groups:
        raise BadFile(table.path, "no column puts the images in a few groups; name one with --by")
    return groups


def score(
    model: PathLike,
    test: PathLike,
    *,
    metadata: PathLike | None = None,
    by: Sequence[str] = (),
    classes: Sequence[str] = (),
    size: int | None = None,
    tile: bool | None = None,
    evaluator: str | Evaluator | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Scored:
    """Score a model on labelled images, and trace its errors to classes, sizes and conditions.

    Args:
        model: What `train` wrote or its run folder, or a checkpoint of ultralytics or
            segmentation-models-pytorch (smp).
        test: A folder of labelled images. If it has splits, its `test` or else its `val` is scored.
        metadata: A CSV file with a row for each image, for scores by group.
        by: The columns of `metadata` whose values together make a group. By default each column
            that has a few distinct values, in turn.
        classes: The classes to keep. `NAME=OTHER,OTHER` renames or merges those of the model and
            of the labels. By default all, matched by name.
        size: The working size, as a long side in pixels. By default that of its training.
        tile: Predict on tiles of `size` at native resolution. By default as the model was trained.
        evaluator: For bare smp weights, the network, such as `unet:resnet34`. For a model of
            your own evaluator that is not installed, `FILE.py:CLASS` or an `Evaluator`.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The metrics, the errors and advice. `gapkit.report` draws them.

    Raises:
        GapkitError: If the model cannot be loaded, the labels or their classes do not suit it, or
            it was trained on a test image.

    Example:
        >>> scored = gapkit.score("model", "photographs")
        >>> scored.images, 0 <= scored.scores["map50"] <= 1
        (12, True)
    """
    checkpoint, dataset = Checkpoint(model, evaluator), _test_set(test, progress)
    predictor = Predictor(checkpoint, CONFIDENCE_THRESHOLD, size, tile, device)
    chosen = [classes] if isinstance(classes, str) else classes
    examples, categories, numbers, unreadable = _examples(
        predictor.loaded, str(checkpoint.path), dataset, chosen, progress
    )
    stored, paths = checkpoint.stored, [example.sample.path for example in examples]
    checked = signatures(paths, stored.size if stored else DEFAULT_SIZE)
    found = list(progress.track("checking", checked, len(paths)))
    skipped = [str(bad) for bad in [*unreadable, *found] if isinstance(bad, BadFile)]
    for line in skipped:
        progress.say(f"skipped {line}")
    if not (readable := {s.path: s for s in found if isinstance(s, ImageSignature)}):
        raise GapkitError(f"no labelled image could be read; {skipped[-1]}")
    if stored:
        use = f"the training of {checkpoint.path}"
        leaks.refuse_test_copies([*readable.values()], stored.trained_on, use)
    examples = [example for example in examples if example.sample.path in readable]

    def predict(example: Example) -> Labels:
        return example.task.renumbered(predictor.inference.on_example(example), numbers)

    groups = _groups(metadata, by, examples)
    _, scored = Analysis(predict, categories, examples, groups, predictor.map).run(progress)
    return replace(scored, skipped=skipped)
