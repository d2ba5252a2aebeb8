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
from gapkit.features.patches import PatchBackbone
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
        labelled = parallel_map(lambda frame: backbone.labelled([frame], classes), renders)
        patches, cover = map(np.vstack, zip(*labelled, strict=True))
        self.backbone, self.mean_cover = backbone, cover[:, 1:].mean(0)
        self.regression = fit_ridge(patches, cover[:, 1:], RIDGE)

    def _cover(self, picture: np.ndarray) -> np.ndarray:
        """Return each object class's predicted share of each patch, as (C - 1, rows, columns)."""
        cover = self.regression(self.backbone.patches(picture)) + self.mean_cover
        return cover.transpose(2, 0, 1).astype(np.float32)

    def masks(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the class of each pixel, in uint8 pictures of one domain."""
        priors, classes = [], []
        for cover, picture in zip(parallel_map(self._cover, pictures), pictures, strict=True):
            priors.append(cv2.resize(cover.sum(0), size := size_of(picture)))
            classes.append(1 + Segmentation().rescale(cover, size, size))
        return list(map(np.multiply, classes, foregrounds(pictures, priors)))
