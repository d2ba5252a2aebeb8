"""Pretrained timm weights: from a file, from the cache, or fetched once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import file_exists, try_to_load_from_cache

from gapkit.errors import GapkitError, unknown

# timm warns of every classifier that a backbone leaves unused.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def check_known(name: str) -> None:
    if ":" in name or not timm.is_model(name):
        raise unknown("timm backbone", name, timm.list_models(name[:3] + "*")[:40] or ["timm's"])


def _cached(name: str) -> str | None:
    """Weights fetched earlier: naming the file spares a request, which hangs when offline."""
    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not (config and config.hf_hub_id):
        return None
    file = config.hf_hub_id, config.hf_hub_filename or "model.safetensors"
    if isinstance(path := try_to_load_from_cache(*file), str):
        return path
    file_exists(*file)  # Without a network this fails at once; the download retries for a minute.
    return None


@contextmanager
def loading(name: str, weights: Path | None) -> Iterator[dict[str, Any]]:
    """The options that point `timm.create_model` at the weights, with one error if it fails."""
    if ":" not in name:
        check_known(name)
    try:
        file = str(weights) if weights else _cached(name)
        overlay = {"file": file, "custom_load": file.endswith(".npz")} if file else None
        yield {"pretrained_cfg_overlay": overlay} if file else {}
    except GapkitError:
        raise
    # Hub clients and checkpoint readers raise errors of many kinds.
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]
        if weights:
            raise GapkitError(f"{weights}: not weights for {name} ({cause})") from error
        advice = "connect to the network once, or give a file with --weights"
        raise GapkitError(f"cannot fetch the weights of {name} ({cause}); {advice}") from error
