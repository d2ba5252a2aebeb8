"""Time and peak memory of measuring every one of many renders.

    python benchmarks/scale.py WORK [--images 10000]

The renders are the grape renders, shifted to make each distinct. `measure --limit 0` embeds them
all, so it is run with a small backbone unless --backbone says otherwise.
"""

import argparse
import shutil
from pathlib import Path

import cv2
import numpy as np
from harness import GAPKIT, GRAPES, timed


def make_renders(folder: Path, count: int) -> None:
    sources = sorted((GRAPES / "synthetic/images").iterdir())
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        if not (label := folder / f"labels/{number:05}.txt").exists():
            turn, index = divmod(number, len(sources))
            picture = np.roll(cv2.imread(str(sources[index])), 19 * turn, axis=1)
            cv2.imwrite(str(folder / f"images/{number:05}.jpg"), picture)
            shutil.copyfile(GRAPES / f"synthetic/labels/{sources[index].stem}.txt", label)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    args = parser.parse_args()
    renders = args.work.resolve() / f"renders-{args.images}"
    work, real = args.work.resolve() / "scale", GRAPES / "day/train"
    make_renders(renders, args.images)
    shutil.rmtree(work, ignore_errors=True)
    every = ["measure", renders, real, "--limit", 0, "--backbone", args.backbone]
    commands = {
        f"measure --limit 0 --backbone {args.backbone}": every,
        "the same, cached": every,
    }
    print("| command | seconds | peak GB |\n| --- | --- | --- |")
    for name, words in commands.items():
        run = timed([*GAPKIT, *words], work, work / "cache")
        print(f"| {name} | {run['seconds']:.0f} | {run['peak_mb'] / 1024:.1f} |", flush=True)


if __name__ == "__main__":
    main()
