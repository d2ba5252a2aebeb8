"""One real domain, as a search sees it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from gapkit.augment.camera.pipeline import to_display
from gapkit.augment.stages import Stage
from gapkit.datasets.duplicates import distinct
from gapkit.datasets.holdout import Picture, hashes_of
from gapkit.features.extractor import FeatureExtractor, ImageView, checked
from gapkit.features.feature_set import MIN_FOR_VERDICT, STATISTICS, Features, views
from gapkit.features.statistics import picture_statistics
from gapkit.gap.distances import units
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.searches.compression import jpeg_stage, on_grid
from gapkit.searches.patch_grid import sample_patches

EMBEDDED = 40


@dataclass(frozen=True)
class Target:
    features: Features
    units: np.ndarray
    mosaics: np.ndarray  # (n, H, W, 3) uint8: a sample of each image's colours
    jpeg: Stage | None  # the compression that shows at the working size
    examples: Features  # of the embedded images

    @classmethod
    def of(
        cls, pictures: list[Picture], extractor: FeatureExtractor, progress: Progress
    ) -> "Target":
        # Each tile of an image counts, as a search may have no other image.
        count = len(distinct(hashes_of(pictures)))
        few = count < MIN_FOR_VERDICT
        spaced = np.unique(np.linspace(0, len(pictures) - 1, EMBEDDED).round().astype(int))
        shots = [ImageView.plain(pictures[index].sample) for index in spaced]
        described = dict(zip(shots, checked(extractor.describe(shots, progress)), strict=True))
        embedded = extractor.pooled(described, True, progress)
        embeddings, examples = embedded.embeddings, embedded.only(lambda _: True)
        shown = [to_display(picture.pixels) for picture in pictures]
        jpeg = jpeg_stage(list(map(on_grid, shown, (one.sample.window for one in pictures))))
        shown = [view for pixels in shown for view in views(pixels)] if few else shown
        statistics = np.stack(
            list(parallel_map(lambda one: picture_statistics(one, extractor.device), shown))
        )
        unit = units(Features(statistics, embeddings, count))
        statistics = _widened(statistics, unit[: len(STATISTICS)]) if few else statistics
        mosaics = np.stack(
            [sample_patches(pixels, str(index)) for index, pixels in enumerate(shown)]
        )
        return cls(Features(statistics, embeddings, count), unit, mosaics, jpeg, examples)


def _widened(statistics: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Spread out to the prior, or the search would make every render match one photograph."""
    quantiles = ndtri((np.arange(32) + 0.5) / 32)[:, None]
    return (statistics.mean(0) + quantiles * spread).clip(0).astype(np.float32)
