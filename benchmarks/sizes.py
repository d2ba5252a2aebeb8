"""The time of each command on ten images: small and of 20 megapixels, as JPEG and as EXR.

python benchmarks/sizes.py WORK

WORK must hold the results of train.py, whose detector and recipe are used.
"""

import shutil
import sys
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
from harness import DOMAINS, GAPKIT, once, searched, timed

from gapkit import Recipe
from gapkit.data.folders import find_images
from gapkit.episodes.recipes import hand_set

SIZES = {"small": (640, 480), "20 MP": (5472, 3648)}
COUNT = 10


def make(folder: Path, size: tuple[int, int], suffix: str) -> dict:
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for sample in find_images(DOMAINS["day"][0]).samples[:COUNT]:
        picture = cv2.resize(cv2.imread(str(sample.path)), size, interpolation=cv2.INTER_CUBIC)
        path = str(folder / f"images/{sample.name}.{suffix}")
        shutil.copy(sample.labels[0], folder / "labels")
        if suffix == "exr":
            light = ((np.arange(256) / 255) ** 2.2).astype(np.float16)[picture[..., ::-1]]
            header = {"compression": OpenEXR.ZIP_COMPRESSION}
            OpenEXR.File(header, {"RGB": np.ascontiguousarray(light)}).write(path)
        else:
            cv2.imwrite(path, picture)
    return {}


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    for (name, size), suffix in product(SIZES.items(), ("jpg", "exr")):
        place = work / "sizes" / f"{size[0]}-{suffix}"
        once(place / "made.json", partial(make, images := place / "images-10", size, suffix))
        hand_set(Recipe.load(searched("day", work)), suffix == "exr", 416).save(place / "r.yaml")
        commands = {
            "measure": ["measure", images, work / "sizes/640-jpg/images-10"],
            "select": ["select", images],
            "apply": ["apply", "r.yaml", images, "--out", "applied"],
            "predict": ["predict", work / "train-day", images, "--out", "found"],
        }
        for title, words in commands.items():
            step = partial(timed, [*GAPKIT, *words], place, place / f"cache-{title}")
            run = once(place / f"{title}.json", step)
            print(f"{title}, {name} {suffix}: {run['seconds']:.1f} s, {run['peak_mb']:.0f} MB")


if __name__ == "__main__":
    main()
