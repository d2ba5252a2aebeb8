from pathlib import Path

import numpy as np
import OpenEXR
from PIL import Image

import gapkit
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import read_examples

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored" / "0.1.0"


def texture(width=48, height=32, seed=0):
    return np.random.default_rng(seed).integers(30, 226, (height, width, 3), dtype=np.uint8)


def save(path, content=None, **options):
    """Write text, bytes, an array or an image, making the folders on the way."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = texture() if content is None else content
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix.lower() == ".exr":
        if not isinstance(content, dict):
            content = dict(zip("RGB", np.moveaxis(content, 2, 0).astype("f"), strict=True))
        channels = {name: np.ascontiguousarray(plane) for name, plane in content.items()}
        OpenEXR.File(options, channels).write(str(path))
    else:
        image = content if isinstance(content, Image.Image) else Image.fromarray(content)
        image.save(path, **options)
    return path


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def orientation(number):
    exif = Image.Exif()
    exif[0x0112] = number
    return exif


def examples(*folders):
    found = read_examples([[Dataset.open(folder, prefer_linear=True)] for folder in folders])
    return [group[0] for group in found.examples]


def small_and_blue(scenes):
    """Write photographs whose fruit is half the size, and blue."""
    scene = {"scale": {"zoom": 0.5}, "objects": {"fruit": {"red": -0.5, "blue": 0.6}}}
    known = gapkit.Recipe({"a": gapkit.Camera.from_dict({"scene": scene})}, 192)
    return gapkit.apply(known, scenes[1], Path("unlike").resolve()).out
