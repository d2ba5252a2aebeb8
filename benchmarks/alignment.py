"""The accuracy and speed of `gapkit thermal align`, against a plain template search.

python benchmarks/alignment.py WORK [CASE...]
"""

import json
import runpy
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import rigs
from harness import GAPKIT, SHARED, once, timed

from gapkit import Alignment
from gapkit.formats.images.reading import read_image
from gapkit.thermal.registration.pairs import finish_refinement, start_refinement
from gapkit.thermal.registration.structure import Pyramid
from gapkit.thermal.registration.warp import Warp, fit_similarity, transform_points

BASELINE = runpy.run_path(str(SHARED / "yardstick/template_match.py"))


def plain(folder: Path) -> None:
    """The cases that come with the baseline."""
    cases = rigs.Cases(folder)
    for name, transform in BASELINE["make_cases"](rigs.PAIRS, folder).items():
        height, width = cv2.imread(str(folder / f"thermal/{name}.png"), 0).shape
        points = transform_points(np.linalg.inv(transform), rigs.grid((width + 1, height + 1)))
        cases.add_truth(name, name, points)


CASES = {
    "plain": plain,
    "distorted": rigs.distorted,
    "rotated": partial(rigs.distorted, degrees=10, seed=4),
    "one lens": rigs.one_lens,
    "thermal wider": rigs.thermal_wider,
    "decoys": rigs.decoys,
    "sequence": rigs.sequence,
    "full size": partial(rigs.sequence, sizes=((2592, 2048), (640, 512)), weak=False),
}


def make_case(case: str, work: Path) -> Path:
    folder = work / "cases" / case.replace(" ", "-")
    once(folder / "made.json", lambda: CASES[case](folder) or {})
    return folder


def mean_distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second, axis=-1).mean())


def errors(pair: dict, truth: list) -> tuple[float, float]:
    """The mean error in thermal pixels: of the matrix alone, and with the bend, as masks use it."""
    partner, thermal, rgb = truth[0], *np.array(truth[1:])
    if Path(pair["rgb"]).stem != partner:
        return np.inf, np.inf
    warp = Warp.from_dict(pair)
    projected = transform_points(warp.matrix, rgb)
    bent = transform_points(warp.matrix, warp.to_rgb(thermal, pair["thermal_size"]))
    return mean_distance(projected, thermal), mean_distance(projected, bent)


def score_align(folder: Path, out: Path, *options) -> dict:
    masks = ["--masks", folder / "masks"] if (folder / "masks").exists() else []
    command = [*GAPKIT, "thermal", "align", folder / "rgb", folder / "thermal", "--out", out]
    run = timed([*command, *masks, *options], out.parent)
    truth = json.loads((folder / "truth.json").read_text())
    pairs = Alignment.load(out).pairs
    with_partner = sum(bool(partner) for partner, *_ in truth.values())
    matrix, full = np.transpose([errors(pair, truth[Path(pair["thermal"]).stem]) for pair in pairs])
    accepted = np.array([pair["accepted"] for pair in pairs])
    return {
        "frames with a partner": f"{with_partner} of {len(truth)}",
        "accepted": int(accepted.sum()),
        "accepted, matrix within 3 px": int((accepted & (matrix <= 3)).sum()),
        "accepted, map within 3 px": int((accepted & (full <= 3)).sum()),
        "any, matrix within 3 px": int((matrix <= 3).sum()),
        "accepted, over 10 px or a decoy": int((accepted & (matrix > 10)).sum()),
        "s a frame": round(run["seconds"] / len(truth), 3),
        "peak MB": round(run["peak_mb"]),
    }


def refined_from_truth(folder: Path) -> int:
    """The frames within 3 px if the search is skipped, and refinement starts at the true pose."""
    count = 0
    for name, (_, *points) in json.loads((folder / "truth.json").read_text()).items():
        images = (read_image(folder / band / f"{name}.png") for band in ("rgb", "thermal"))
        pair = tuple(Pyramid(image, image.shape[1::-1]) for image in images)
        thermal, rgb = np.array(points)
        warp = finish_refinement(start_refinement([pair], Warp(fit_similarity(rgb, thermal)))).warp
        count += mean_distance(transform_points(warp.matrix, rgb), thermal) <= 3
    return count


def plain_search(folder: Path, max_frames: int, candidates: int) -> dict:
    """The baseline on edges, its better mode. It is scored on the true partner only.

    The other candidates count only towards its time.
    """
    truth, hits, started = json.loads((folder / "truth.json").read_text()), [], time.perf_counter()
    photographs = sorted((folder / "rgb").iterdir())
    for name, (partner, thermal, rgb) in list(truth.items())[:max_frames]:
        frame = cv2.imread(str(folder / f"thermal/{name}.png"), 0)
        for path in [*photographs[: candidates - 1], *(folder / "rgb").glob(f"{partner}.*")]:
            matrix = BASELINE["match"](cv2.imread(str(path), 0), frame, True)
        hits.append(mean_distance(transform_points(matrix, np.array(rgb)), thermal) <= 3)
    return {
        "within 3 px": f"{sum(hits)} of {len(hits)}",
        "s a frame": (time.perf_counter() - started) / len(hits),
    }


def time_long_sequence(folder: Path, work: Path, times: int) -> dict:
    """Time `align` and `temperature` on the sequence repeated `times` times."""
    for band, repeat in product(("rgb", "thermal", "masks"), range(times)):
        (work / band).mkdir(parents=True, exist_ok=True)
        for path in (folder / band).iterdir():
            prefix, seconds = path.stem.split("_")
            name = f"{prefix}_{float(seconds) + 62 * repeat:.3f}{path.suffix}"
            (work / band / name).unlink(missing_ok=True)
            if band == "thermal":
                degrees = cv2.imread(str(path), 0).astype(np.float32) / 10 + 15
                cv2.imwrite(str((work / band / name).with_suffix(".tif")), degrees)
            else:
                (work / band / name).hardlink_to(path)
    commands = [
        ["align", "rgb", "thermal", "--masks", "masks", "--out", "out"],
        ["temperature", "thermal", "--masks", "out", "--out", "degrees.csv"],
    ]
    return {words[0]: timed([*GAPKIT, "thermal", *words], work) for words in commands}


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    for case in sys.argv[2:] or CASES:
        folder = make_case(case, work)
        out = work / f"aligned-{folder.name}"
        print(case, once(out.with_suffix(".json"), partial(score_align, folder, out)), flush=True)
        if case in ("plain", "distorted", "rotated", "thermal wider"):
            print("  within 3 px from the true pose:", refined_from_truth(folder))
        if not sys.argv[2:] and (counts := {"plain": (60, 1), "full size": (1, 5)}.get(case)):
            record = work / f"baseline-{folder.name}.json"
            print("  the plain search", once(record, partial(plain_search, folder, *counts)))
    if not sys.argv[2:]:
        step = partial(time_long_sequence, make_case("full size", work), work / "long", 10)
        for name, run in once(work / "long.json", step).items():
            print(f"600 frames, {name}: {run['seconds']:.0f} s, {run['peak_mb']:.0f} MB")


if __name__ == "__main__":
    main()
