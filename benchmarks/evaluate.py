"""The time of `evaluate` with its default arms and shots.

python benchmarks/evaluate.py WORK [--pair day] [--episodes 10]
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import mean

from harness import DOMAINS, GAPKIT, once, searched, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--pair", default="day", choices=DOMAINS)
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    work, (renders, real) = arguments.work.resolve(), DOMAINS[arguments.pair]
    out = work / f"evaluate-{arguments.pair}-{arguments.episodes}"
    command = [*GAPKIT, "evaluate", renders, real / "train", "--test", real / "valid", "--json"]
    command += ["--recipe", searched(arguments.pair, work), "--episodes", arguments.episodes]
    run = once(out.with_suffix(".json"), partial(timed, [*command, "--out", out], work))
    result = json.loads(run["output"])
    waiting = [row["waiting_share"] for row in result["episodes"] if row["arm"] == "recipe"]
    print(f"{len(result['episodes'])} trainings in {run['seconds'] / 60:.1f} minutes")
    print(f"waiting for data with the recipe: {mean(waiting):.0%}, at most {max(waiting):.0%}")
    print(*(answer["text"] for answer in result["answers"]), *result["verdicts"], sep="\n")


if __name__ == "__main__":
    main()
