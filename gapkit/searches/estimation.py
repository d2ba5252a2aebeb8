"""Pseudo-labelling the searched photographs, from which the scene is then fitted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torchvision.ops import box_iou

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.augment.camera.camera import Camera
from gapkit.augment.fitting import RenderedObjects, display_frames, render_frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import Stage
from gapkit.datasets.examples import Example
from gapkit.datasets.sampling import spaced
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.patches import PatchBackbone
from gapkit.searches.locator import Locator, Proposer
from gapkit.searches.mask_probe import MaskProbe
from gapkit.searches.probes import Predictions, Probes
from gapkit.searches.verification import verified

# The most confident boxes are on the larger objects: by 1.1 to 1.7 times, on five pairs of data.
BOX_SIZE_BIAS = 1.33
ANY_SCALE, PROBED_RENDERS = Scene.of(scale=Stage({"zoom": (0.4, 2.5)})), 16
SAME_OBJECT_IOU = 0.4


@dataclass(frozen=True)
class PseudoLabels:
    frames: list[Frame]
    size_bias: float = 1  # of the labelled objects, over the typical one
    has_classes: bool = True

    def with_classes(self, predictions: Iterable[Predictions]) -> PseudoLabels:
        """Give each box without a class that of the highest-scoring prediction on it."""
        if self.has_classes:
            return self
        frames = []
        for frame, *by_model in zip(self.frames, *predictions, strict=False):
            boxes, found = frame.boxes, Boxes.joined(by_model)
            overlaps = box_iou(torch.tensor(boxes.corners), torch.tensor(found.corners)).numpy()
            votes = np.pad((overlaps > SAME_OBJECT_IOU) * found.scores, ((0, 0), (0, 1)))
            classes = np.append(found.classes, 0)[votes.argmax(1)]
            frames.append(
                Frame(frame.pixels, Boxes(boxes.corners, classes, boxes.scores * votes.any(1)))
            )
        return replace(self, frames=frames, has_classes=True)


def located_boxes(
    probes: Probes,
    photographs: Sequence[Example],
    renders: RenderedObjects,
    extractor: FeatureExtractor,
) -> PseudoLabels:
    """From two locators, of which one trusts the rendered colours and the other does not."""
    locators = {"locator-recoloured": Locator(recolours=True), "locator": Locator(recolours=False)}
    proposers = {
        name: Proposer(locator, probes.course(locator, None), photographs)
        for name, locator in locators.items()
    }
    by_image = zip(*probes.run("finding objects", proposers).values(), strict=True)
    proposals = list(map(Boxes.joined, by_image))
    labels = verified(proposals, photographs, renders.frames, extractor, probes.seed)
    real = display_frames(photographs, extractor.size, len(photographs))
    frames = [Frame(frame.pixels, found) for frame, found in zip(real, labels, strict=True)]
    return PseudoLabels(frames, BOX_SIZE_BIAS, has_classes=len(renders.compositor.classes) == 1)


def probed_masks(
    photographs: Sequence[Example],
    compositor: SceneCompositor,
    plain: Camera,
    extractor: FeatureExtractor,
) -> PseudoLabels:
    """From a linear probe that is fitted to the renders, at random scales."""
    camera, sampled = replace(plain, scene=ANY_SCALE), spaced(compositor.renders, PROBED_RENDERS)
    renders = [render_frame(compositor, r, camera, f"probe/{n}") for n, r in enumerate(sampled)]
    backbone = PatchBackbone(extractor.name, extractor.weights, extractor.device)
    probe = MaskProbe(backbone, renders, len(compositor.classes))
    real = display_frames(photographs, compositor.size, len(photographs))
    return PseudoLabels(probe.segmented(real), probe.size_bias)
