"""Embeddings of images, from any timm model."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from timm.models import VisionTransformer

from gapkit.features.pretrained import load_pretrained
from gapkit.formats.images.resizing import resize
from gapkit.runs.devices import fastest_precision, split_on_out_of_memory

AREA_PX = 224**2  # 256 of DINOv2's patches, at each image's own aspect


def _create(name: str, weights: Path | None) -> Any:
    is_vit = timm.models.is_model_in_modules(name, ["vision_transformer"])
    options: dict[str, Any] = {"dynamic_img_size": True, "weight_init": "skip"} if is_vit else {}
    create = partial(timm.create_model, name, pretrained=True, num_classes=0, **options)
    model = load_pretrained(name, weights, create)
    return model.eval().requires_grad_(False)


class Backbone:
    is_pooled = True  # whether only its pooled output is read

    def __init__(
        self,
        name: str,
        weights: Path | None,
        device: torch.device,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.device, self.dtype = device, dtype or getattr(torch, fastest_precision(device))
        self.model = model = _create(name, weights).to(device, self.dtype)
        config = model.pretrained_cfg
        self.mean, self.std = (
            torch.tensor(config[key], device=device).view(3, 1, 1) for key in ("mean", "std")
        )
        any_size = getattr(model, "dynamic_img_size", not config.get("fixed_input_size"))
        self.fixed_size = None if any_size else tuple(config["input_size"][:0:-1])
        self.step_px = model.patch_embed.patch_size[0] if type(model) is VisionTransformer else 32
        if self.is_pooled and type(model) is VisionTransformer and model.global_pool == "token":
            last = model.blocks[-1]
            if type(last) is timm.models.vision_transformer.Block:
                # Only the class token is read, so the last MLP need not run on the patches.
                last.norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def input_size(self, height: int, width: int, area_px: int = AREA_PX) -> tuple[int, int]:
        """The width and height to which an image of this shape is resized for the model."""
        steps = (area_px / (height * width)) ** 0.5 / self.step_px
        across, down = (self.step_px * max(1, round(side * steps)) for side in (width, height))
        return self.fixed_size or (across, down)

    @torch.inference_mode()
    def embed(self, pictures: Sequence[np.ndarray], area_px: int = AREA_PX) -> np.ndarray:
        """Return (n, d) embeddings of uint8 images, which may differ in shape."""
        by_size, rows = defaultdict(list), dict[int, np.ndarray]()
        for index, (height, width, _) in enumerate(picture.shape for picture in pictures):
            by_size[self.input_size(height, width, area_px)].append(index)
        for size, indices in by_size.items():
            batch = np.stack([resize(pictures[index], size) for index in indices])
            embeddings = split_on_out_of_memory(
                lambda part: self.model(self._normalised(part)), batch
            )
            rows.update(zip(indices, embeddings.float().cpu().numpy(), strict=True))
        return np.stack([rows[index] for index in range(len(pictures))])

    def _normalised(self, batch: np.ndarray) -> torch.Tensor:
        srgb = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2) / 255
        return ((srgb - self.mean) / self.std).to(self.dtype)


cached_backbone = lru_cache(1)(Backbone)  # for a worker that gets one job after another
