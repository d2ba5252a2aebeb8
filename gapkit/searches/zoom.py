"""The range of scales at which renders look most like the photographs, found without labels."""

from dataclasses import replace

import numpy as np

from gapkit.augment.camera.camera import Camera
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import Stage
from gapkit.features.patches import PatchFeatures
from gapkit.runs.progress import Progress

OCTAVES = np.arange(-2, 1.6, 0.5)
# A zoom is kept in the range if its loss is within this share of the way from best to worst.
TOLERANCE = 0.15


def zoom_losses(patch_features: PatchFeatures, camera: Camera, progress: Progress) -> list[float]:
    """The patch loss at each zoom in `OCTAVES`."""

    def loss(octaves: float) -> float:
        zoomed = Scene.of(scale=Stage({"zoom": (2**octaves, 2**octaves)}))
        scene = Scene({**(camera.scene or Scene()).stages, **zoomed.stages})
        return sum(
            patch_features.terms(patch_features.patches(replace(camera, scene=scene))).values()
        )

    return list(progress.track("scaling", map(loss, OCTAVES.tolist()), len(OCTAVES)))


def scale_from(losses: list[float]) -> Stage | None:
    """The `scale` stage: wide if the losses are flat, and None if the renders are best unzoomed."""
    smooth = np.convolve(np.pad(losses, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    fine = np.linspace(OCTAVES[0], OCTAVES[-1], 141)
    curve = np.interp(fine, OCTAVES, smooth)
    near = fine[curve <= curve.min() + TOLERANCE * np.ptp(curve)]
    if not np.ptp(curve) or (abs(fine[curve.argmin()]) < 0.25 and abs(near[0] + near[-1]) < 0.5):
        return None
    return Stage({"zoom": (2 ** near[0], 2 ** near[-1])}).rounded()
