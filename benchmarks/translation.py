"""The translator's FID, and whether it helps the paper's matching.

python benchmarks/translation.py WORK
"""

import json
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from alignment import PLAIN, aligned, made
from harness import GAPKIT, once, timed
from rigs import PAIRS


def plain_search(cases: Path, frames: Path) -> dict:
    """The baseline's own correlation, on these in place of the photographs."""
    errors = []
    for name, (_, thermal, rgb) in json.loads((cases / "truth.json").read_text()).items():
        paths = (folder / f"{name}.png" for folder in (cases / "rgb", frames, cases / "thermal"))
        photograph, stand_in, frame = (cv2.imread(str(path), 0) for path in paths)
        matrix = PLAIN["match"](cv2.resize(stand_in, photograph.shape[::-1]), frame, False)
        errors.append(
            np.linalg.norm(cv2.transform(np.array(rgb), matrix[:2]) - thermal, axis=-1).mean()
        )
    return {f"within {most} px": int((np.array(errors) <= most).sum()) for most in (3, 10)}


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    command = [*GAPKIT, "thermal", "translate", PAIRS / "rgb", PAIRS / "thermal", "--out", "fakes"]
    print(*once(work / "translate.json", partial(timed, command, work)).values(), sep="\n")
    cases = made("plain", work)
    for name, frames in {"grey": cases / "rgb", "translated": work / "fakes/images"}.items():
        ours = partial(aligned, cases, work / f"template-{name}", "--translated", frames)
        print(name, "--method template", once(work / f"template-{name}.json", ours))
        theirs = partial(plain_search, cases, frames)
        print(name, "the plain search", once(work / f"plain-{name}.json", theirs))


if __name__ == "__main__":
    main()
