"""A linear probe on a frozen vision transformer's patches, which classifies a teacher's foreground.

With few real labels a segmenter finds the objects, but confuses their classes, and its student
would learn those mistakes.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import cv2
import numpy as np
import timm
import torch

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size, size_of
from gapkit.augment.scene.statistics import colour_is_class
from gapkit.datasets.sampling import shuffled
from gapkit.features.feature_set import DEFAULT_BACKBONE
from gapkit.features.pretrained import load_pretrained
from gapkit.features.ridge import fit_ridge
from gapkit.formats.images.resizing import resize
from gapkit.models.networks.network import Network
from gapkit.training.course import Course

PATCHES = 660  # in an image
MAX_LABELLED = 8  # real images; it is for the few-shot case, and each costs two passes
RENDERS, RENDER_WEIGHT, PENALTY = 12, 0.1, 5
MIN_COVER = 0.05  # of a patch by objects, for it to be fitted
MIN_PATCHES = 3  # a class that covers fewer is atypical, and counts for less
PROBE_WEIGHT, SEGMENTER_WEIGHT = 16, 0.2  # of their scores, in the sum that ranks the classes


class PatchProbe(Network):
    def __init__(self, backbone: str, **options: Any) -> None:
        super().__init__()
        model: Any = timm.create_model(backbone, dynamic_img_size=True, num_classes=0, **options)
        self.backbone = model
        self.normalise_as(model.pretrained_cfg)
        self.classes = np.zeros(0, int)  # the object classes that it was fitted to
        self.regression: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def for_course(cls, course: Course) -> PatchProbe | None:
        """Return a fitted probe, or None for a course that would not gain by one."""
        classes = len(course.classes)
        if classes < 3 or len(course.real) > MAX_LABELLED or course.tile:
            return None
        numbers = shuffled(range(len(course.compositor().renders)), course.seed)[:RENDERS]
        renders = [course.render(n, f"{course.seed}/patches/{n}") for n in numbers]
        real = list(map(course.real_frame, course.real))
        # The tokens hold little of the colour, which the segmenter learns well.
        if colour_is_class(renders or real, range(1, classes)):
            return None
        create = partial(cls, DEFAULT_BACKBONE, pretrained=True)
        probe = load_pretrained(DEFAULT_BACKBONE, None, create).to_device(course.device)
        # Mirrored too, as a token also holds its position.
        mirrored = [Frame(frame.pixels[:, ::-1], frame.mask[:, ::-1]) for frame in real]
        probe.fit(real + mirrored, renders, classes)
        return probe

    @torch.inference_mode()
    def _patches(self, picture: np.ndarray) -> tuple[np.ndarray, Size]:
        """Return the patch tokens row by row, and the size of their grid."""
        sides = np.array(size_of(picture))
        grid = (sides * (PATCHES / sides.prod()) ** 0.5).round().clip(1).astype(int)
        width, height = (grid * self.backbone.patch_embed.patch_size).tolist()
        with self.autocast():
            images = self.normalised(self.images([resize(picture, (width, height))]))
            tokens = self.backbone.forward_features(images)[0, self.backbone.num_prefix_tokens :]
        return tokens.float().cpu().numpy(), (int(grid[0]), int(grid[1]))

    def _labelled(self, frames: Iterable[Frame], classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the patches on objects, and the share of each class's area that lies in each."""
        tokens, covers = [np.zeros((0, self.backbone.num_features))], [np.zeros((0, classes))]
        for frame in frames:
            patches, grid = self._patches(frame.pixels)
            planes = ((frame.mask == index).astype(np.float32) for index in range(classes))
            shrunk = (cv2.resize(plane, grid, interpolation=cv2.INTER_AREA) for plane in planes)
            cover = np.stack([plane.ravel() for plane in shrunk], 1)
            on_objects = cover[:, 1:].sum(1) > MIN_COVER
            tokens.append(patches[on_objects])
            covers.append(cover[on_objects])
        cover = np.vstack(covers)
        return np.vstack(tokens), cover / cover.sum(0).clip(MIN_PATCHES)

    def fit(self, real: Iterable[Frame], renders: Iterable[Frame], classes: int) -> None:
        """Fit the object classes, each with the same weight. `classes` counts the background."""
        tokens, (real_shares, rendered_shares) = zip(
            self._labelled(real, classes), self._labelled(renders, classes), strict=True
        )
        shares = np.vstack([real_shares, RENDER_WEIGHT * rendered_shares])
        self.classes = 1 + np.flatnonzero(shares[:, 1:].any(0))
        if len(self.classes) > 1:
            shares = shares[:, self.classes] / shares[:, self.classes].sum(0)
            weights = shares.sum(1)
            self.regression = fit_ridge(
                np.vstack(tokens), shares / weights[:, None], PENALTY, weights
            )

    def reranked(self, picture: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Reorder the object classes in a segmenter's (C, H, W) scores. The foreground stays."""
        if not self.regression:
            return scores
        patches, (columns, rows) = self._patches(picture)
        coarse = self.regression(patches).T.reshape(-1, rows, columns).astype(np.float32)
        probed = np.stack([cv2.resize(plane, size_of(picture)) for plane in coarse])
        own, scores = scores[self.classes], scores.copy()
        combined = PROBE_WEIGHT * probed + SEGMENTER_WEIGHT * own
        scores[self.classes] = combined - combined.max(0) + own.max(0)
        return scores
