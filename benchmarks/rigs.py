"""Alignment cases with ground truth, made from registered pairs of frames."""

import json
from pathlib import Path

import cv2
import numpy as np
from harness import SHARED

PAIRS = SHARED / "data/roadscene_rgbt"
START = 1_750_000_000  # seconds


def pairs(rgb_size=None):
    """Each name, with its RGB and thermal frames resized to one size."""
    for path in sorted((PAIRS / "thermal").iterdir()):
        thermal = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        size = rgb_size or np.multiply(thermal.shape[::-1], 2).tolist()
        frames = cv2.imread(str(PAIRS / "rgb" / path.name)), thermal
        resized = (cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames)
        yield path.stem, *resized


def grid(size):
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))


def view(wide, narrow, fov_ratio, shift, rotation, lens=0.0, parallax=0.0):
    """For each pixel of the narrow view, its point in the wide one. Both are given as sizes."""
    unit = (grid(narrow) - np.divide(narrow, 2)) / (narrow[0] / 2)
    unit = unit * (1 + lens * np.square(unit).sum(-1, keepdims=True))
    unit[..., 0] += parallax * np.exp(-np.square(unit - (0.2, 0.3)).sum(-1) / 0.3)
    rotated = unit @ cv2.getRotationMatrix2D((0, 0), rotation, fov_ratio * wide[0] / 2)[:, :2].T
    return (rotated + np.multiply(wide, np.add(shift, 0.5))).astype(np.float32)


def _resample(frame, points):
    step = np.linalg.norm(points[0, 1] - points[0, 0])
    smooth = cv2.GaussianBlur(frame, (0, 0), max(0.4 * step, 0.1))
    return cv2.remap(smooth, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _featureless(frame, rng, number):
    """Flat with sensor noise for an odd `number`, else a blotchy canopy at full contrast."""
    noise = rng.normal(size=frame.shape).astype(np.float32)
    if number % 2:
        return (frame.mean() + 2 * noise).clip(0, 255).astype(np.uint8)
    blotches = cv2.GaussianBlur(noise, (0, 0), 2)
    return cv2.normalize(blotches, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


class Cases:
    """`truth.json` holds each thermal frame's RGB partner, and 5x5 corresponding points."""

    def __init__(self, folder: Path):
        self.folder, self.truth = folder, {}

    def save(self, band, name, frame, suffix="png"):
        (self.folder / band).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(self.folder / band / f"{name}.{suffix}"), frame)

    def add_truth(self, thermal, rgb, points, thermal_is_wider=False):
        indices = np.ix_(*(np.linspace(0, side - 1, 5).astype(int) for side in points.shape[:2]))
        both = [grid(points.shape[1::-1])[indices].tolist(), points[indices].tolist()]
        self.truth[thermal] = [rgb, *(both[::-1] if thermal_is_wider else both)]
        (self.folder / "truth.json").write_text(json.dumps(self.truth))


def distorted(folder: Path, degrees: float = 4, seed: int = 1) -> None:
    """Lens distortion of up to 12 pixels at the corners, and parallax of up to 6."""
    cases, rng = Cases(folder), np.random.default_rng(seed)
    for name, rgb, thermal in pairs((1024, 720)):
        pose = rng.uniform(0.55, 0.8), rng.uniform(-0.07, 0.07, 2), rng.uniform(-degrees, degrees)
        points = view((1024, 720), (384, 288), *pose, *rng.uniform(-1, 1, 2) * 0.032)
        cases.save("rgb", name, rgb)
        cases.save("thermal", name, _resample(thermal, points))
        cases.add_truth(name, name, points)


def one_lens(folder: Path) -> None:
    """One rig, whose thermal lens has a barrel distortion of 37 pixels at the corners."""
    cases = Cases(folder)
    points = view((1024, 720), (384, 288), 0.65, (0.03, -0.02), 1, lens=0.1)
    for name, rgb, thermal in pairs((1024, 720)):
        cases.save("rgb", name, rgb)
        cases.save("thermal", name, _resample(thermal, points))
        cases.add_truth(name, name, points)


def thermal_wider(folder: Path) -> None:
    cases, rng = Cases(folder), np.random.default_rng(2)
    for name, rgb, thermal in list(pairs((1024, 720)))[::2]:
        pose = rng.uniform(0.55, 0.8), rng.uniform(-0.07, 0.07, 2), rng.uniform(-1.5, 1.5)
        points = view((1024, 720), (800, 600), *pose)
        cases.save("rgb", name, _resample(rgb, points))
        cases.save("thermal", name, cv2.resize(thermal, (512, 360), interpolation=cv2.INTER_AREA))
        cases.add_truth(name, name, points / 2 - 0.25, thermal_is_wider=True)


def decoys(folder: Path) -> None:
    """Wrong pairs: each thermal frame has the name of another scene's RGB frame."""
    cases, scenes = Cases(folder), list(pairs((1024, 720)))
    points = view((1024, 720), (384, 288), 0.7, 0, 0)
    for (name, rgb, _), (_, _, thermal) in zip(scenes, scenes[7:] + scenes[:7], strict=True):
        cases.save("rgb", name, rgb)
        cases.save("thermal", name, _resample(thermal, points))
        cases.add_truth(name, None, points)


def sequence(folder: Path, sizes=((1024, 720), (384, 288)), weak: bool = True) -> None:
    """One rig. The thermal clock starts 7.3 s ahead and drifts by 2%.

    With `weak`, a third of the frames are featureless, and every tenth photograph was dropped.
    """
    cases, rng = Cases(folder), np.random.default_rng(3)
    for number, (_, rgb, thermal) in enumerate(pairs(sizes[0])):
        points = view(*sizes, 0.7, (0.03 + number / 20000, -0.02), 1)
        lag = 7.3 + 0.02 * number + rng.normal(0, 0.05)
        names = f"rgb_{START + number:.3f}", f"ir_{START + number + lag:.3f}"
        thermal, blank = _resample(thermal, points), weak and number % 6 in (2, 3)
        if blank:
            thermal = _featureless(thermal, rng, number)
            rgb = _featureless(rgb, rng, number) if number % 12 < 6 else rgb
        if not (dropped := weak and number % 10 == 5):
            cases.save("rgb", names[0], rgb, "jpg")
        cases.save("thermal", names[1], thermal)
        cases.add_truth(names[1], None if dropped else names[0], points)
        if not weak:
            cases.save("masks", names[0], (cv2.blur(rgb[..., 1], (31, 31)) // 100).astype(np.uint8))
