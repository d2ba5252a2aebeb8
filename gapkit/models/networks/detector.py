"""A one-level detector on any timm backbone, made to learn in few steps."""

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
from gapkit.models.networks.network import Network, with_outputs
from gapkit.tasks.metrics import CONFIDENT

STRIDE, WIDTH = 16, 64
SPREAD = 0.2  # of an object's sides: how far from its centre a cell still answers for it
BOX_WEIGHT = 2
FAINTEST, MOST_CANDIDATES, MOST_BOXES = 0.02, 3000, 1000
SAME_OBJECT, VOTES_FROM = 0.4, 0.6  # overlaps
# What frees each timm family of transformers from the input size that it was trained at.
DYNAMIC, WINDOWED = {"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}
ANY_SIZE = {"vision_transformer": DYNAMIC, "deit": DYNAMIC, "eva": DYNAMIC}
ANY_SIZE |= {"swin_transformer": WINDOWED, "swin_transformer_v2": WINDOWED}


def _layer(inputs: int, side: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, WIDTH, side, padding=side // 2, bias=False), nn.BatchNorm2d(WIDTH)]


def _backbone(name: str, options: dict[str, Any]) -> Any:
    """Up to its last level at the stride: the rest costs time and finds no more."""
    family = next((f for f in ANY_SIZE if timm.models.is_model_in_modules(name, [f])), None)
    options = options | (ANY_SIZE[family] if family else {})
    if "dynamic_img_size" in options:  # All of its levels have one stride.
        level = -1
    else:
        whole: Any = timm.create_model(name, features_only=True)
        strides = whole.feature_info.reduction()
        level = max(sum(stride <= STRIDE for stride in strides) - 1, 0)
    backbone: Any = timm.create_model(name, features_only=True, out_indices=[level], **options)
    if isinstance(getattr(backbone, "blocks", None), nn.Sequential):
        # The EfficientNet and MobileNet families would run their later stages for nothing.
        del backbone.blocks[backbone.feature_info.get("stage")[0] :]
    return backbone


def _targets(boxes: Boxes, shape: tuple[int, ...], stride: float) -> tuple[np.ndarray, ...]:
    """For each cell: its wanted scores, whether they count, its box, and that box's weight."""
    heat, counts = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    corners, weights = np.zeros((4, *shape[1:]), np.float32), np.zeros(shape[1:], np.float32)
    y, x = (np.indices(shape[1:]) + 0.5) * stride
    strongest = np.zeros(shape[1:])
    labels = zip(boxes.corners, boxes.sides, boxes.classes, boxes.scores, strict=True)
    for box, sides, category, score in labels:
        if not score:
            left, top, right, bottom = box + np.array([-0.5, -0.5, 0.5, 0.5]) * stride
            counts[category][(x > left) & (x < right) & (y > top) & (y < bottom)] = 0
            continue
        centre, sigma = box[:2] + sides / 2, np.maximum(SPREAD * sides, stride / 3)
        bump = np.exp(-(((x - centre[0]) / sigma[0]) ** 2 + ((y - centre[1]) / sigma[1]) ** 2) / 2)
        bump /= bump.max()
        np.maximum(heat[category], bump, out=heat[category])
        own = (bump > strongest) & (bump > 0.1)
        corners[:, own], strongest[own] = box[:, None], bump[own]
        weights[own] = bump[own] / bump.sum()
    return heat, np.maximum(counts, heat > 0.1), corners, weights


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes whose corners lie along the second axis."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).relu()
        return sides[:, 0] * sides[:, 1]

    (low, high), (other_low, other_high) = first.split(2, 1), second.split(2, 1)
    both = area(low.maximum(other_low), high.minimum(other_high))
    either = area(low, high) + area(other_low, other_high) - both + 1e-6
    hull = area(low.minimum(other_low), high.maximum(other_high)) + 1e-6
    return both / either, both / either - (hull - either) / hull


class CentreNet(Network):
    """`zoom` scales the input, so that objects are of a size that the backbone knows."""

    pretrained_rate = 0.3

    def __init__(
        self, backbone: str, classes: int, zoom: float, typical_px: float, **options: Any
    ) -> None:
        super().__init__()
        self.settings = {"backbone": backbone, "zoom": zoom, "typical_px": typical_px}
        self.zoom, self.typical_px, self.stride = zoom, typical_px, round(STRIDE / zoom)
        self.backbone = _backbone(backbone, options)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.backbone.pretrained_cfg[key]).view(3, 1, 1))
        out = nn.Conv2d(WIDTH, classes + 4, 1)
        nn.init.normal_(out.weight, std=0.01)
        out.bias = nn.Parameter(torch.tensor([-3.0] * classes + [0.0] * 4))
        first = _layer(self.backbone.feature_info.channels()[0], 1)
        self.head = nn.Sequential(
            *first, *_layer(WIDTH, 3), nn.ReLU(), *_layer(WIDTH, 3), nn.ReLU(), out
        )

    def pretrained_part(self) -> nn.Module:
        return self.backbone

    def keep_classes(self, sources: Sequence[int | None]) -> None:
        out: Any = self.head[-1]
        self.head[-1] = with_outputs(out, [*sources, *range(out.out_channels)[-4:]])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, C, h, w), and the box (B, 4, h, w) that each cell sees."""
        grid = [side // self.stride for side in images.shape[2:]]
        sides, images = [side * STRIDE for side in grid], (images - self.mean) / self.std
        images = functional.interpolate(images, sides, mode="bilinear", antialias=self.zoom < 1)
        [features] = self.backbone(images)
        if getattr(self.backbone, "output_fmt", None) == "NHWC":
            features = features.permute(0, 3, 1, 2)
        if list(features.shape[2:]) != grid:
            features = functional.interpolate(features, grid, mode="bilinear")
        out, half = self.head(features).float(), self.typical_px / 2
        y, x = ((torch.arange(side, device=out.device) + 0.5) * self.stride for side in grid)
        centres = torch.stack(torch.meshgrid(x, y, indexing="xy")) + out[:, -4:-2] * half
        halves = out[:, -2:].clamp(max=6).exp() * half
        return out[:, :-4], torch.cat([centres - halves, centres + halves], 1)

    def loss(self, images: Tensor, frames: list[Frame]) -> Tensor:
        logits, boxes = self(images)
        made = [_targets(frame.boxes, logits.shape[1:], self.stride) for frame in frames]
        heat, counts, corners, weights = map(self.tensor, zip(*made, strict=True))
        overlap, generalised = _overlaps(boxes, corners)
        # A cell is to be as sure as its box is good, so that the best box of an object wins.
        wanted = heat * overlap.detach()[:, None]
        emphasis = counts * (logits.sigmoid() - wanted).abs()
        surprise = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        finding = (surprise * emphasis).sum() / heat.sum().clamp_min(len(frames))
        return finding + BOX_WEIGHT * ((1 - generalised) * weights).sum() / weights.sum().clamp_min(
            1
        )

    @torch.inference_mode()
    def predict(self, picture: np.ndarray) -> Boxes:
        """The mean of the picture's answer and its mirror image's."""
        images = self.images([picture], 2 * self.stride)
        # Apart, as on a CPU the two together outgrow the blocks that the allocator keeps.
        with self.autocast():
            logits, corners = map(torch.cat, zip(self(images), self(images.flip(3)), strict=True))
        mirrored = corners[1].flip(2)[[2, 1, 0, 3]]
        mirrored[::2] = images.shape[3] - mirrored[::2]
        scores = ((logits[0] + logits[1].flip(2)) / 2).flatten().sigmoid().cpu()
        corners = ((corners[0] + mirrored) / 2).flatten(1).T.cpu()
        # The limits spare time and drop only faint boxes, however crowded the picture is.
        faint, confident = (int((scores >= least).sum()) for least in (FAINTEST, CONFIDENT))
        scores, places = scores.topk(min(faint, max(MOST_CANDIDATES, confident)))
        classes, corners = places // len(corners), corners[places % len(corners)]
        kept = batched_nms(corners, scores, classes, SAME_OBJECT)
        kept = kept[: max(MOST_BOXES, int((scores[kept] >= CONFIDENT).sum()))]

        def voted(some: Tensor) -> Tensor:
            """Every cell that sees the same object has a say in its box."""
            alike = box_iou(corners[some], corners) > VOTES_FROM
            votes = (alike & (classes[some, None] == classes)) * scores.square()
            return votes @ corners / votes.sum(1, keepdim=True).clamp_min(1e-9)

        boxes = torch.cat([voted(some) for some in kept.split(MOST_BOXES)])
        return Boxes.of(boxes.numpy(), classes[kept].numpy(), scores[kept].numpy())
