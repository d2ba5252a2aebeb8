"""Running a model on test images once, for its metrics and the analysis of its errors."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from gapkit.annotations.categories import BACKGROUND, Category
from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import size_of
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.formats.names import natural_order
from gapkit.runs.progress import Progress
from gapkit.scoring.advice import advice
from gapkit.scoring.results import Row, Scored
from gapkit.tasks.error_analysis import THRESHOLDS, Curves
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD, Score, class_mean, plain_number, ratio

if TYPE_CHECKING:
    from gapkit.tasks.base import Task

WORST_IMAGES, PICTURE_PX, JPEG_QUALITY = 6, 720, 82
DRAWS, MAX_BLOCKS = 500, 100  # of the bootstrap; neighbouring images share a block

Groups = Mapping[str, Sequence[str]]  # for each metadata column, the value of each example


def _interval(score: Score, images: int) -> list[float] | None:
    count = min(images, MAX_BLOCKS)
    weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, DRAWS)
    blocks = np.arange(images) * count // images
    parts = np.array_split(weights, 10)  # All draws of a large set at once would fill the memory.
    draws = np.concatenate([class_mean(score.resampled(part, blocks)) for part in parts])
    if images < 2 or np.isnan(draws).all():
        return None
    return np.nanpercentile(draws, [2.5, 97.5]).tolist()


def _precision_and_recall(confusion: np.ndarray) -> np.ndarray:
    """(2, classes), with the background first."""
    return ratio(confusion.diagonal(), np.stack([confusion.sum(0), confusion.sum(1)]))


def _by_group(score: Score, errors: np.ndarray, groups: Groups) -> Iterator[Row]:
    metric = next(iter(score.by_class))
    for column, values in groups.items():
        places = {value: n for n, value in enumerate(sorted({*values}, key=natural_order))}
        members = np.array([places[value] for value in values])
        means = class_mean(score.resampled(np.eye(len(places)), members))
        for value, place in places.items():
            own = errors[members == place]
            row = {"column": column, "value": value, "images": len(own)}
            yield row | {metric: plain_number(means[place]), "errors": float(own.mean())}


def _curve_rows(curves: Curves, classes: Sequence[str]) -> tuple[Row, Row]:
    """Return the curves of the labelled classes, and the threshold with the best mean F1."""
    by_class = {
        name: {kind: [*map(plain_number, v[:, n].round(4))] for kind, v in vars(curves).items()}
        for n, name in enumerate(classes)
        if not np.isnan(curves.recall[0, n])
    }
    f1, usual = np.nan_to_num(curves.mean_f1), THRESHOLDS.searchsorted(CONFIDENCE_THRESHOLD)
    # Of equal thresholds, the middle one has the most room on both sides.
    best = (tied := np.flatnonzero(f1 == f1.max()))[len(tied) // 2]
    threshold = {"confidence": THRESHOLDS[best], "f1": f1[best], "default_f1": f1[usual]}
    plain = {name: float(value) for name, value in threshold.items()}
    return {"thresholds": THRESHOLDS.tolist(), "classes": by_class}, plain


@dataclass(frozen=True)
class Analysis:
    predict: Callable[[Example], Labels]  # at the image's own size, in `classes`
    classes: Sequence[Category]
    examples: Sequence[Example]
    groups: Groups = field(default_factory=dict)
    map: Callable = map

    @property
    def task(self) -> Task:
        return self.examples[0].task

    def _pair(self, example: Example) -> tuple[Labels, Labels]:
        return self.task.at_size(example.truth, example.size), self.predict(example)

    def _pictures(self, example: Example) -> list[str]:
        from gapkit.augment.camera.pipeline import to_display

        task, names, files = self.task, list(map(str, self.classes)), []
        picture, (truth, predicted) = (
            to_display(load_image(example.sample, PICTURE_PX)),
            self._pair(example),
        )
        for labels in (truth, task.confident(predicted, CONFIDENCE_THRESHOLD)):
            shown = task.rescale(labels, example.size, size_of(picture))
            task.draw(canvas := picture.copy(), shown, task.colours(self.classes), names)
            files.append(base64.b64encode(jpeg_bytes(canvas, JPEG_QUALITY)).decode())
        return files

    def run(self, progress: Progress) -> tuple[Score, Scored]:
        task, names, count = self.task, list(map(str, self.classes)), len(self.examples)
        errors, wrong = task.error_analysis(len(names)), []
        rows = [BACKGROUND] * (1 - task.first_object) + names
        confusion = np.zeros((len(rows), len(rows)), int)

        def pairs() -> Iterator[tuple[Labels, Labels]]:
            for pair in progress.track("scoring", self.map(self._pair, self.examples), count):
                confusion[:] += (matrix := errors.add(*pair))
                mistakes = matrix.sum() - matrix.trace()
                wrong.append(mistakes / max(matrix.sum(), 1) if task.pixel_exact else mistakes)
                yield pair

        score = task.score(pairs(), len(names))
        by_class = (scores := score.to_dict(names)).pop("classes")
        for name, (precision, recall), total in zip(
            rows, _precision_and_recall(confusion).T, confusion.sum(1), strict=True
        ):
            if name in by_class:
                by_class[name].setdefault("precision", plain_number(precision))
                by_class[name].setdefault("recall", plain_number(recall))
                by_class[name][errors.unit] = int(total)
        curves, threshold = _curve_rows(c, names) if (c := errors.curves()) else (None, None)
        worst = [
            n for n in np.argsort(np.negative(wrong), kind="stable")[:WORST_IMAGES] if wrong[n]
        ]
        colours = (f"#{colour.tobytes().hex()}" for colour in task.colours(self.classes))
        scored = Scored(
            task.name,
            count,
            scores,
            _interval(score, count),
            by_class,
            errors.by_size(),
            list(_by_group(score, np.array(wrong), self.groups)),
            {"classes": rows, "unit": errors.unit, "counts": confusion.tolist()},
            curves,
            threshold if threshold and threshold["f1"] else None,
            [
                {"image": str(self.examples[n].sample.path), "errors": wrong[n].item()}
                for n in worst
            ],
            pictures=list(self.map(self._pictures, [self.examples[n] for n in worst])),
            colours=dict(list(zip(names, colours, strict=False))[task.first_object :]),
        )
        return score, replace(scored, advice=advice(scored))
