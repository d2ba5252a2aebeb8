"""Segmentation through segmentation-models-pytorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gapkit.annotations.categories import IGNORE_INDEX
from gapkit.annotations.frame import Frame
from gapkit.models.networks.network import Network, rescaled, with_outputs

SIDE_MULTIPLE = 32
QUICK_ZOOM = 1.6  # An FPN predicts at a quarter resolution, too coarse for thin leaves.
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def dice_loss(logits: Tensor, classes: Tensor, epsilon: float = 1e-7) -> Tensor:
    """Equation 1 of arXiv 2509.19208. Unlike smp's, it squares the terms of its denominator."""
    predicted = logits.softmax(1) * (classes != IGNORE_INDEX)[:, None]
    true = classes[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    intersection = (predicted * true).sum((0, 2, 3))
    total = (predicted.square() + true).sum((0, 2, 3))
    return 1 - ((2 * intersection + epsilon) / (total + epsilon)).mean()


class Segmenter(Network):
    pretrained_rate, side_multiple = 0.3, SIDE_MULTIPLE

    def __init__(self, model: Any, settings: dict[str, Any], quick: bool = False) -> None:
        """For short training, `quick` adds cross-entropy, frozen norms, upscaling and flip TTA."""
        super().__init__()
        self.model, self.settings = model, settings
        self.quick = self.freeze_backbone_norms = quick
        encoder = getattr(model.encoder, "model", None)
        self.normalise_as(getattr(encoder, "pretrained_cfg", IMAGENET))

    def pretrained_part(self) -> nn.Module:
        return self.model.encoder

    def keep_classes(self, sources: Sequence[int | None]) -> None:
        head = self.model.segmentation_head
        head[0] = with_outputs(head[0], sources)

    def forward(self, images: Tensor) -> Tensor:
        images, sides = self.normalised(images), images.shape[2:]
        if not self.quick:
            return self.model(images).float()
        # Rounded in whole numbers, which export to ONNX.
        zoom, step = round(1000 * QUICK_ZOOM / self.detail), 1000 * SIDE_MULTIPLE
        larger = [SIDE_MULTIPLE * ((side * zoom + step // 2) // step) for side in sides]
        scores = self.model(functional.interpolate(images, larger, mode="bilinear")).float()
        return functional.interpolate(scores, sides, mode="bilinear")

    def loss(self, images: Tensor, frames: list[Frame]) -> Tensor:
        logits, classes = self(images), self.tensor([frame.mask for frame in frames]).long()
        loss = dice_loss(logits, classes)
        if self.quick:
            cross_entropy = functional.cross_entropy(
                logits, classes, ignore_index=IGNORE_INDEX, reduction="none"
            )
            loss = loss + cross_entropy.mean()
        return loss

    def outputs(self, images: Tensor) -> tuple[Tensor]:
        return (self(images) + self(images.flip(3)).flip(3) if self.quick else self(images),)

    @torch.inference_mode()
    def predict(self, picture: np.ndarray) -> np.ndarray:
        with self.autocast():
            [scores] = self.outputs(self.images([picture], SIDE_MULTIPLE))
        return scores[0, :, : picture.shape[0], : picture.shape[1]].contiguous().cpu().numpy()

    def predict_as_teacher(self, picture: np.ndarray, scales: Sequence[float]) -> np.ndarray:
        scores = (torch.tensor(self.predict(rescaled(picture, scale)))[None] for scale in scales)
        alike = (functional.interpolate(s, picture.shape[:2], mode="bilinear") for s in scores)
        return torch.cat(list(alike)).mean(0).numpy()
