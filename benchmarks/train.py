"""`train` with its defaults on all of each `train` folder, scored on `valid`.

python benchmarks/train.py WORK [--pairs day night]
"""

import argparse
import json
from functools import partial
from pathlib import Path

from harness import DOMAINS, GAPKIT, PAIRS, once, searched, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--pairs", nargs="+", default=PAIRS)
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    print("| pair | score | wall time | waiting for data |\n| --- | --- | --- | --- |")
    for name in arguments.pairs:
        renders, real = DOMAINS[name]
        command = [*GAPKIT, "train", renders, real / "train", "--test", real / "valid", "--json"]
        command += ["--recipe", searched(name, work), "--out", work / f"train-{name}"]
        run = once(work / f"train-{name}.json", partial(timed, command, work))
        result = json.loads(run["output"])
        metric, score = next(iter(result["scores"][str(real / "train")].items()))
        waiting = result["facts"]["waiting_share"]
        print(f"| {name} | {metric} {100 * score:.1f} | {run['seconds']:.0f} s | {waiting:.0%} |")


if __name__ == "__main__":
    main()
