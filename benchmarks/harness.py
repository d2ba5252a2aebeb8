"""What the benchmarks share: data paths, timed commands and cached results."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from gapkit.runs.files import once

SHARED = Path(os.environ.get("GAPKIT_SHARED", Path(__file__).resolve().parents[2] / "shared"))
GRAPES, PEANUT = SHARED / "data/grapes", SHARED / "data/peanut_weed"
DOMAINS = {
    "day": (GRAPES / "synthetic", GRAPES / "day"),
    "night": (GRAPES / "synthetic", GRAPES / "night"),
    "peanut": (PEANUT / "synthetic/exr", PEANUT),
    "peanut-jpg": (PEANUT / "synthetic/jpg", PEANUT),
    "carrots": (PEANUT / "synthetic/exr", SHARED / "data/carrots"),
}
DOMAINS |= {
    name: (SHARED / "data" / name / "synthetic", SHARED / "data" / name)
    for name in ("cones", "lego", "lego_scenes")
}
PAIRS = ["day", "night", "cones", "lego", "lego_scenes", "peanut", "carrots"]
GAPKIT = [sys.executable, "-m", "gapkit"]


def yardstick(script: str) -> list[str]:
    return [sys.executable, "-B", str(SHARED / "yardstick" / script)]


def timed(command: list, work: Path, cache: Path | None = None) -> dict:
    """Run a command in `work`; give its wall time, peak memory and output."""
    work.mkdir(parents=True, exist_ok=True)
    environment = os.environ | ({"GAPKIT_CACHE": str(cache)} if cache else {})
    start = time.perf_counter()
    process = subprocess.Popen(
        [str(word) for word in command], cwd=work, env=environment, stdout=subprocess.PIPE
    )
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "peak_mb": usage.ru_maxrss / 1024, "output": output}


def reference_gap(synthetic: Path, real: Path, work: Path) -> dict:
    """The independent scorer's terms for one folder against one domain."""
    report = json.loads(timed([*yardstick("score.py"), synthetic, real], work)["output"])
    return report["domains"][str(real)]


def searched(domain: str, work: Path) -> Path:
    """The recipe of a default search on a domain's `train`, with `valid` as its test."""
    (renders, real), out = DOMAINS[domain], work / f"search-{domain}"
    command = [*GAPKIT, "search", renders, real / "train", "--test", real / "valid", "--out", out]
    once(work / f"search-{domain}.json", partial(timed, command, work))
    return out / "recipe.yaml"
