"""On one device: the camera's speed against kornia's, and a search's time against the CPU's.

python benchmarks/devices.py WORK [--device cuda]
"""

import argparse
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from apply import STAGES, kornia_chain
from harness import DOMAINS, GAPKIT, timed

import gapkit
from gapkit.datasets.dataset import Dataset
from gapkit.formats.images.reading import read_image
from gapkit.runs.devices import pick_device

BATCH, SECONDS = 16, 5


@torch.inference_mode()
def rate(chain: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> float:
    """Images a second. Reading a value waits for the device."""
    chain(batch).sum().item()
    start, images = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        chain(batch).sum().item()
        images += len(batch)
    return images / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", default="auto")
    args, (renders, real) = parser.parse_args(), DOMAINS["day"]
    device, work = pick_device(args.device), args.work.resolve() / "devices"
    samples = Dataset.open(renders, prefer_linear=True).samples[:BATCH]
    pictures = [read_image(sample.path, 416) for sample in samples]
    batch = torch.from_numpy(np.stack(pictures)).to(device).permute(0, 3, 1, 2).contiguous() / 255
    for jpeg in (True, False):
        stages = {name: settings for name, settings in STAGES.items() if jpeg or name != "jpeg"}
        recipe = gapkit.Recipe({"all": gapkit.Camera.from_dict({"stages": stages})})
        with device:
            kornia_rate = rate(partial(kornia_chain, kornia_jpeg=jpeg), batch)
        gapkit_rate = rate(gapkit.RecipeModule(recipe), batch)
        rates = f"{gapkit_rate:.0f} images a second against kornia's {kornia_rate:.0f}"
        speedup = gapkit_rate / kornia_rate
        print(f"{device}, {len(stages)} stages: {rates}, {speedup:.1f}x", flush=True)
    for name in [] if device.type == "cpu" else [str(device), "cpu"]:
        shutil.rmtree(work, ignore_errors=True)
        search = [*GAPKIT, "search", renders, real / "train", "--device", name]
        print(f"search on {name}: {timed(search, work, work / 'cache')['seconds']:.0f} s")


if __name__ == "__main__":
    main()
