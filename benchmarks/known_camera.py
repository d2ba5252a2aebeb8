"""Apply a known camera to some of the renders, and search for it from others.

    python benchmarks/known_camera.py WORK

The gap is then measured between two further parts of the renders, which the search never saw.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from harness import GRAPES

import gapkit

KNOWN = {
    "exposure": {"stops": [0.5, 1.3]},
    "channel_gains": {"red": [1.1, 1.3], "blue": [0.8, 0.95]},
    "vignette": {"corner_stops": [0.5, 1.2]},
    "blur": {"sigma_px": [0.6, 1.1]},
    "noise": {"shot": [0.02, 0.04], "read": [0.002, 0.006]},
    "contrast": {"gain": [1.05, 1.25]},
    "saturation": {"gain": [0.6, 0.85]},
}
CAMERAS = {"without JPEG": KNOWN, "with JPEG": KNOWN | {"jpeg": {"quality": [55, 75]}}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work / "known"
    paths = np.random.default_rng(0).permutation(sorted((GRAPES / "synthetic/images").iterdir()))
    names = ["renders", "to-photograph", "unseen-renders", "unseen-to-photograph"]
    for name, part in zip(names, np.split(paths, [182, 364, 428]), strict=True):
        if not (work / name).exists():
            (work / name).mkdir(parents=True)
            for path in part:
                shutil.copyfile(path, work / name / path.name)
    print("| camera | before | searched | the true camera | floor |\n" + "| --- " * 5 + "|")
    for number, (name, stages) in enumerate(CAMERAS.items()):
        known = gapkit.Recipe({"known": gapkit.Camera.from_dict({"stages": stages})})
        real, unseen = (
            gapkit.apply(known, work / part, work / f"{part}-{number}", seed=1).out
            for part in names[1::2]
        )
        found = gapkit.search(
            work / "renders", real, objective="gap", out=work / f"run-{number}"
        ).recipe
        results = [gapkit.measure(work / names[2], unseen, recipe=r) for r in (None, found, known)]
        before, searched, true = (result.gap for result in results)
        low, high = results[1].interval
        gaps = f"{before:.2f} | {searched:.2f} ({low:.2f} to {high:.2f}) | {true:.2f}"
        print(f"| {name} | {gaps} | {results[0].floor:.2f} |")


if __name__ == "__main__":
    main()
