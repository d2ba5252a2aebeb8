"""Choosing which real images to label: the few that best represent all the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.datasets.dataset import Dataset
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.features.extractor import FeatureExtractor, ImageFeatures, ImageView
from gapkit.features.feature_set import DEFAULT_BACKBONE, DEFAULT_LIMIT, STATISTICS, Features
from gapkit.formats.images.discovery import Sample
from gapkit.formats.limits import DEFAULT_SIZE, check_size
from gapkit.gap.distances import units
from gapkit.runs.files import PathLike
from gapkit.runs.progress import SILENT, Progress

# More candidates would only take longer, and the distances between them must fit in memory.
CANDIDATES_PER_SHOT, MAX_CANDIDATES = 32, 4096
STATISTICS_SHARE = 0.5  # of the embedding's weight


@dataclass(frozen=True)
class Selection:
    """What `select` picked.

    Attributes:
        images: The images in the order in which to label them. Each has its `path`, and under
            `stands_for` the number of candidates that are nearest to it, itself included.
        candidates: The number of images that were considered.
        skipped: A line for each image that could not be read, with the cause.

    Example:
        >>> selection = gapkit.select("photographs", shots=3, size=64)
        >>> selection.candidates, sum(image["stands_for"] for image in selection.images)
        (12, 12)
    """

    images: list[dict]
    candidates: int
    skipped: list[str]

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return dict(vars(self))


def _distances(features: Features) -> np.ndarray:
    unit = units(features)
    scaled = features.statistics / unit[: len(STATISTICS)]
    weighted = scaled * STATISTICS_SHARE / len(STATISTICS) ** 0.5
    points = np.hstack([weighted, features.embeddings / unit[-1]])
    points = (points - points.mean(0)).astype(np.float32)
    lengths = np.square(points).sum(1)
    return np.sqrt((lengths[:, None] + lengths - 2 * points @ points.T).clip(0))


def cover(features: Features, count: int) -> tuple[list[int], list[int]]:
    """Greedy k-medoids: each pick most reduces the total distance to the nearest picked image.

    Returns the picked indices, and the size of each one's cluster.
    """
    distances, chosen = _distances(features), list[int]()
    nearest = np.full(len(distances), np.inf, np.float32)
    for _ in range(count):
        totals = np.minimum(distances, nearest).sum(1)
        totals[chosen] = np.inf
        chosen.append(int(totals.argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen, np.bincount(distances[chosen].argmin(0), minlength=count).tolist()


def select_among(
    samples: Sequence[Sample], count: int, extractor: FeatureExtractor, progress: Progress
) -> tuple[dict[Sample, int], list[BadFile]]:
    """Pick `count` samples. Returns each with its cluster's size, and the unreadable files."""
    limit = min(max(CANDIDATES_PER_SHOT * count, DEFAULT_LIMIT), MAX_CANDIDATES)
    candidates = spaced(samples, limit)
    results = extractor.extract([ImageView.plain(sample) for sample in candidates], progress)
    good = {
        sample: result.rows
        for sample, result in zip(candidates, results, strict=True)
        if isinstance(result, ImageFeatures)
    }
    if count > len(good):
        raise GapkitError(f"cannot select {count} of {len(good)} readable images")
    chosen, sizes = cover(Features.from_rows(list(good.values())), count)
    readable = list(good)
    selected = {readable[index]: size for index, size in zip(chosen, sizes, strict=True)}
    return selected, [result for result in results if isinstance(result, BadFile)]


def select(
    real: PathLike,
    *,
    shots: int = 5,
    size: int = DEFAULT_SIZE,
    backbone: str = DEFAULT_BACKBONE,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Selection:
    """Pick the real images to label: those that best represent the rest of their folder.

    Images are compared by their embeddings and statistics, and picked greedily, so labelling can
    stop at any point in the list. Images in val and test splits are left out.

    Args:
        real: A folder of real images. It needs no labels.
        shots: The number of images to pick.
        size: The long side in pixels at which images are compared.
        backbone: The name of the timm model that embeds the images. By default DINOv2-S.
        weights: A local weights file for it. By default timm's are downloaded once.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. The default, `auto`, takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The picked images, in the order in which to label them.

    Raises:
        GapkitError: If the folder has fewer readable images than `shots`.

    Example:
        >>> selection = gapkit.select("photographs", shots=3, size=64)
        >>> len({image["path"] for image in selection.images})
        3
    """
    check_between("shots", shots, 1, 1000)
    check_size(size)
    dataset = Dataset.open(real)
    dataset.describe(progress)
    tests = set(dataset.test_samples)
    samples = [sample for sample in dataset.samples if sample not in tests]
    extractor = FeatureExtractor(size, backbone, weights, device)
    chosen, bad = select_among(samples, shots, extractor, progress)
    for error in bad:
        progress.say(f"skipped {error}")
    images = [{"path": str(sample.path), "stands_for": count} for sample, count in chosen.items()]
    return Selection(images, sum(chosen.values()), list(map(str, bad)))
