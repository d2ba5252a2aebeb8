"""The translator's FID, and whether it helps template matching.

python benchmarks/translation.py WORK
"""

import json
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from alignment import BASELINE, make_case, mean_distance, score_align
from harness import GAPKIT, once, timed
from rigs import PAIRS


def plain_search(cases: Path, frames: Path) -> dict:
    """The baseline's correlation, with `frames` in place of the RGB frames."""
    errors = []
    for name, (_, thermal, rgb) in json.loads((cases / "truth.json").read_text()).items():
        paths = (folder / f"{name}.png" for folder in (cases / "rgb", frames, cases / "thermal"))
        photograph, translated, frame = (cv2.imread(str(path), 0) for path in paths)
        matrix = BASELINE["match"](cv2.resize(translated, photograph.shape[::-1]), frame, False)
        errors.append(mean_distance(cv2.transform(np.array(rgb), matrix[:2]), thermal))
    return {f"within {limit} px": int((np.array(errors) <= limit).sum()) for limit in (3, 10)}


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    command = [*GAPKIT, "thermal", "translate", PAIRS / "rgb", PAIRS / "thermal", "--out", "fakes"]
    print(*once(work / "translate.json", partial(timed, command, work)).values(), sep="\n")
    cases = make_case("plain", work)
    for name, frames in {"grey": cases / "rgb", "translated": work / "fakes/images"}.items():
        run_gapkit = partial(score_align, cases, work / f"template-{name}", "--translated", frames)
        print(name, "--method template", once(work / f"template-{name}.json", run_gapkit))
        run_baseline = partial(plain_search, cases, frames)
        print(name, "the plain search", once(work / f"plain-{name}.json", run_baseline))


if __name__ == "__main__":
    main()
