"""Segmenting photographs with no real labels.

A linear probe on the backbone's patches, fitted to the renders, finds the objects roughly. The
photographs' own colours then give their outlines.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import size_of
from gapkit.augment.scene.objects import COLOUR_BINS, colour_bins
from gapkit.augment.scene.statistics import POOLED, pooled, size_stats
from gapkit.features.patches import PatchBackbone, with_cover
from gapkit.features.ridge import fit_ridge
from gapkit.runs.parallel import parallel_map
from gapkit.tasks.segmentation import Segmentation

RIDGE = 0.3  # times the mean variance of a feature
MIN_PRIOR, EM_ROUNDS, SMOOTHING_PX = 0.01, 4, 0.8


def foregrounds(pictures: Sequence[np.ndarray], priors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a bool mask for each picture, from a rough (H, W) probability of its foreground.

    Expectation-maximisation fits one colour histogram to all foregrounds, and one to the rest.
    """
    bins = np.concatenate([colour_bins(picture / np.float32(255)).ravel() for picture in pictures])
    prior = np.concatenate([each.ravel() for each in priors]).clip(MIN_PRIOR, 1 - MIN_PRIOR)

    def likelihood(weights: np.ndarray) -> np.ndarray:
        return (np.bincount(bins, weights, COLOUR_BINS) / weights.sum())[bins]

    posterior = prior
    for _ in range(EM_ROUNDS):
        inside, outside = prior * likelihood(posterior), (1 - prior) * likelihood(1 - posterior)
        posterior = inside / (inside + outside)
    by_picture = np.split(posterior, np.cumsum([each.size for each in priors])[:-1])
    return [
        cv2.GaussianBlur(flat.reshape(like.shape), (0, 0), SMOOTHING_PX) > 0.5
        for flat, like in zip(by_picture, priors, strict=True)
    ]


class MaskProbe:
    def __init__(self, backbone: PatchBackbone, renders: Sequence[Frame], classes: int) -> None:
        """`classes` counts the background."""
        self.backbone = backbone
        patches = self._patches(renders)
        embeddings, cover = with_cover(patches, renders, classes)
        self.regression = fit_ridge(embeddings, cover[:, 1:], RIDGE)
        self.mean_cover = cover[:, 1:].mean(0)
        # Its masks are coarser than true ones, by a factor that the renders show.
        found, true = (
            size_stats(pooled(frames), POOLED)
            for frames in (self._segmented(renders, patches), renders)
        )
        self.size_bias = found.side / true.side if found and true else 1

    def _patches(self, frames: Sequence[Frame]) -> list[np.ndarray]:
        return list(parallel_map(lambda frame: self.backbone.patches(frame.pixels), frames))

    def _segmented(self, frames: Sequence[Frame], patches: Sequence[np.ndarray]) -> list[Frame]:
        pictures, priors, classes = [frame.pixels for frame in frames], [], []
        for picture, own in zip(pictures, patches, strict=True):
            cover = (self.regression(own) + self.mean_cover).transpose(2, 0, 1).astype(np.float32)
            priors.append(cv2.resize(cover.sum(0), size := size_of(picture)))
            classes.append(1 + Segmentation().rescale(cover, size, size))
        return list(map(Frame, pictures, map(np.multiply, classes, foregrounds(pictures, priors))))

    def segmented(self, frames: Sequence[Frame]) -> list[Frame]:
        """Return the uint8 frames of one domain, with predicted masks as their labels."""
        return self._segmented(frames, self._patches(frames))
