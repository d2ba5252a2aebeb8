"""The gap that a search leaves, and its wall time, beside the published staged random search.

    python benchmarks/search.py WORK [--seeds N]

Both fit on `train`. The independent scorer judges the files they wrote against `valid`.
With `--test valid` gapkit fits on all of `train`, as the baseline does; else a fifth is held out.
Finished steps are kept in WORK, so an interrupted run goes on where it stopped.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean

from harness import GAPKIT, GRAPES, PEANUT, once, reference_gap, timed, yardstick

# The renders for gapkit, the 8-bit renders for the baseline, and the real domain.
CASES = {
    "day": (GRAPES / "synthetic", GRAPES / "synthetic/images", GRAPES / "day"),
    "night": (GRAPES / "synthetic", GRAPES / "synthetic/images", GRAPES / "night"),
    "peanut": (PEANUT / "synthetic/exr", PEANUT / "synthetic/jpg", PEANUT),
}


def baseline(case: str, work: Path) -> dict:
    _, renders, real = CASES[case]
    command = [*yardstick("staged_random.py"), renders, real / "train/images", "--out", "applied"]
    run = timed(command, work)
    valid = real / "valid/images"
    return run | {
        "before": reference_gap(renders, valid, work),
        "after": reference_gap(work / "applied", valid, work),
    }


def search(cases: list[str], seed: int, whole: bool, work: Path) -> dict:
    renders = CASES[cases[0]][0]
    domains = [CASES[case][2] / "train" for case in cases]
    command = [*GAPKIT, "search", renders, *domains, "--stages", "--objective", "gap"]
    command += ["--test", *(CASES[case][2] / "valid" for case in cases)] if whole else []
    run = timed([*command, "--seed", seed, "--out", "run", "--json"], work, work / "cache")
    for case in cases:
        camera = ["--camera", case] if len(cases) > 1 else []
        timed([*GAPKIT, "apply", "run/recipe.yaml", renders, "--out", case, *camera], work)
        run[case] = reference_gap(work / case / "images", CASES[case][2] / "valid/images", work)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()

    def step(name: str, function: partial) -> dict:
        work = args.work.resolve() / name
        return once(work / "result.json", partial(function, work))

    print(
        "| case | renders | baseline | gapkit, by seed | share | baseline s | gapkit s | faster |"
    )
    print("| --- " * 8 + "|")
    alone = [([case], whole) for whole in (True, False) for case in CASES]
    for cases, whole in [*alone, (["day", "night"], False)]:
        name = "-".join(cases) + "-whole" * whole
        runs = [
            step(f"gapkit-{seed}-{name}", partial(search, cases, seed, whole))
            for seed in range(args.seeds if len(cases) == 1 else 1)
        ]
        for case in cases:
            base = step(f"baseline-{case}", partial(baseline, case))
            before, after = (base[key]["gap"] for key in ("before", "after"))
            gaps, seconds = [run[case]["gap"] for run in runs], mean(run["seconds"] for run in runs)
            label = case + ", joint" * (len(cases) > 1) + ", `--test`" * whole
            print(
                f"| {label} | {before:.2f} | {after:.2f} "
                f"| {', '.join(f'{gap:.2f}' for gap in gaps)} | {mean(gaps) / after:.2f} "
                f"| {base['seconds']:.0f} | {seconds:.0f} | {base['seconds'] / seconds:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
