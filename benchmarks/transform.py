"""The two transforms beside the nearest chain in Albumentations, on one thread.

    python benchmarks/transform.py

Every stage runs on every image. Albumentations works on 8-bit levels, not on linear light, so the
chains do like work but give different pixels.
"""

import time
from collections.abc import Callable
from statistics import median

import albumentations as A
import cv2
import numpy as np
import torch
from harness import GRAPES

import gapkit
from gapkit.formats.images.reading import read_image

IMAGES, ROUNDS = 30, 7
STAGES = {
    "exposure": {"stops": [-0.5, 0.5]},
    "channel_gains": {"red": [0.9, 1.1], "blue": [0.9, 1.1]},
    "blur": {"sigma_px": [0.4, 1]},
    "noise": {"read": [0.01, 0.03]},
    "contrast": {"gain": [0.8, 1.2]},
    "gamma": {"exponent": [0.8, 1.2]},
    "saturation": {"gain": [0.7, 1.3]},
    "unsharp_mask": {"amount": [0.2, 0.8]},
    "jpeg": {"quality": [70, 95]},
}
PEER = [
    A.MultiplicativeNoise((0.9, 1.1), per_channel=True, p=1),
    A.GaussianBlur(sigma_limit=(0.4, 1), p=1),
    A.GaussNoise((0.01, 0.03), p=1),
    A.RandomBrightnessContrast(p=1),
    A.RandomGamma(p=1),
    A.HueSaturationValue(0, 30, 0, p=1),
    A.Sharpen(method="gaussian", p=1),
    A.ImageCompression(quality_range=(70, 95), p=1),
]


def rate(transform: Callable[[np.ndarray], object], images: list[np.ndarray]) -> float:
    start = time.process_time()
    for image in images:
        transform(image)
    return len(images) / (time.process_time() - start)


def compare(size: int, jpeg: bool) -> None:
    paths = sorted((GRAPES / "synthetic/images").iterdir())[:IMAGES]
    images = [read_image(path, size) for path in paths]
    stages = {name: settings for name, settings in STAGES.items() if jpeg or name != "jpeg"}
    recipe = gapkit.Recipe({"one": gapkit.Camera.from_dict({"stages": stages})}, size)
    peer = A.Compose(PEER if jpeg else PEER[:-1])
    augmentation, transform = gapkit.RecipeAugmentation(recipe), gapkit.RecipeTransform(recipe)
    arms = [
        lambda image: peer(image=image),
        lambda image: augmentation(image=image),
        lambda image: transform(torch.from_numpy(image).permute(2, 0, 1)),
    ]
    rounds = [[rate(arm, images) for arm in arms] for _ in range(ROUNDS)]
    theirs, *ours = map(median, zip(*rounds, strict=True))
    cells = " | ".join(f"{own:.0f}, {own / theirs:.1f}x" for own in ours)
    print(f"| {size}, {'with' if jpeg else 'without'} JPEG | {theirs:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    print("| pixels | Albumentations | `RecipeAugmentation` | `RecipeTransform` |")
    print("| --- " * 4 + "|")
    for jpeg in (True, False):
        for size in (416, 1024):
            compare(size, jpeg)
