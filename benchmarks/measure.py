"""`gapkit measure` beside the plain scorer on the same images: cold, cached, and agreement.

python benchmarks/measure.py WORK
"""

import argparse
import json
import shutil
from pathlib import Path

from harness import GAPKIT, GRAPES, PEANUT, timed, yardstick

# Both programs draw the same 128 renders when given the same limit.
CASES = {
    "128 renders, 60 by day": [GRAPES / "synthetic/images", GRAPES / "day/train/images"],
    "100 renders, 20 of peanut": [PEANUT / "synthetic/jpg", PEANUT / "valid/images"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work.resolve() / "measure"
    print("| images | scorer s | cold s | faster | cached s | faster | worst term off by |")
    print("| --- " * 7 + "|")
    for name, folders in CASES.items():
        shutil.rmtree(work / "cache", ignore_errors=True)
        plain = timed([*yardstick("score.py"), *folders, "--limit", 128], work)
        command = [*GAPKIT, "measure", *folders, "--limit", 128, "--json"]
        cold, cached = (timed(command, work, work / "cache") for _ in range(2))
        expected, terms = (
            json.loads(r["output"])["domains"][str(folders[1])] for r in (plain, cold)
        )
        worst = max(abs(terms[term] / value - 1) for term, value in expected.items())
        times = "".join(
            f"| {run['seconds']:.1f} | {plain['seconds'] / run['seconds']:.1f}x "
            for run in (cold, cached)
        )
        print(f"| {name} | {plain['seconds']:.1f} {times}| {worst:.1%} |")
    seconds = sorted(timed([*GAPKIT, "--help"], work)["seconds"] for _ in range(9))
    print(f"\n`gapkit --help`: {seconds[4]:.2f} s, the median of 9")


if __name__ == "__main__":
    main()
