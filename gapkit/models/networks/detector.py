"""A single-level, anchor-free detector on any timm backbone, designed to train in few steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms, box_iou

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.models.networks.network import Network, rescaled, with_outputs, without_unused_stages
from gapkit.models.scaling import STRIDE
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD

WIDTH = 64
HEATMAP_SIGMA = 0.2  # of the Gaussian at an object's centre, as a fraction of its sides
BOX_LOSS_WEIGHT, SOFTMAX_LOSS_WEIGHT = 2, 0.3
MIN_SCORE, MAX_CANDIDATES, MAX_BOXES = 0.02, 3000, 1000
NMS_IOU, VOTING_IOU = 0.4, 0.6
# The options that let each timm family of transformers take any input size.
DYNAMIC, WINDOWED = {"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}
ANY_SIZE = {"vision_transformer": DYNAMIC, "deit": DYNAMIC, "eva": DYNAMIC}
ANY_SIZE |= {"swin_transformer": WINDOWED, "swin_transformer_v2": WINDOWED}


def _conv_norm(inputs: int, side: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, WIDTH, side, padding=side // 2, bias=False), nn.BatchNorm2d(WIDTH)]


def _colour_features() -> nn.Module:
    """Features of the chroma at a quarter of the resolution, pooled over each cell."""
    chroma = nn.Conv2d(3, 16, 1)
    with torch.no_grad():
        chroma.weight -= chroma.weight.mean(1, keepdim=True)
    layers = nn.AvgPool2d(4), chroma, nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(STRIDE // 4)
    return nn.Sequential(*layers, *_conv_norm(16, 1))


def _backbone(name: str, options: dict[str, Any]) -> Any:
    """Create the backbone up to its last level at `STRIDE`. Deeper ones add time, not accuracy."""
    family = next((f for f in ANY_SIZE if timm.models.is_model_in_modules(name, [f])), None)
    options = options | (ANY_SIZE[family] if family else {})
    if "dynamic_img_size" in options:  # All of its levels have one stride.
        level = -1
    else:
        full_model: Any = timm.create_model(name, features_only=True)
        strides = full_model.feature_info.reduction()
        level = max(sum(stride <= STRIDE for stride in strides) - 1, 0)
    backbone = timm.create_model(name, features_only=True, out_indices=[level], **options)
    return without_unused_stages(backbone)


def _targets(boxes: Boxes, shape: tuple[int, ...], stride: float) -> tuple[np.ndarray, ...]:
    """Return each cell's target heatmap, loss mask, assigned box and box loss weight."""
    heatmap, loss_mask = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    corners, weights = np.zeros((4, *shape[1:]), np.float32), np.zeros(shape[1:], np.float32)
    y, x = (np.indices(shape[1:]) + 0.5) * stride
    strongest = np.zeros(shape[1:])
    labels = zip(boxes.corners, boxes.sides, boxes.classes, boxes.scores, strict=True)
    for box, sides, category, score in labels:
        if not score:
            left, top, right, bottom = box + np.array([-0.5, -0.5, 0.5, 0.5]) * stride
            loss_mask[category][(x > left) & (x < right) & (y > top) & (y < bottom)] = 0
            continue
        centre, sigma = box[:2] + sides / 2, np.maximum(HEATMAP_SIGMA * sides, stride / 3)
        gaussian = np.exp(
            -(((x - centre[0]) / sigma[0]) ** 2 + ((y - centre[1]) / sigma[1]) ** 2) / 2
        )
        gaussian /= gaussian.max()
        np.maximum(heatmap[category], gaussian, out=heatmap[category])
        assigned = (gaussian > strongest) & (gaussian > 0.1)
        corners[:, assigned], strongest[assigned] = box[:, None], gaussian[assigned]
        weights[assigned] = gaussian[assigned] / gaussian.sum()
    return heatmap, np.maximum(loss_mask, heatmap > 0.1), corners, weights


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes whose corners lie along the second axis."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).relu()
        return sides[:, 0] * sides[:, 1]

    (low, high), (other_low, other_high) = first.split(2, 1), second.split(2, 1)
    intersection = area(low.maximum(other_low), high.minimum(other_high))
    union = area(low, high) + area(other_low, other_high) - intersection + 1e-6
    hull = area(low.minimum(other_low), high.maximum(other_high)) + 1e-6
    return intersection / union, intersection / union - (hull - union) / hull


class CentreNet(Network):
    """Predicts a centre heatmap and a box per cell. `zoom` scales objects to suit the backbone."""

    pretrained_rate = 0.3

    def __init__(
        self,
        backbone: str,
        classes: int,
        zoom: float,
        typical_px: float,
        colour: bool,
        objectness: bool = False,
        **options: Any,
    ) -> None:
        """With `colour`, the head sees the chroma too, which pretrained features mostly drop.

        With `objectness`, all classes share one heatmap, and a softmax tells them apart. Many
        heatmaps would add up their background scores, and leave no object clear of them.
        """
        super().__init__()
        self.settings = {"backbone": backbone, "zoom": zoom, "typical_px": typical_px}
        self.settings |= {"colour": colour, "objectness": objectness}
        self.objectness = objectness
        self.zoom, self.typical_px, self.stride = zoom, typical_px, round(STRIDE / zoom)
        self.backbone = _backbone(backbone, options)
        self.normalise_as(self.backbone.pretrained_cfg)
        out = nn.Conv2d(WIDTH, classes + objectness + 4, 1)
        nn.init.normal_(out.weight, std=0.01)
        out.bias = nn.Parameter(torch.tensor([-3.0] * (classes + objectness) + [0.0] * 4))
        first = _conv_norm(self.backbone.feature_info.channels()[0], 1)
        self.head = nn.Sequential(
            *first, *_conv_norm(WIDTH, 3), nn.ReLU(), *_conv_norm(WIDTH, 3), nn.ReLU(), out
        )
        self.colour = _colour_features() if colour else None

    def drop_detail(self) -> None:
        stride = max(round(self.stride / self.detail), 1)
        self.typical_px *= stride / self.stride
        self.stride, self.zoom = stride, self.zoom * self.stride / stride
        self.settings = self.settings | {"zoom": self.zoom, "typical_px": self.typical_px}
        super().drop_detail()

    def pretrained_part(self) -> nn.Module:
        return self.backbone

    def keep_real_features(self) -> None:
        """Train the backbone gently: on renders and a few real objects, it forgets real images."""
        self.freeze_backbone_norms, self.burn_in_rate = True, 1 / 3

    def keep_classes(self, sources: Sequence[int | None]) -> None:
        out: Any = self.head[-1]
        shared = range(out.out_channels)[-4 - self.objectness :]
        self.head[-1] = with_outputs(out, [*sources, *shared])

    def _scaled(self, images: Tensor) -> Tensor:
        """Normalise the images, and zoom them so that a cell has `STRIDE` pixels."""
        images = self.normalised(images)
        if self.stride == STRIDE:
            return images
        sides = [side // self.stride * STRIDE for side in images.shape[2:]]
        return functional.interpolate(images, sides, mode="bilinear", antialias=self.zoom < 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits (B, C, h, w) and each cell's box corners (B, 4, h, w).

        Any objectness logit follows the classes. The images' sides are multiples of `stride`.
        """
        return self._cells(self._scaled(images))

    def _cells(self, images: Tensor) -> tuple[Tensor, Tensor]:
        grid = [side // STRIDE for side in images.shape[2:]]
        [features] = self.backbone(images)
        if getattr(self.backbone, "output_fmt", None) == "NHWC":
            features = features.permute(0, 3, 1, 2)
        if list(features.shape[2:]) != grid:
            features = functional.interpolate(features, grid, mode="bilinear")
        features = self.head[:2](features)
        if self.colour:
            features = features + self.colour(images)
        out, half = self.head[2:](features).float(), self.typical_px / 2
        y, x = ((torch.arange(side, device=out.device) + 0.5) * self.stride for side in grid)
        centres = torch.stack(torch.meshgrid(x, y, indexing="xy")) + out[:, -4:-2] * half
        halves = out[:, -2:].clamp(max=6).exp() * half
        return out[:, :-4], torch.cat([centres - halves, centres + halves], 1)

    def loss(self, images: Tensor, frames: list[Frame]) -> Tensor:
        """Quality focal loss on the heatmap, GIoU loss on the boxes, and any softmax's loss."""
        logits, boxes = self(images)
        shape = logits.shape[1] - self.objectness, *logits.shape[2:]
        targets = [_targets(frame.boxes, shape, self.stride) for frame in frames]
        heatmap, loss_mask, corners, weights = map(self.tensor, zip(*targets, strict=True))
        softmax_loss = logits.new_zeros(())
        if self.objectness:
            errors = -logits[:, :-1].log_softmax(1) * heatmap
            softmax_loss = SOFTMAX_LOSS_WEIGHT * errors.sum() / heatmap.sum().clamp_min(1)
            logits, heatmap = logits[:, -1:], heatmap.amax(1, keepdim=True)
            loss_mask = loss_mask.amin(1, keepdim=True).maximum(heatmap > 0.1)
        iou, giou = _overlaps(boxes, corners)
        # Confidence is trained towards the box's IoU, so that NMS keeps an object's best box.
        quality = heatmap * iou.detach()[:, None]
        focal = loss_mask * (logits.sigmoid() - quality).abs()
        cross_entropy = functional.binary_cross_entropy_with_logits(
            logits, quality, reduction="none"
        )
        class_loss = (cross_entropy * focal).sum() / heatmap.sum().clamp_min(len(frames))
        box_loss = BOX_LOSS_WEIGHT * ((1 - giou) * weights).sum() / weights.sum().clamp_min(1)
        return class_loss + box_loss + softmax_loss

    @property
    def side_multiple(self) -> int:  # type: ignore[override]
        return 2 * self.stride

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores (C, cells) and corners (cells, 4), with horizontal-flip augmentation."""
        # Two passes: on a CPU, a batch of both outgrows the blocks that the allocator reuses.
        logits, corners = self._cells(scaled := self._scaled(images))
        mirrored_logits, mirrored = self._cells(scaled.flip(3))
        left, top, right, bottom = mirrored[0].flip(2)
        mirrored = torch.stack([images.shape[3] - right, top, images.shape[3] - left, bottom])
        logits = ((logits[0] + mirrored_logits[0].flip(2)) / 2).flatten(1)
        scores = logits.sigmoid()
        if self.objectness:
            scores = logits[:-1].softmax(0) * scores[-1:]
        return scores, ((corners[0] + mirrored) / 2).flatten(1).T

    def _cells_at(self, picture: np.ndarray, scale: float) -> tuple[Tensor, Tensor]:
        scaled = rescaled(picture, scale)
        with self.autocast():
            scores, corners = self.outputs(self.images([scaled], self.side_multiple))
        return scores.cpu(), corners.cpu() * (max(picture.shape[:2]) / max(scaled.shape[:2]))

    def cell_predictions(
        self, picture: np.ndarray, scales: Sequence[float] = (1,)
    ) -> tuple[Tensor, Tensor]:
        """Return the scores and corners of every cell, at each of these scales of the picture."""
        scores, corners = zip(*(self._cells_at(picture, scale) for scale in scales), strict=True)
        return torch.cat(scores, 1), torch.cat(corners)

    @torch.inference_mode()
    def predict(self, picture: np.ndarray) -> Boxes:
        return detections(*self.cell_predictions(picture))[0]

    @torch.inference_mode()
    def predict_as_teacher(self, picture: np.ndarray, scales: Sequence[float]) -> Boxes:
        return detections(*self.cell_predictions(picture, scales))[0]


def detections(scores: Tensor, corners: Tensor) -> tuple[Boxes, Tensor]:
    """Apply NMS and box voting to each cell's predictions. Return the boxes and their cells."""
    # The limits save time, but never drop a confident box, however crowded the image is.
    candidates, confident = (
        int((scores >= threshold).sum()) for threshold in (MIN_SCORE, CONFIDENCE_THRESHOLD)
    )
    scores, indices = scores.flatten().topk(min(candidates, max(MAX_CANDIDATES, confident)))
    classes, cells = indices // len(corners), indices % len(corners)
    corners = corners[cells]
    kept = batched_nms(corners, scores, classes, NMS_IOU)
    kept = kept[: max(MAX_BOXES, int((scores[kept] >= CONFIDENCE_THRESHOLD).sum()))]

    def vote(chunk: Tensor) -> Tensor:
        """Average each box with the candidates that overlap it, weighted by squared score."""
        overlapping = box_iou(corners[chunk], corners) > VOTING_IOU
        votes = (overlapping & (classes[chunk, None] == classes)) * scores.square()
        return votes @ corners / votes.sum(1, keepdim=True).clamp_min(1e-9)

    boxes = torch.cat([vote(chunk) for chunk in kept.split(MAX_BOXES)])
    return Boxes.of(boxes.numpy(), classes[kept].numpy(), scores[kept].numpy()), cells[kept]
