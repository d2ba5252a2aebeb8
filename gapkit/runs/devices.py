"""Where torch runs, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gapkit.errors import GapkitError


def pick_device(name: str = "auto") -> torch.device:
    if name.lower() == "auto":
        gpus = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        return torch.device(next((gpu for gpu, present in gpus.items() if present), "cpu"))
    try:
        return torch.zeros(1, device=name.lower()).device
    except (RuntimeError, AssertionError) as error:
        raise GapkitError(f"device '{name}' is not available; try cpu, cuda or mps") from error


def fastest_precision(device: torch.device) -> str:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


@contextmanager
def one_thread_a_worker() -> Iterator[None]:
    """Whole images on each core beat one image split over all, and sum in a fixed order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
