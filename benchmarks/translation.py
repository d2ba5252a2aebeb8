"""The translator's FID, and whether it helps template matching.

    python benchmarks/translation.py WORK

For matching, each third of the scenes is translated by a translator that never saw it.
"""

import json
import shutil
import sys
from functools import partial
from itertools import product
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


def translate_by_folds(work: Path) -> Path:
    """`translate` holds out the second and fifth sixth of the names, so each fold shifts them."""
    scenes, out = sorted(path.name for path in (PAIRS / "rgb").iterdir()), work / "folds"
    out.mkdir(parents=True, exist_ok=True)
    for fold in range(3):
        shift, folder = fold * len(scenes) // 6, work / f"fold-{fold}"
        order = scenes[shift:] + scenes[:shift]
        for band, (number, name) in product(("rgb", "thermal"), enumerate(order)):
            (folder / band).mkdir(parents=True, exist_ok=True)
            shutil.copy2(PAIRS / band / name, folder / band / f"{number}.jpg")
        command = [*GAPKIT, "thermal", "translate", "rgb", "thermal", "--out", "fakes"]
        print(*once(folder / "run.json", partial(timed, command, folder)).values(), sep="\n")
        for number, name in enumerate(order):
            if number * 6 // len(order) % 3 == 1:
                shutil.copy(folder / f"fakes/images/{number}.png", out / f"{Path(name).stem}.png")
    return out


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    cases, translated = make_case("plain", work), translate_by_folds(work)
    for name, frames in {"grey": cases / "rgb", "translated": translated}.items():
        run_gapkit = partial(score_align, cases, work / f"template-{name}", "--translated", frames)
        print(name, "--method template", once(work / f"template-{name}.json", run_gapkit))
        run_baseline = partial(plain_search, cases, frames)
        print(name, "the plain search", once(work / f"plain-{name}.json", run_baseline))
    retry = partial(score_align, cases, work / "retried", "--translated", translated, "--retry")
    print("--retry", once(work / "retried.json", retry))


if __name__ == "__main__":
    main()
