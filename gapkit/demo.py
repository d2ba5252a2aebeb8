"""A small made-up dataset: clean renders of fruit among leaves, and simulated photographs."""

from pathlib import Path

import cv2
import numpy as np

from gapkit.formats.images.encoding import jpeg_bytes, png_bytes
from gapkit.formats.labels.yolo import rows_text
from gapkit.runs.files import atomic_write

SIZE = 192
Row = tuple[int, list[float]]


def scene(rng: np.random.Generator, size: int = SIZE) -> tuple[np.ndarray, list[Row]]:
    """Draw a uint8 image, and return it with the YOLO boxes of its fruit."""
    drawn_px, area = 2 * size, (size / SIZE) ** 2
    soil = cv2.resize(rng.normal(1, 0.2, (size // 4, size // 4)), (drawn_px, drawn_px))[..., None]
    canvas = (soil * (96, 74, 56)).clip(0, 255).astype(np.uint8)
    for _ in range(round(area * rng.integers(70, 130))):
        centre, length = rng.integers(drawn_px, size=2).tolist(), int(rng.integers(16, 38))
        green = (np.array([70, 130, 50]) * rng.uniform(0.5, 1.4) + rng.normal(0, 6, 3)).tolist()
        leaf = (centre, (length, length // 2), rng.uniform(0, 180), 0, 360)
        cv2.ellipse(canvas, *leaf, green, -1)
        cv2.ellipse(canvas, *leaf, [0.6 * value for value in green], 1)
    boxes: list[Row] = []
    for _ in range(rng.integers(2, 7)):
        radius = int(rng.integers(12, 26))
        x, y = rng.integers(radius, drawn_px - radius, size=2).tolist()
        cv2.circle(canvas, (x, y), radius, (rng.uniform(170, 220), rng.uniform(40, 80), 36), -1)
        cv2.circle(canvas, (x - radius // 3, y - radius // 3), radius // 4, (240, 170, 150), -1)
        boxes.append((0, [value / drawn_px for value in (x, y, 2 * radius, 2 * radius)]))
    return cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA), boxes


def _cheap_camera(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bright, warm, soft and noisy. It shares no code with the camera model that is searched."""
    axis = np.linspace(-1, 1, len(picture)) ** 2
    falloff = 1 - 0.25 * (axis[:, None] + axis)[..., None]
    light = (picture / 255) ** 2.2 * falloff * rng.uniform(1.8, 3) * (1.25, 1, 0.85)
    light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.7, 1.1))
    light += rng.normal(0, rng.uniform(0.02, 0.04), light.shape) * np.sqrt(light + 0.01)
    return (light.clip(0, 1) ** (1 / 2.2) * 255).round().astype(np.uint8)


def make_scenes(
    folder: Path, renders: int = 64, photographs: int = 50, size: int = SIZE
) -> tuple[Path, Path]:
    """Write the two labelled sets under `folder`, and return their folders."""
    rng = np.random.default_rng(0)
    for kind, count in (("renders", renders), ("photographs", photographs)):
        atomic_write(folder / kind / "classes.txt", "fruit\n")
        for number in range(count):
            picture, boxes = scene(rng, size)
            atomic_write(folder / kind / f"labels/{number:03}.txt", rows_text(boxes))
            if kind == "renders":
                atomic_write(folder / kind / f"images/{number:03}.png", png_bytes(picture))
            else:
                content = jpeg_bytes(_cheap_camera(picture, rng), quality=92)
                atomic_write(folder / kind / f"images/{number:03}.jpg", content)
    return folder / "renders", folder / "photographs"
