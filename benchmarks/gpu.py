"""Every figure for CUDA, within ten minutes, from data that it makes itself.

    python benchmarks/gpu.py WORK [--rows camera search evaluate] [--device cuda]

The data are the demo's scenes at 416 pixels, as many as the grape set has.
"""

import argparse
import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from apply import STAGES, kornia_chain
from harness import GAPKIT, timed

import gapkit
from gapkit.demo import make_scenes
from gapkit.formats.images.reading import read_image

SIZE, RENDERS, PHOTOGRAPHS = 416, 500, 125
BATCH, SECONDS = 16, 2
ROWS = ["camera", "search", "evaluate"]


@torch.inference_mode()
def rate(chain: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> float:
    """Images a second. Reading a value waits for the device."""
    for _ in range(3):
        chain(batch).sum().item()
    start, images = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        chain(batch).sum().item()
        images += len(batch)
    return images / elapsed


def time_camera(renders: Path, device: torch.device) -> None:
    pictures = np.stack([read_image(path) for path in sorted(renders.glob("images/*"))[:BATCH]])
    batch = torch.from_numpy(pictures).to(device).permute(0, 3, 1, 2).contiguous() / 255
    for jpeg in (True, False):
        stages = {name: settings for name, settings in STAGES.items() if jpeg or name != "jpeg"}
        recipe = gapkit.Recipe({"all": gapkit.Camera.from_dict({"stages": stages})})
        theirs = rate(partial(kornia_chain, kornia_jpeg=jpeg), batch)
        ours = rate(gapkit.RecipeModule(recipe), batch)
        rates = f"{ours:.0f} images a second, {ours / theirs:.1f}x kornia's {theirs:.0f}"
        print(f"| the camera, {'with' if jpeg else 'without'} JPEG | {rates} |", flush=True)


def time_search(renders: Path, real: Path, work: Path, device: str) -> None:
    unlabelled = shutil.copytree(real / "images", work / "unlabelled")
    for name, folder in (("without labels", unlabelled), ("with labels", real)):
        shutil.rmtree(work / "search", ignore_errors=True)
        command = [*GAPKIT, "search", renders, folder, "--out", "search", "--device", device]
        seconds = timed(command, work, work / f"cache {name}")["seconds"]
        print(f"| `search`, {name} | {seconds:.0f} s |", flush=True)


def time_evaluate(renders: Path, real: Path, work: Path, device: str) -> None:
    command = [*GAPKIT, "evaluate", renders, real, "--recipe", "search", "--device", device]
    run = timed([*command, "--shots", 1, 5, 10, "--episodes", 10, "--json"], work)
    episodes = json.loads(run["output"])["episodes"]
    print(f"| `evaluate`, {len(episodes)} trainings | {run['seconds'] / 60:.1f} minutes |")
    for arm in dict.fromkeys(episode["arm"] for episode in episodes):
        shares = [episode["waiting_share"] for episode in episodes if episode["arm"] == arm]
        print(f"| waiting for data, `{arm}` | {mean(shares):.0%}, at most {max(shares):.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    shutil.rmtree(work := arguments.work.resolve() / "cuda", ignore_errors=True)
    renders, real = make_scenes(work, RENDERS, PHOTOGRAPHS, SIZE)
    print("| what | measured |\n| --- | --- |", flush=True)
    if "camera" in arguments.rows:
        time_camera(renders, torch.device(arguments.device))
    if {"search", "evaluate"} & set(arguments.rows):
        time_search(renders, real, work, arguments.device)
    if "evaluate" in arguments.rows:
        time_evaluate(renders, real, work, arguments.device)


if __name__ == "__main__":
    main()
