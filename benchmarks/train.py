"""`train` with its defaults, scored on `valid`.

    python benchmarks/train.py WORK [--pairs day night] [--labels 0 1 5 all] [--real-only]

With fewer than all labels, `search` and `train` both see a copy of `train` that has only those.
"""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from harness import DOMAINS, GAPKIT, PAIRS, once, searched, timed

import gapkit
from gapkit.datasets.dataset import Dataset
from gapkit.episodes.folds import draw


def with_few_labels(source: Path, count: int, folder: Path) -> Path:
    if not folder.exists():
        dataset = Dataset.open(source, prefer_linear=False)
        is_masks = dataset.read_labels().tasks()[0].name == "masks"
        gapkit.convert(source, folder, labels="masks" if is_masks else "yolo")
        kept = {sample.path.stem for sample in draw(dataset.samples, count, 0, 0)}
        for path in (labels := folder / ("masks" if is_masks else "labels")).rglob("*.*"):
            if path.stem not in kept:
                path.unlink()
        (folder / "data.yaml").unlink(missing_ok=True)
        if not kept:
            shutil.rmtree(labels)
    return folder


def trained(name: str, labels: str, real_only: bool, work: Path) -> dict:
    (renders, real), title = DOMAINS[name], f"{name}-{labels}"
    photographs, test = real / "train", ["--test", real / "valid"]
    if labels != "all":
        photographs = with_few_labels(photographs, int(labels), work / f"few-{title}" / name)
    if real_only:
        title, inputs = f"{title}-real-only", ["--real-only", photographs]
    elif labels == "all":
        inputs = [renders, photographs, "--recipe", searched(name, work)]
    else:
        search = [*GAPKIT, "search", renders, photographs, *test, "--out", f"search-{title}"]
        once(work / f"search-{title}.json", partial(timed, search, work))
        inputs = [renders, photographs, "--recipe", f"search-{title}"]
    command = [*GAPKIT, "train", *inputs, *test, "--json", "--out", f"train-{title}"]
    return once(work / f"train-{title}.json", partial(timed, command, work))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--pairs", nargs="+", default=PAIRS)
    parser.add_argument("--labels", nargs="+", default=["all"])
    parser.add_argument("--real-only", action="store_true")
    arguments = parser.parse_args()
    print("| pair | labels | score | wall time | waiting for data |\n" + "| --- " * 5 + "|")
    for name in arguments.pairs:
        for labels in arguments.labels:
            run = trained(name, labels, arguments.real_only, arguments.work.resolve())
            result = json.loads(run["output"])
            [scores], waiting = result["scores"].values(), result["facts"]["waiting_share"]
            metric, score = next(iter(scores.items()))
            cells = f"{metric} {100 * score:.1f} | {run['seconds']:.0f} s | {waiting:.0%}"
            print(f"| {name} | {labels} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
