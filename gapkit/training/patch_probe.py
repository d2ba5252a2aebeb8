"""A linear probe on a frozen vision transformer's patches, which classifies a teacher's foreground.

With few real labels a segmenter finds the objects, but confuses their classes, and its student
would learn those mistakes. It also shows when the rendered classes look unlike the real ones.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import size_of
from gapkit.augment.scene.statistics import colour_is_class
from gapkit.datasets.sampling import shuffled
from gapkit.features.feature_set import DEFAULT_BACKBONE
from gapkit.features.patches import PatchBackbone, with_cover
from gapkit.features.ridge import fit_ridge
from gapkit.training.course import Course

MAX_LABELLED = 8  # real images; it is for the few-shot case, and each costs two passes
RENDERS, RENDER_WEIGHT, PENALTY = 12, 0.1, 5
MIN_COVER = 0.05  # of a patch by objects, for it to be fitted
MIN_PATCHES = 3  # a class that covers fewer is atypical, and counts for less
PROBE_WEIGHT, SEGMENTER_WEIGHT = 16, 0.2  # of their scores, in the sum that ranks the classes
MIN_TRANSFER_AUC = 0.65  # of the rendered classes on real objects, where chance is 0.5

Regression = Callable[[np.ndarray], np.ndarray]


class _Patches(NamedTuple):
    """Patches that lie on objects."""

    tokens: np.ndarray
    shares: np.ndarray  # (patches, classes): the share of each class's area that lies in each


def _fit_classes(sets: Sequence[_Patches]) -> tuple[np.ndarray, Regression | None]:
    """Return the object classes that occur, and a regression in which they have equal weights."""
    tokens, shares = map(np.vstack, zip(*sets, strict=True))
    classes = 1 + np.flatnonzero(shares[:, 1:].any(0))
    if len(classes) < 2:
        return classes, None
    shares = shares[:, classes] / shares[:, classes].sum(0)
    weights = shares.sum(1)
    return classes, fit_ridge(tokens, shares / weights[:, None], PENALTY, weights)


def _transfer_auc(rendered: _Patches, real: _Patches) -> float | None:
    """The mean one-vs-rest AUC, on the real patches, of a probe that is fitted to the renders.

    It is None if the real patches lack a class, which only the renders can then teach.
    """
    classes, regression = _fit_classes([rendered])
    if not regression or not np.allclose(real.shares[:, 1:].sum(0), 1):
        return None
    shares, aucs = real.shares[:, classes], []
    for own, scores in zip(shares.T, regression(real.tokens).T, strict=True):
        order, others = scores.argsort(), (shares.sum(1) - own) / (len(classes) - 1)
        aucs.append(own[order] @ (others[order].cumsum() - others[order] / 2))
    return float(np.mean(aucs))


class PatchProbe:
    def __init__(self, backbone: PatchBackbone) -> None:
        self.backbone = backbone
        self.classes = np.zeros(0, int)  # the object classes that it was fitted to
        self.regression: Regression | None = None
        self.renders_mislead = False  # whether their classes look unlike the real ones

    @classmethod
    def for_course(cls, course: Course) -> PatchProbe | None:
        """Return a fitted probe, or None for a course that would not gain by one."""
        classes = len(course.classes)
        if not course.has_teacher or classes < 3 or len(course.real) > MAX_LABELLED or course.tile:
            return None
        numbers = shuffled(range(len(course.compositor().renders)), course.seed)[:RENDERS]
        renders = [course.render(n, f"{course.seed}/patches/{n}") for n in numbers]
        real = list(map(course.real_frame, course.real))
        # The tokens hold little of the colour, which the segmenter learns well.
        if colour_is_class(renders or real, range(1, classes)):
            return None
        probe = cls(PatchBackbone(DEFAULT_BACKBONE, None, torch.device(course.device)))
        # Mirrored too, as a token also holds its position.
        mirrored = [Frame(frame.pixels[:, ::-1], frame.mask[:, ::-1]) for frame in real]
        probe.fit(real + mirrored, renders, classes)
        return probe

    def _on_objects(self, frames: Sequence[Frame], classes: int) -> _Patches:
        patches = (self.backbone.patches(frame.pixels) for frame in frames)
        tokens, cover = with_cover(patches, frames, classes)
        on_objects = cover[:, 1:].sum(1) > MIN_COVER
        cover = cover[on_objects]
        return _Patches(tokens[on_objects], cover / cover.sum(0).clip(MIN_PATCHES))

    def fit(self, real: Sequence[Frame], renders: Sequence[Frame], classes: int) -> None:
        """Fit the object classes, each with the same weight. `classes` counts the background."""
        sets = [self._on_objects(real, classes)] if real else []
        if renders:
            rendered = self._on_objects(renders, classes)
            auc = _transfer_auc(rendered, sets[0]) if real else None
            self.renders_mislead = auc is not None and auc < MIN_TRANSFER_AUC
            if not self.renders_mislead:
                sets.append(_Patches(rendered.tokens, RENDER_WEIGHT * rendered.shares))
        self.classes, self.regression = _fit_classes(sets)

    def reranked(self, picture: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Reorder the object classes in a segmenter's (C, H, W) scores. The foreground stays."""
        if not self.regression:
            return scores
        coarse = self.regression(self.backbone.patches(picture)).transpose(2, 0, 1)
        probed = np.stack(
            [cv2.resize(plane.astype(np.float32), size_of(picture)) for plane in coarse]
        )
        own, scores = scores[self.classes], scores.copy()
        combined = PROBE_WEIGHT * probed + SEGMENTER_WEIGHT * own
        scores[self.classes] = combined - combined.max(0) + own.max(0)
        return scores
