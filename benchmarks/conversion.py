"""The time of `convert` from YOLO to COCO and back, against supervision, and of `inspect`.

    pip install supervision
    python benchmarks/conversion.py WORK [--images 100 10000]

Whole commands on 640x480 JPEG files, the best of three runs. Both programs copy the images.
"""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path

from harness import GAPKIT, once, timed
from sizes import SMALL, make

SUPERVISION = {
    "coco": """found = sv.DetectionDataset.from_yolo("in/images", "in/labels", "in/data.yaml")
found.as_coco("out/images", "out/annotations.json")""",
    "yolo": """[file] = glob.glob("as-coco/labels/*.json")
found = sv.DetectionDataset.from_coco("as-coco/images", file)
found.as_yolo("out/images", "out/labels", "out/data.yaml")""",
}


def best_seconds(command: list, folder: Path) -> float:
    times = []
    for _ in range(3):
        shutil.rmtree(folder / "out", ignore_errors=True)
        times.append(timed(command, folder)["seconds"])
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[100, 10_000])
    args = parser.parse_args()
    for count in args.images:
        folder = args.work.resolve() / f"conversion-{count}"
        once(folder / "made.json", partial(make, folder / "in", count, SMALL, "jpg"))
        (folder / "in/data.yaml").write_text("names: [grapes]\n")
        shutil.rmtree(folder / "as-coco", ignore_errors=True)
        timed([*GAPKIT, "convert", "in", "--labels", "coco", "--out", "as-coco"], folder)
        for target, source in (("coco", "in"), ("yolo", "as-coco")):
            command = [*GAPKIT, "convert", source, "--labels", target, "--out", "out"]
            script = f"import glob, supervision as sv\n{SUPERVISION[target]}"
            ours, theirs = (
                best_seconds(c, folder) for c in (command, [sys.executable, "-c", script])
            )
            times = f"{ours:.1f} s, supervision {theirs:.1f} s"
            print(f"{count} to {target}: {times}, {theirs / ours:.1f}x")
        seconds = best_seconds([*GAPKIT, "inspect", "in", "--out", "out"], folder)
        print(f"{count} inspect: {seconds:.1f} s")


if __name__ == "__main__":
    main()
