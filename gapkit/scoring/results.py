"""The result of `score`."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]

METRIC_TITLES = {"map50": "AP50", "map50_95": "AP50-95", "miou": "mIoU", "dice": "Dice"}
METRIC_TITLES["pixel_accuracy"] = "pixel accuracy"


@dataclass(frozen=True)
class Scored:
    """A model's accuracy on one test set, and where it errs. Metrics run from 0 to 1.

    Attributes:
        task: `boxes` or `masks`.
        images: The number of test images.
        scores: Each metric's mean over the classes, as `evaluate` computes it.
        interval: The 95% interval of the first metric, over the test images. None with one image.
        classes: For each class, its metrics and the `objects` or `pixels` that are labelled.
        sizes: The metrics of the smallest, the middle and the largest third of the objects.
        groups: With metadata, the metrics for each `value` of each `column`.
        confusion: The `classes`, the `unit`, and the `counts` with the true classes in rows.
        curves: For boxes, each class's `precision` and `recall` at each of the `thresholds`.
        threshold: For boxes, the `confidence` with the best `f1` on these images. It is only a
            suggestion, and enters no other figure.
        worst: The images with the most errors: each one's path as `image`, and its `errors`.
        advice: What to render or label next, a sentence each.
        skipped: A line for each image that could not be used, with the cause.

    Example:
        >>> scored = gapkit.score("model", "photographs")
        >>> list(scored.scores), scored.confusion["classes"]
        (['map50', 'map50_95', 'precision', 'recall'], ['background', 'fruit'])
    """

    task: str
    images: int
    scores: dict[str, float | None]
    interval: list[float] | None
    classes: dict[str, Row]
    sizes: list[Row]
    groups: list[Row]
    confusion: Row
    curves: Row | None
    threshold: Row | None
    worst: list[Row]
    advice: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    # For each of `worst`, its labels and its prediction as JPEG files in base64.
    pictures: list[list[str]] = field(default_factory=list, repr=False)
    colours: dict[str, str] = field(default_factory=dict, repr=False)  # of the classes in those

    @property
    def metric(self) -> str:
        """The name of the headline metric."""
        return next(iter(self.scores))

    def headline(self) -> str:
        """Return the headline metric as a sentence."""
        value, title = self.scores[self.metric], METRIC_TITLES[self.metric]
        images = f"{self.images} test image{'s' * (self.images != 1)}"
        if value is None:
            return f"No object is labelled in the {images}."
        ends = [f"{100 * end:.1f}" for end in self.interval or []]
        interval = f" (95% interval {' to '.join(ends)})" * bool(ends)
        return f"{title} is {100 * value:.1f}{interval} on {images}."

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return {k: v for k, v in vars(self).items() if k not in ("pictures", "colours")}
