"""The time and memory of each command, on few images and on many, small and large, JPEG and EXR.

    python benchmarks/sizes.py WORK [--images N...] [--kinds KIND...] [--commands NAME...] [--api]

The folders repeat some grape renders, and a few bytes after each picture make every file distinct.
The photographs are the day frames. Each run starts with an empty cache. With --api, the function
is timed in a process that has done its imports.
"""

import argparse
import json
import shutil
import sys
from functools import cache, partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
from harness import DOMAINS, GAPKIT, once, searched, timed

from gapkit import Recipe
from gapkit.datasets.dataset import Dataset
from gapkit.episodes.recipes import hand_set

SMALL, LARGE, PICTURES = (640, 480), (5472, 3648), 40
KINDS = {
    "small-jpg": (SMALL, "jpg"),
    "small-exr": (SMALL, "exr"),
    "large-jpg": (LARGE, "jpg"),
    "large-exr": (LARGE, "exr"),
}
CALL = """
import json, sys, time, gapkit, gapkit.features.backbone, gapkit.searches.methods
name, arguments, options = json.loads(sys.argv[1])
function, start = getattr(gapkit, name), time.perf_counter()
function(*arguments, **options)
print(time.perf_counter() - start)
"""


def make(folder: Path, count: int, size: tuple[int, int], suffix: str) -> None:
    samples = Dataset.open(DOMAINS["day"][0], prefer_linear=True).samples[:PICTURES]
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)

    @cache
    def content(number: int) -> bytes:
        picture = cv2.imread(str(samples[number].path))
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_CUBIC)
        if suffix == "jpg":
            return cv2.imencode(".jpg", picture)[1].tobytes()
        light = ((np.arange(256) / 255) ** 2.2).astype(np.float16)[picture[..., ::-1]]
        header, path = {"compression": OpenEXR.ZIP_COMPRESSION}, folder / ".draft.exr"
        OpenEXR.File(header, {"RGB": np.ascontiguousarray(light)}).write(str(path))
        return path.read_bytes()

    for n in range(count):
        (folder / f"images/{n:05}.{suffix}").write_bytes(content(n % PICTURES) + n.to_bytes(4))
        image = samples[n % PICTURES].path
        shutil.copy(
            image.parents[1] / "labels" / f"{image.stem}.txt", folder / f"labels/{n:05}.txt"
        )


def make_thermal(images: Path, folder: Path) -> None:
    """For each picture, the middle of its red channel as degrees at 320x240."""
    folder.mkdir(exist_ok=True)

    @cache
    def content(number: int) -> bytes:
        red = cv2.imread(str(images / f"{number:05}.jpg"))[..., 2]
        middle = cv2.resize(red, (400, 300), interpolation=cv2.INTER_AREA)[30:270, 40:360]
        return cv2.imencode(".tif", 15 + middle.astype(np.float32) / 10)[1].tobytes()

    for path in images.iterdir():
        (folder / f"{path.stem}.tif").write_bytes(content(int(path.stem) % PICTURES))


def calls(images: Path, recipe: Path, model: Path) -> dict[str, tuple[list, dict]]:
    real, test = (DOMAINS["day"][1] / part for part in ("train", "valid"))
    training = {"recipe": recipe, "test": test, "out": "out"}
    thermal = images.with_name("thermal")
    on_thermal = {
        "thermal align": ([images / "images", thermal], {"out": "out"}),
        "thermal temperature": ([thermal], {"out": "out.csv"}),
    }
    return (on_thermal if thermal.exists() else {}) | {
        "inspect": ([images], {}),
        "convert": ([images], {"labels": "coco", "out": "out"}),
        "score": ([model, images], {}),
        "measure": ([images, real], {}),
        "select": ([images], {}),
        "search": ([images, real], {"test": test, "out": "out"}),
        "apply": ([recipe, images], {"out": "out", "format": "jpg"}),
        "evaluate": ([images, real], training | {"shots": 1, "episodes": 2, "arms": "recipe"}),
        "train": ([images, real], training | {"steps": 200}),
        "predict": ([model, images], {"out": "out"}),
    }


def run(name: str, arguments: list, options: dict, folder: Path, api: bool) -> dict:
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    call = [
        sys.executable,
        "-c",
        CALL,
        json.dumps([name.split()[-1], arguments, options], default=str),
    ]
    shutil.rmtree(folder, ignore_errors=True)
    result = timed(
        call if api else [*GAPKIT, *name.split(), *arguments, *words], folder, folder / "cache"
    )
    shutil.rmtree(folder)
    return result | ({"seconds": float(result["output"])} if api else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[10, 10_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=[*KINDS])
    parser.add_argument("--commands", nargs="+", default=[])
    parser.add_argument("--api", action="store_true")
    args = parser.parse_args()
    work = args.work.resolve()
    searched_recipe, model = Recipe.load(searched("day", work)), work / "model"
    training = [*GAPKIT, "train", "--real-only", DOMAINS["day"][1] / "train", "--steps", 300]
    once(work / "model.json", partial(timed, [*training, "--out", model], work))
    for count, kind in product(args.images, args.kinds):
        folder, (size, suffix) = work / "sizes" / f"{kind}-{count}", KINDS[kind]
        once(folder / "made.json", partial(make, folder / "renders", count, size, suffix))
        if suffix == "jpg":
            frames = partial(make_thermal, folder / "renders/images", folder / "thermal")
            once(folder / "thermal.json", frames)
        hand_set(searched_recipe, suffix == "exr", searched_recipe.size).save(
            recipe := folder / "recipe.yaml"
        )
        for name, call in calls(folder / "renders", recipe, model).items():
            if name in (args.commands or [name]):
                record = folder / f"{name}{'-api' * args.api}.json"
                timing = once(record, partial(run, name, *call, folder / "scratch", args.api))
                figures = f"{timing['seconds']:.1f} s, {timing['peak_mb'] / 1024:.1f} GB"
                print(f"{name}, {count} {kind}: {figures}", flush=True)


if __name__ == "__main__":
    main()
