"""The shots that `select` picks against random ones, each with unaugmented renders.

    python benchmarks/selection.py WORK

`select` always picks the same images from a folder, so each episode draws on another half of it.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from harness import DOMAINS, once
from scipy import stats

import gapkit
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.sampling import shuffled

SHOTS, EPISODES, DRAWS = (1, 5), 6, ("random", "select")
NAMES = ("day", "night", "peanut-jpg")


def episode(domain: str, draw: str, seed: int, work: Path) -> list[float]:
    renders, real = DOMAINS[domain]
    dataset = Dataset.open(real / "train", prefer_linear=True)
    half = replace(dataset, samples=shuffled(dataset.samples, seed)[::2])
    options = {"shots": SHOTS, "episodes": 1, "arms": ["synthetic"], "draw": draw, "seed": seed}
    found = gapkit.evaluate(renders, half, test=real / "valid", out=work, **options)
    return [100 * row["mean"] for row in found.results if row["metric"] in ("map50", "miou")]


def main() -> None:
    work, scores = Path(sys.argv[1]) / "selection", {}
    for seed, domain, draw in product(range(EPISODES), NAMES, DRAWS):
        run = partial(episode, domain, draw, seed, work)
        scores.setdefault((domain, draw), []).append(
            once(work / f"{domain}-{draw}-{seed}.json", run)
        )
    for (column, shots), domain in product(enumerate(SHOTS), NAMES):
        drawn, picked = (np.array(scores[domain, draw])[:, column] for draw in DRAWS)
        low, high = stats.ttest_rel(picked, drawn).confidence_interval()
        cells = [f"{arm.mean():.1f} ± {arm.std(ddof=1):.1f}" for arm in (drawn, picked)]
        print("", domain, shots, *cells, f"{low:+.1f} to {high:+.1f}", "", sep=" | ")


if __name__ == "__main__":
    main()
