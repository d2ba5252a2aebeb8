"""Whole-image embeddings from any timm model."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import file_exists, try_to_load_from_cache
from timm.models import VisionTransformer

from gapkit.data.images import resize
from gapkit.errors import GapkitError, unknown
from gapkit.runs.devices import fastest_precision

AREA_PX = 224**2  # 256 of DINOv2's patches, at each image's own aspect


def _local_weights(name: str) -> str | None:
    """Weights fetched earlier: naming the file spares a request, which hangs when offline."""
    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not (config and config.hf_hub_id):
        return None
    file = config.hf_hub_id, config.hf_hub_filename or "model.safetensors"
    if isinstance(path := try_to_load_from_cache(*file), str):
        return path
    file_exists(*file)  # Without a network this fails at once; the download retries for a minute.
    return None


def _create(name: str, weights: Path | None) -> Any:
    if ":" not in name and not timm.is_model(name):
        raise unknown("timm backbone", name, timm.list_models(name[:3] + "*")[:40] or ["timm's"])
    try:
        file = str(weights) if weights else _local_weights(name)
        options: dict[str, Any] = {"pretrained": True, "num_classes": 0}
        if file:
            overlay = {"file": file, "custom_load": file.endswith(".npz")}
            options["pretrained_cfg_overlay"] = overlay
        if timm.models.is_model_in_modules(name, ["vision_transformer"]):
            options |= {"dynamic_img_size": True, "weight_init": "skip"}
        return timm.create_model(name, **options).eval().requires_grad_(False)
    # Hub clients and checkpoint readers raise errors of many kinds.
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]
        if weights:
            raise GapkitError(f"{weights}: not weights for {name} ({cause})") from error
        advice = "connect to the network once, or give a file with --weights"
        raise GapkitError(f"cannot fetch the weights of {name} ({cause}); {advice}") from error


class Backbone:
    def __init__(self, name: str, weights: Path | None, device: torch.device) -> None:
        self.device, self.dtype = device, getattr(torch, fastest_precision(device))
        self.model = model = _create(name, weights).to(device, self.dtype)
        config = model.pretrained_cfg
        self.mean, self.std = (
            torch.tensor(config[key], device=device).view(3, 1, 1) for key in ("mean", "std")
        )
        any_size = getattr(model, "dynamic_img_size", not config.get("fixed_input_size"))
        self.fixed_size = None if any_size else tuple(config["input_size"][:0:-1])
        self.step_px = model.patch_embed.patch_size[0] if type(model) is VisionTransformer else 32
        if type(model) is VisionTransformer and model.global_pool == "token":
            last = model.blocks[-1]
            if type(last) is timm.models.vision_transformer.Block:
                # Only the class token is read, so the last MLP need not run on the patches.
                last.norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """Width and height, as the model is shown a picture of this shape."""
        steps = (AREA_PX / (height * width)) ** 0.5 / self.step_px
        across, down = (self.step_px * max(1, round(side * steps)) for side in (width, height))
        return self.fixed_size or (across, down)

    @torch.inference_mode()
    def embed(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """(n, d) for uint8 pictures of any shapes."""
        by_size, rows = defaultdict(list), dict[int, np.ndarray]()
        for index, picture in enumerate(pictures):
            by_size[self.input_size(*picture.shape[:2])].append(index)
        for size, indices in by_size.items():
            batch = np.stack([resize(pictures[index], size) for index in indices])
            srgb = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2) / 255
            embeddings = self.model(((srgb - self.mean) / self.std).to(self.dtype)).float()
            rows.update(zip(indices, embeddings.cpu().numpy(), strict=True))
        return np.stack([rows[index] for index in range(len(pictures))])
