"""Kills each long command at a random moment, then fills its disk, and compares the reruns.

python benchmarks/interruptions.py WORK [SEED]
"""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import GAPKIT, SHARED

from gapkit.demo import make_scenes

BLOBS = f"{Path(__file__).resolve().parents[1] / 'examples/blobs.py'}:Blobs"
PLANTS = SHARED / "data/plants_rgbt"
MAX_FILE_BYTES = 700  # a write past it fails, as on a full disk
# The result files to compare. Those with timings or resume state would differ.
COMPARED = (
    ".png",
    ".jpg",
    ".txt",
    ".yaml",
    ".safetensors",
    "results.csv",
    "alignment.csv",
    "t.csv",
)


def commands(work: Path) -> dict[str, list]:
    scenes = [*make_scenes(work / "scenes", 40, 30)]
    small, out = ["--size", 96, "--backbone", "resnet18.a1_in1k"], ["--out", "out"]
    frames = [PLANTS / "rgb", PLANTS / "thermal"]
    return {
        "measure": ["measure", *scenes, *small],
        "search": ["search", *scenes, *small, "--rounds", 2, "--trials", 1, *out],
        "apply": ["apply", work / "search/whole/out", scenes[0], "--copies", 6, *out],
        "evaluate": [
            *("evaluate", *scenes, "--evaluator", BLOBS, "--arms", "real", "synthetic"),
            *("--size", 96, "--shots", 1, 2, "--episodes", 2, *out),
        ],
        "train": ["train", *scenes, "--size", 96, "--steps", 20, *out],
        "predict": ["predict", work / "train/whole/out", scenes[1], *out],
        "align": ["thermal", "align", *frames, *out],
        "translate": ["thermal", "translate", *frames, "--steps", 20, "--size", 64, *out],
        "temperature": ["thermal", "temperature", frames[1], "--out", "t.csv"],
    }


def start(words: list, folder: Path, full: bool = False) -> subprocess.Popen:
    folder.mkdir(parents=True, exist_ok=True)
    return subprocess.Popen(
        [*GAPKIT, *map(str, words)],
        cwd=folder,
        env=os.environ | {"GAPKIT_CACHE": str(folder / ".cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: (
            full and resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES,) * 2)
        ),
    )


def finished(words: list, folder: Path) -> dict:
    output = (process := start(words, folder)).communicate()[0]
    if process.returncode:
        raise SystemExit(output)
    files = (path for path in folder.rglob("*") if path.name.endswith(COMPARED))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    random.seed(int(sys.argv[2]) if sys.argv[2:] else 0)
    for name, words in commands(work).items():
        shutil.rmtree(work / name, ignore_errors=True)
        began, uninterrupted = time.perf_counter(), finished(words, work / name / "whole")
        moment = random.uniform(0.4, 0.9) * (time.perf_counter() - began)
        killed = start(words, broken := work / name / "broken")
        time.sleep(moment)
        killed.kill()
        killed.communicate()
        output = start(words, broken, full=True).communicate()[0].strip().splitlines()
        result = {"killed": killed.returncode < 0, "files": len(uninterrupted)}
        result |= {"same": finished(words, broken) == uninterrupted, "on a full disk": output[-1]}
        print(name, json.dumps(result | {"traceback": any("Traceback" in line for line in output)}))


if __name__ == "__main__":
    main()
