"""The shots that `select` picks against random ones, each with unaugmented renders.

python benchmarks/selection.py WORK
"""

import sys
from pathlib import Path

from harness import DOMAINS

import gapkit

for domain in ("day", "night", "peanut-jpg"):
    renders, real = DOMAINS[domain]
    for draw in ("random", "select"):
        options = {"shots": 5, "episodes": 3, "arms": ["synthetic"], "draw": draw}
        out = Path(sys.argv[1])  # It shares its trainings with accuracy.py.
        found = gapkit.evaluate(renders, real / "train", test=real / "valid", out=out, **options)
        row = found.results[0]
        print(f"{domain}, {draw}: {100 * row['mean']:.1f} ± {100 * row['std']:.1f}", flush=True)
