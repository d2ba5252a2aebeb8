"""The time of a default `evaluate`, and whether ten times the training ranks its arms alike.

    python benchmarks/evaluate.py WORK [--domain day] [--long-episodes 3]

The long run has the same draws as the first episodes of the short one. It wants a GPU.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import mean

from harness import DOMAINS, GAPKIT, once, searched, timed

from gapkit.episodes.conditions import DEFAULT_ARMS, DEFAULT_SHOTS


def scores(result: dict, shots: int, episodes: int) -> list[float]:
    rows = [
        row for row in result["episodes"] if row["shots"] == shots and row["episode"] < episodes
    ]
    metric = result["results"][0]["metric"]
    return [mean(row[metric] for row in rows if row["arm"] == arm) for arm in DEFAULT_ARMS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--domain", default="day", choices=DOMAINS)
    parser.add_argument("--long-episodes", type=int, default=3)
    arguments = parser.parse_args()
    work, name, few = arguments.work.resolve(), arguments.domain, arguments.long_episodes
    renders, real = DOMAINS[name]
    command = [*GAPKIT, "evaluate", renders, real / "train", "--test", real / "valid", "--json"]
    command += ["--recipe", searched(name, work), "--out", work / f"evaluate-{name}"]

    def evaluated(record: str, *options: object) -> tuple[float, dict]:
        run = once(work / f"{record}.json", partial(timed, [*command, *options], work))
        return run["seconds"], json.loads(run["output"])

    seconds, short = evaluated(f"evaluate-{name}", "--episodes", 10)
    waiting = [row["waiting_share"] for row in short["episodes"] if row["arm"] == "recipe"]
    print(f"{len(short['episodes'])} trainings in {seconds / 60:.1f} minutes")
    print(f"waiting for data with the recipe: {mean(waiting):.0%}, at most {max(waiting):.0%}")
    print(*short["verdicts"], sep="\n")
    runs = {"default, 10 episodes": (short, 10), f"default, first {few}": (short, few)}
    if few:
        [schedule] = short["settings"]["evaluators"].values()
        options = "--episodes", few, "--steps", 10 * schedule["steps"]
        runs[f"10x steps, first {few}"] = evaluated(f"evaluate-{name}-long-{few}", *options)[1], few
    print(f"| shots | training | {' | '.join(DEFAULT_ARMS)} |\n{'| --- ' * 5}|")
    for shots in DEFAULT_SHOTS:
        for label, (result, episodes) in runs.items():
            if episodes:
                cells = " | ".join(
                    f"{100 * score:.1f}" for score in scores(result, shots, episodes)
                )
                print(f"| {shots} | {label} | {cells} |")


if __name__ == "__main__":
    main()
