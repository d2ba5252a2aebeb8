"""Where torch runs, and at what precision."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import numpy as np
import torch

from gapkit.errors import GapkitError, unknown
from gapkit.runs.parallel import serial

PRECISIONS = ("float32", "bfloat16")


@cache
def pick_device(name: str = "auto") -> torch.device:
    if name.lower() == "auto":
        gpus = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        return torch.device(next((gpu for gpu, present in gpus.items() if present), "cpu"))
    try:
        return torch.zeros(1, device=name.lower()).device
    except (RuntimeError, AssertionError) as error:
        raise GapkitError(f"device '{name}' is not available; try cpu, cuda or mps") from error


def fastest_precision(device: torch.device) -> str:
    """Choose bfloat16 only with hardware support: emulated, it is slower than float32."""
    if chosen := os.environ.get("GAPKIT_PRECISION", "").lower():
        if chosen not in PRECISIONS:
            raise unknown("GAPKIT_PRECISION", chosen, PRECISIONS)
        return chosen
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def memory_format(device: torch.device) -> torch.memory_format:
    """Choose channels-last on CPU and CUDA, where it is faster. On MPS it has had gradient bugs."""
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def on_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy an array to a device. On CUDA, this does not wait for the work that is queued there."""
    tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return tensor.to(device, non_blocking=device.type == "cuda")


def has_fused_optimiser(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda")


def _in_float32(forward: Callable, inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(inputs.float())


def avoid_slow_gradients(network: torch.nn.Module) -> None:
    """On a CPU, run the depthwise convolutions in float32 that have no fast bfloat16 gradient."""
    for layer in (layer for layer in network.modules() if type(layer) is torch.nn.Conv2d):
        is_slow = layer.groups > 1 and (max(layer.kernel_size) > 3 or max(layer.stride) > 1)
        if is_slow and layer.weight.is_cpu:
            layer.forward = partial(_in_float32, layer.forward)  # type: ignore[method-assign]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Check the message too, as MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def split_on_out_of_memory(
    function: Callable[[np.ndarray], torch.Tensor], batch: np.ndarray
) -> torch.Tensor:
    """Apply `function` to a batch, halving it recursively when the device runs out of memory."""
    try:
        return function(batch)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if len(batch) == 1:
            raise GapkitError("out of device memory for one image; try --device cpu") from None
    # Outside the handler, whose traceback would keep the tensors alive.
    return torch.cat([split_on_out_of_memory(function, half) for half in np.array_split(batch, 2)])


@cache
def keep_freed_memory() -> None:
    """Stop glibc returning each image-sized block to the OS, which halves augmentation speed."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for setting, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(setting, megabytes * 2**20)


@contextmanager
def one_thread_per_worker(device: torch.device) -> Iterator[None]:
    """Limit torch to one thread per worker: faster than intra-op threads, and deterministic.

    MPS has one command buffer, which threads cannot share, so its work stays on this thread.
    """
    keep_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with serial() if device.type == "mps" else nullcontext():
            yield
    finally:
        torch.set_num_threads(threads)


def prepare_to_train(device: str, threads: int | None) -> torch.device:
    """Change process-wide settings for training, and pick the device. For child processes only."""
    import cv2

    keep_freed_memory()
    cv2.setNumThreads(0)
    torch.set_num_threads(threads or torch.get_num_threads())
    # Vanishing gradients become denormal floats, which are slow on CPUs.
    torch.set_flush_denormal(True)
    return pick_device(device)
