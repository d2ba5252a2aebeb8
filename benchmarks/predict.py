"""`predict` with the default grape detector beside ultralytics' yolo11n, from files to files.

    python benchmarks/predict.py WORK [--model MODEL] [--copies 4]

yolo11n is built from its YAML and runs at 640 pixels. Untrained, it finds nothing, so it is spared
NMS and writing labels. Each rate is of the best of three runs, with imports left out.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from harness import GRAPES, timed
from train import trained

TIMED = """
import sys, time
model, images, out = sys.argv[1:]
{}
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
ARMS = {
    "gapkit": TIMED.format(
        "import gapkit, gapkit.models.inference, gapkit.models.networks.two_stage",
        "gapkit.predict(model, images, out)",
    ),
    **{
        f"ultralytics, batches of {batch}": TIMED.format(
            "from ultralytics import YOLO; import torchvision",
            f"for _ in YOLO('yolo11n.yaml').predict(images, imgsz=640, batch={batch}, stream=True, "
            "save_txt=True, project=out, verbose=False): pass",
        )
        for batch in (1, 8)
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--copies", type=int, default=4, help="of the 60 photographs")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    model = (
        arguments.model or work / json.loads(trained("day", "all", False, work)["output"])["model"]
    )
    shutil.rmtree(images := work / "predict/images", ignore_errors=True)
    images.mkdir(parents=True)
    for path in (GRAPES / "day/train/images").iterdir():
        for copy in range(arguments.copies):
            shutil.copy(path, images / f"{copy}-{path.name}")
    runs: dict[str, list] = {name: [] for name in ARMS}
    for name, code in [*ARMS.items()] * 3:
        shutil.rmtree(out := work / "predict/out", ignore_errors=True)
        run = timed([sys.executable, "-c", code, model.resolve(), images, out], work)
        runs[name].append((float(run["output"].split()[-1]), run["seconds"]))
    print("| program | images a second | whole process, s |\n| --- | --- | --- |")
    for name, times in runs.items():
        seconds, whole = min(times)
        print(f"| {name} | {len(list(images.iterdir())) / seconds:.1f} | {whole:.1f} |")


if __name__ == "__main__":
    main()
