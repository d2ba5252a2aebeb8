"""Accuracy, the same for every evaluator, with the evidence from which it can be resampled."""

import io
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import IGNORE_INDEX

# Where precision and recall are read. It is fixed, as test images may set no threshold.
CONFIDENCE_THRESHOLD = 0.25
MAX_DETECTIONS = 100  # COCO's, for each image and class
RECALLS = np.linspace(0, 1, 101)
BOX_METRICS, MASK_METRICS = (
    ("map50", "map50_95", "precision", "recall"),
    ("miou", "dice", "pixel_accuracy"),
)


def ratio(part: Any, whole: Any) -> np.ndarray:
    """NaN where there is nothing to count."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(whole > 0, part / whole, np.nan)


def plain_number(value: Any) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def class_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, and over the classes that are present."""
    return ratio(np.nansum(values, -1), (~np.isnan(values)).sum(-1))


@dataclass(frozen=True, eq=False)
class Score:
    by_class: dict[str, np.ndarray]  # the headline metric comes first; NaN for an absent class
    evidence: dict[str, np.ndarray]

    @property
    def headline(self) -> float:
        return float(class_mean(next(iter(self.by_class.values()))))

    def to_dict(self, classes: Sequence[str]) -> dict[str, Any]:
        """Each metric's mean over the classes, and its values under `classes`."""
        means = {
            metric: plain_number(class_mean(values)) for metric, values in self.by_class.items()
        }
        each = {
            name: {metric: plain_number(values[index]) for metric, values in self.by_class.items()}
            for index, name in enumerate(classes)
        }
        return means | {"classes": each}

    def resampled(self, weights: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """(draws, classes) of the headline metric. Image i counts `weights[:, blocks[i]]` times."""
        members = np.eye(weights.shape[1])[blocks].T
        if "overlaps" in self.evidence:
            intersection, union = (weights @ (members @ part) for part in self.evidence["overlaps"])
            return ratio(intersection, union)
        images, classes, hits = self.evidence["detections"]
        totals = weights @ (members @ self.evidence["objects"])
        columns = []
        for category, total in enumerate(totals.T):
            in_class = classes == category
            columns.append(
                _average_precision(weights, blocks[images[in_class]], hits[in_class] > 0, total)
            )
        return np.column_stack(columns)


def _average_precision(
    weights: np.ndarray, blocks: np.ndarray, hits: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """COCO's 101-point AP for each row of weights, from detections in order of confidence."""
    seen = np.zeros((hits.sum() + 1, weights.shape[1]))
    np.add.at(seen, (np.cumsum(hits) - hits, blocks), 1)
    found, detected = weights[:, blocks[hits]].cumsum(1), weights @ seen[:-1].cumsum(0).T
    precision = np.pad(found / np.maximum(detected, 1), ((0, 0), (0, 1)))
    best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    recalls = found / np.maximum(totals, 1)[:, None]
    means = [top[row.searchsorted(RECALLS)].mean() for top, row in zip(best, recalls, strict=True)]
    return np.where(totals > 0, means, np.nan)


def _as_coco(images: Sequence[Boxes], classes: int, is_truth: bool) -> Any:
    from pycocotools.coco import COCO  # It is slow to import.

    annotations: list[dict] = []
    for image, boxes in enumerate(images):
        spans = np.hstack([boxes.corners[:, :2], boxes.sides]).tolist()
        for box, category, score in zip(spans, boxes.classes.tolist(), boxes.scores, strict=True):
            crowd = int(is_truth and not score)
            record = {"image_id": image, "category_id": category, "bbox": box, "score": score}
            record |= {"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": crowd}
            annotations.append(record)
    coco = COCO()
    ids = [[{"id": number} for number in range(count)] for count in (len(images), classes)]
    coco.dataset = {"images": ids[0], "categories": ids[1], "annotations": annotations}
    coco.createIndex()
    return coco


def score_boxes(
    pairs: Iterable[tuple[Boxes, Boxes]],
    classes: int,
    areas: tuple[float, float] = (0, np.inf),
    only_ap50: bool = False,
) -> Score:
    """From each image's labels and predictions, by pycocotools, for objects within `areas`."""
    from pycocotools.cocoeval import COCOeval

    def counts(truth: Boxes) -> np.ndarray:
        area = truth.sides.prod(1)
        counted = (truth.scores > 0) & (area >= areas[0]) & (area <= areas[1])
        return np.bincount(truth.classes[counted], minlength=classes)

    truths, predictions = zip(*pairs, strict=True)
    objects = np.array(list(map(counts, truths)))
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(
            _as_coco(truths, classes, True), _as_coco(predictions, classes, False), "bbox"
        )
        # COCO's limit would cap the recall of a crowded image.
        most = max(np.bincount(t.classes[t.scores > 0], minlength=1).max() for t in truths)
        limit = MAX_DETECTIONS if most <= MAX_DETECTIONS else 2 * int(most)
        scorer.params.maxDets, scorer.params.areaRng = [limit], [list(areas)]
        scorer.params.iouThrs = scorer.params.iouThrs[: 1 if only_ap50 else None]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, 0].mean(1)
    precision = np.where(precision < 0, np.nan, precision)
    rows = [
        (score, image["image_id"], image["category_id"], match > 0)
        for image in filter(None, scorer.evalImgs)
        for score, match, ignored in zip(
            image["dtScores"], image["dtMatches"][0], image["dtIgnore"][0], strict=True
        )
        if not ignored
    ]
    table = np.reshape(rows, (-1, 4))
    table = table[np.argsort(-table[:, 0], kind="stable")]
    detections, totals = table[:, 1:].T.astype(np.int32), objects.sum(0)
    _, confident, hits = detections[:, table[:, 0] >= CONFIDENCE_THRESHOLD]
    detected, found = (
        np.bincount(confident, counted, minlength=classes) for counted in (None, hits)
    )
    operating_precision = np.where(totals > 0, found / np.maximum(detected, 1), np.nan)
    values = precision[0], precision.mean(0), operating_precision, ratio(found, totals)
    return Score(
        dict(zip(BOX_METRICS, values, strict=True)), {"detections": detections, "objects": objects}
    )


def pixel_confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count the pixels of each true class, in rows, that were given each class."""
    cells = (truth.astype(np.uint16) * classes + predicted)[truth != IGNORE_INDEX]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def score_masks(pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> Score:
    """From each image's true and predicted classes, with the pixels of all images pooled."""
    counts = []
    for truth, predicted in pairs:
        matrix = pixel_confusion(truth, predicted, classes)
        intersection = matrix.diagonal()
        counts.append(
            [
                intersection,
                matrix.sum(0) + matrix.sum(1) - intersection,
                np.full(classes, matrix.sum()),
            ]
        )
    by_image = np.swapaxes(counts, 0, 1)
    intersection, union, pixels = by_image.sum(1)
    accuracy = np.where(union > 0, ratio(pixels - union + intersection, pixels), np.nan)
    values = ratio(intersection, union), ratio(2 * intersection, union + intersection), accuracy
    return Score(dict(zip(MASK_METRICS, values, strict=True)), {"overlaps": by_image[:2]})
