"""Pretrained timm weights: from a file, from the cache, or fetched once."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import file_exists, try_to_load_from_cache
from torch import nn
from torch.overrides import TorchFunctionMode

from gapkit.errors import GapkitError, MissingWeights, first_line, unknown

# timm warns of every classifier that a backbone leaves unused.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def check_known(name: str) -> None:
    if ":" in name or not timm.is_model(name):
        raise unknown("timm backbone", name, timm.list_models(name[:3] + "*")[:40] or ["timm's"])


def _cached(name: str) -> str | None:
    """The path of weights downloaded earlier. Using it avoids a request, which hangs offline."""
    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not (config and config.hf_hub_id):
        return None
    file = config.hf_hub_id, config.hf_hub_filename or "model.safetensors"
    if isinstance(path := try_to_load_from_cache(*file), str):
        return path
    file_exists(*file)  # Without a network this fails at once; the download retries for a minute.
    return None


class _CopyRecorder(TorchFunctionMode):
    """Records the tensors that weights are copied into, as timm silently skips missing ones."""

    def __init__(self) -> None:
        super().__init__()
        self.filled: set[torch.Tensor] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.copy_:
            self.filled.add(args[0])
        return func(*args, **kwargs or {})


def _unfilled(backbone: nn.Module, filled: set[torch.Tensor]) -> list[str]:
    statistics = (pair for pair in backbone.named_buffers() if ".running_" in pair[0])
    tensors = (*backbone.named_parameters(), *statistics)
    return [name for name, tensor in tensors if tensor not in filled]


def load_pretrained[Module: nn.Module](
    name: str,
    weights: Path | None,
    create: Callable[..., Module],
    backbone_of: Callable[[Module], nn.Module] = lambda network: network,
) -> Module:
    """Call `create` with the options that point timm at the weights of the backbone `name`.

    A file that leaves any part of `backbone_of(network)` unloaded is refused.
    """
    if ":" not in name:
        check_known(name)
    recorder = _CopyRecorder()
    try:
        file = str(weights) if weights else _cached(name)
        overlay = {"file": file, "custom_load": file.endswith(".npz")} if file else None
        with recorder if weights else nullcontext():
            network = create(**{"pretrained_cfg_overlay": overlay} if file else {})
    except GapkitError:
        raise
    # Hub clients and checkpoint readers raise errors of many kinds.
    except Exception as error:
        cause = first_line(error).split(". ")[0]
        if weights:
            raise GapkitError(f"{weights}: not weights for {name} ({cause})") from error
        advice = "connect to the network once, or give a file with --weights"
        raise MissingWeights(f"cannot fetch the weights of {name} ({cause}); {advice}") from error
    if weights and (missing := _unfilled(backbone_of(network), recorder.filled)):
        lacking = f"it lacks {len(missing)} of its tensors, such as {missing[0]}"
        raise GapkitError(f"{weights}: not weights for {name} ({lacking})")
    return network
