"""Which real images to label: the few that stand best for all the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.datasets.dataset import Dataset
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.features.extractor import Description, FeatureExtractor, ImageView
from gapkit.features.feature_set import DEFAULT_BACKBONE, DEFAULT_LIMIT, STATISTICS, Features
from gapkit.formats.images.discovery import Sample
from gapkit.formats.limits import DEFAULT_SIZE, check_size
from gapkit.gap.distances import units
from gapkit.runs.files import PathLike
from gapkit.runs.progress import SILENT, Progress

# More candidates would only take longer, and the distances between them must fit in memory.
CANDIDATES_A_SHOT, MOST_CANDIDATES = 32, 4096
STATISTICS_SHARE = 0.5  # of the embedding's weight


@dataclass(frozen=True)
class Selection:
    images: list[dict]  # in the order in which to label them: `path`, and how many it `stands_for`
    candidates: int
    skipped: list[str]

    def to_dict(self) -> dict:
        return dict(vars(self))


def _distances(features: Features) -> np.ndarray:
    unit = units(features)
    looks = (
        features.statistics / unit[: len(STATISTICS)] * STATISTICS_SHARE / len(STATISTICS) ** 0.5
    )
    points = np.hstack([looks, features.embeddings / unit[-1]])
    points = (points - points.mean(0)).astype(np.float32)
    lengths = np.square(points).sum(1)
    return np.sqrt((lengths[:, None] + lengths - 2 * points @ points.T).clip(0))


def cover(features: Features, count: int) -> tuple[list[int], list[int]]:
    """Each next image is the one that brings the others nearest to a chosen one.

    Also gives the number of images that each is the nearest to.
    """
    distances, chosen = _distances(features), list[int]()
    nearest = np.full(len(distances), np.inf, np.float32)
    for _ in range(count):
        left = np.minimum(distances, nearest).sum(1)
        left[chosen] = np.inf
        chosen.append(int(left.argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen, np.bincount(distances[chosen].argmin(0), minlength=count).tolist()


def select_among(
    samples: Sequence[Sample], count: int, extractor: FeatureExtractor, progress: Progress
) -> tuple[dict[Sample, int], list[BadFile]]:
    some = spaced(samples, min(max(CANDIDATES_A_SHOT * count, DEFAULT_LIMIT), MOST_CANDIDATES))
    rows = extractor.describe([ImageView.plain(sample) for sample in some], progress)
    good = {
        sample: row.rows
        for sample, row in zip(some, rows, strict=True)
        if isinstance(row, Description)
    }
    if count > len(good):
        raise GapkitError(f"cannot select {count} of {len(good)} readable images")
    chosen, weights = cover(Features.from_rows(list(good.values())), count)
    selected = dict(zip(map(list(good).__getitem__, chosen), weights, strict=True))
    return selected, [row for row in rows if isinstance(row, BadFile)]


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
    """Pick the `shots` images that best cover the folder. Its test subfolders are left out."""
    check_between("shots", shots, 1, 1000)
    check_size(size)
    folder = Dataset.open(real)
    folder.describe(progress)
    tests = set(folder.own_tests)
    samples = [sample for sample in folder.samples if sample not in tests]
    chosen, bad = select_among(
        samples, shots, FeatureExtractor(size, backbone, weights, device), progress
    )
    for error in bad:
        progress.say(f"skipped {error}")
    images = [{"path": str(one.path), "stands_for": count} for one, count in chosen.items()]
    return Selection(images, sum(chosen.values()), list(map(str, bad)))
