"""What a search aims at: the features, colours and JPEG quality of one real domain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from gapkit.augment.camera.pipeline import to_display
from gapkit.augment.stages import Stage
from gapkit.datasets.duplicates import distinct
from gapkit.datasets.holdout import LoadedImage, hashes_of
from gapkit.features.extractor import FeatureExtractor, ImageView, raise_if_bad
from gapkit.features.feature_set import MIN_FOR_VERDICT, STATISTICS, Features, with_corner_crops
from gapkit.features.statistics import picture_statistics
from gapkit.gap.distances import units
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress
from gapkit.searches.compression import jpeg_stage, on_grid
from gapkit.searches.patch_grid import sample_patches

MAX_EMBEDDED = 40


@dataclass(frozen=True)
class Target:
    features: Features
    units: np.ndarray
    patch_grids: np.ndarray  # (n, H, W, 3) uint8: a sample of each image's colours
    jpeg: Stage | None  # the compression that shows at the working size
    examples: Features  # of the embedded images

    @classmethod
    def of(
        cls, pictures: list[LoadedImage], extractor: FeatureExtractor, progress: Progress
    ) -> Target:
        # Each tile of an image counts, as a search may have no other image.
        count = len(distinct(hashes_of(pictures)))
        few = count < MIN_FOR_VERDICT
        indices = np.unique(np.linspace(0, len(pictures) - 1, MAX_EMBEDDED).round().astype(int))
        views = [ImageView.plain(pictures[index].sample) for index in indices]
        extracted = dict(zip(views, raise_if_bad(extractor.extract(views, progress)), strict=True))
        embedded = extractor.pooled(extracted, True, progress)
        embeddings, examples = embedded.embeddings, embedded.only(lambda _: True)
        images = [to_display(picture.pixels) for picture in pictures]
        windows = [picture.sample.window for picture in pictures]
        jpeg = jpeg_stage(list(map(on_grid, images, windows)))
        images = [crop for image in images for crop in with_corner_crops(image)] if few else images
        rows = parallel_map(lambda image: picture_statistics(image, extractor.device), images)
        statistics = np.stack(list(rows))
        unit = units(Features(statistics, embeddings, count))
        statistics = _widened(statistics, unit[: len(STATISTICS)]) if few else statistics
        grids = np.stack([sample_patches(image, str(index)) for index, image in enumerate(images)])
        return cls(Features(statistics, embeddings, count), unit, grids, jpeg, examples)


def _widened(statistics: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Normal quantiles with this spread, or the search would match every render to one image."""
    quantiles = ndtri((np.arange(32) + 0.5) / 32)[:, None]
    return (statistics.mean(0) + quantiles * spread).clip(0).astype(np.float32)
