"""Embeddings of an image's patches, and the share of each patch that each class covers."""

from collections.abc import Iterable

import cv2
import numpy as np
import torch

from gapkit.annotations.frame import Frame
from gapkit.features.backbone import Backbone
from gapkit.formats.images.resizing import resize

PATCHES = 660  # in an image


class PatchBackbone(Backbone):
    is_pooled = False

    @torch.inference_mode()
    def patches(self, picture: np.ndarray) -> np.ndarray:
        """Return the last feature map of a uint8 image, as (rows, columns, d)."""
        height, width, _ = picture.shape
        size = self.input_size(height, width, PATCHES * self.step_px**2)
        images = self._normalised(np.stack([resize(picture, size)]))
        [features] = self.model.forward_intermediates(
            images, indices=1, norm=True, intermediates_only=True
        )
        return features[0].permute(1, 2, 0).float().cpu().numpy()


def with_cover(
    patches: Iterable[np.ndarray], frames: Iterable[Frame], classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames' patches as (n, d), and each class's share of them as (n, classes)."""
    embeddings, covers = [], []
    for own, frame in zip(patches, frames, strict=True):
        rows, columns, _ = own.shape
        planes = ((frame.mask == index).astype(np.float32) for index in range(classes))
        shrunk = (cv2.resize(p, (columns, rows), interpolation=cv2.INTER_AREA) for p in planes)
        embeddings.append(own.reshape(rows * columns, -1))
        covers.append(np.stack([plane.ravel() for plane in shrunk], 1))
    return np.vstack(embeddings), np.vstack(covers)
