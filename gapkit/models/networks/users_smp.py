"""Models that a user trained with segmentation-models-pytorch. No code in their files is run."""

import pkgutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import segmentation_models_pytorch as smp
import torch
from safetensors.torch import load_file
from timm.models import FeatureInfo

from gapkit.errors import BadFile, unknown
from gapkit.features.pretrained import check_known
from gapkit.formats.text import read_json
from gapkit.models.networks.segmenter import Segmenter

ARCHITECTURES = dict(smp.MODEL_ARCHITECTURES_MAPPING) | {"unet++": smp.UnetPlusPlus}
LAYERS = torch.nn.Module, FeatureInfo
LAYER_MODULES = ("segmentation_models_pytorch.", "timm.", "torch.nn.", "torchvision.models.")


def _unpickle(path: Path) -> Any:
    """Load a pickle that holds only tensors, and layers of smp and the libraries it is built on."""
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    resolved = [pkgutil.resolve_name(name) for name in named if name.startswith(LAYER_MODULES)]
    layers: list = [
        value for value in resolved if isinstance(value, type) and issubclass(value, LAYERS)
    ]
    if len(layers) < len(named):
        advice = "save the model with save_pretrained(), or only its state_dict()"
        raise BadFile(path, f"loading it could run code; {advice}")
    with torch.serialization.safe_globals(layers):
        return torch.load(path, "cpu", weights_only=True)


def _build(config: dict[str, Any], weights: dict[str, torch.Tensor]) -> Any:
    if (name := str(config.pop("_model_class")).lower()) not in ARCHITECTURES:
        raise unknown("architecture", name, ARCHITECTURES)
    if config.get("encoder_name", "").startswith("tu-"):
        check_known(config["encoder_name"][3:])
    # Training wrappers put a prefix before each key.
    head = next(key for key in weights if key.endswith("segmentation_head.0.weight"))
    prefix = head.removesuffix("segmentation_head.0.weight")
    overrides = {"encoder_weights": None, "classes": len(weights[head]), "activation": None}
    options = {
        key: value for key, value in config.items() if key.startswith(("encoder_", "decoder_"))
    }
    options |= {key: config[key] for key in ("upsampling", "aux_params") if key in config}
    model = ARCHITECTURES[name](**options | overrides)
    kept = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
    model.load_state_dict(kept)
    return model


def _model(path: Path, architecture: str | None) -> Any:
    saved: Any = _unpickle(path) if zipfile.is_zipfile(path) else load_file(path)
    if isinstance(saved, smp.base.SegmentationModel):
        saved.segmentation_head[-1] = torch.nn.Identity()
        return saved.float()
    for key in ("state_dict", "model_state_dict", "model"):
        saved = saved.get(key, saved)
    if architecture:
        decoder, _, encoder = architecture.partition(":")
        return _build({"_model_class": decoder, "encoder_name": encoder or "resnet34"}, saved)
    if not (config := path.with_name("config.json")).exists():
        advice = "name the network, as in --evaluator unet:resnet34"
        raise BadFile(path, f"it holds only weights; {advice}")
    return _build(read_json(config), saved)


class UsersSegmenter:
    def __init__(self, path: Path, architecture: str | None, device: str) -> None:
        model = _model(path, architecture)
        model.classification_head = None
        self.network = Segmenter(model, {}).to_device(device)
        count = max(model.segmentation_head[0].out_channels, 2)
        self.classes = ["background", *map(str, range(1, count))]

    def predict(self, picture: np.ndarray) -> np.ndarray:
        scores = self.network.predict(picture)
        # A binary model outputs a single logit, for the foreground.
        return np.concatenate([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
