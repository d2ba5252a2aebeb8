"""Fitting a scene to a few labelled photographs: the objects' size, shape and colour."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from gapkit.augment.camera import Camera, plain_camera
from gapkit.augment.catalogue import CHANNELS, OBJECTS, SCALE, Parameter
from gapkit.augment.develop import photograph
from gapkit.augment.frames import Frame, load
from gapkit.augment.objects import Build, Look
from gapkit.augment.scenes import Scene
from gapkit.augment.stages import Range, Stage
from gapkit.augment.studio import Studio
from gapkit.data.folders import spaced
from gapkit.data.labels.examples import Example

MOST_IMAGES, RENDERS_A_ROUND, ROUNDS = 32, 5, 4
# One photograph may be unlike the rest, so ranges are wide and part of the renders are left alone.
ZOOM_REACH, STRENGTH = 1.4, (0.6, 1.3)
LARGEST_SHARE = 0.9


def shoot(studio: Studio, render: Example, camera: Camera, key: str) -> Frame:
    """A whole render through a camera and its scene, on the CPU."""
    frame = studio.stage(render.sample, camera.scene_for(key), key)
    return Frame(photograph(frame.pixels, camera, key, torch.device("cpu")), frame.labels)


def _about(value: float, parameter: Parameter, reach: float = 1) -> Range:
    low, high = np.clip([value / reach, value * reach], parameter.low, parameter.high).tolist()
    return low, high


def _scale(renders: list[Frame], real: list[Frame], classes: range) -> Stage | None:
    pairs = [(Build.of(renders, category), Build.of(real, category)) for category in classes]
    rows = [(b.side / a.side, b.tallness / a.tallness, b.count) for a, b in pairs if a and b]
    if not rows:
        return None
    ratios = np.array(rows)
    zoom, stretch = np.exp(np.average(np.log(ratios[:, :2]), 0, ratios[:, 2]))
    ranges = {
        "zoom": _about(zoom, SCALE["zoom"], ZOOM_REACH),
        "stretch": _about(stretch, SCALE["stretch"]),
    }
    return Stage(ranges).rounded()


def _stage(shift: np.ndarray, contrast: float) -> Stage:
    ranges = {
        name: _about(value, OBJECTS[name]) for name, value in zip(CHANNELS, shift, strict=True)
    }
    return Stage(ranges | {"contrast": _about(contrast, OBJECTS["contrast"])}).rounded()


def recolouring(
    studio: Studio, camera: Camera, scale: Stage | None, wanted: Mapping[int, Look]
) -> dict[str, Stage]:
    """The camera changes colours too, so each round looks through it and corrects the last."""
    found = dict.fromkeys(wanted, (np.zeros(3), 1.0))
    renders = spaced(studio.renders, ROUNDS * RENDERS_A_ROUND)

    def stages() -> dict[str, Stage]:
        return {studio.classes[category]: _stage(*own) for category, own in found.items()}

    for number in range(ROUNDS * bool(wanted)):
        trial = Camera(camera.stages, scene=Scene(scale, stages()))
        some = renders[number::ROUNDS] or renders
        frames = [shoot(studio, one, trial, f"{number}/{n}") for n, one in enumerate(some)]
        for category, (shift, contrast) in found.items():
            if got := Look.of(frames, category):
                ratio = (wanted[category].spread + 0.01) / (got.spread + 0.01)
                step = 0.7 * (wanted[category].difference - got.difference)
                found[category] = shift + step, float(np.clip(contrast * ratio**0.5, 0.4, 4))
    return {name: Stage({**one.ranges, "strength": STRENGTH}) for name, one in stages().items()}


def with_labels(camera: Camera, studio: Studio, real: Sequence[Example]) -> Camera:
    """The camera with its `labelled_scene`, if it has one, fitted to these labels and no others."""
    if camera.labelled_scene is None:
        return camera
    if not real or not studio.renders:
        return replace(camera, labelled_scene=Scene())
    photographs = Studio(real, studio.classes, studio.size)
    shown = [
        shoot(photographs, one, plain_camera(one.sample.linear), "")
        for one in spaced(real, MOST_IMAGES)
    ]
    renders = [load(one, studio.size) for one in spaced(studio.renders, 2 * MOST_IMAGES)]
    scale = _scale(renders, shown, studio.categories)
    looks = {n: look for n in studio.categories if (look := Look.of(shown, n))}
    images = len({one.sample.path for one in real})
    share = round(min(images / (images + 0.45), LARGEST_SHARE), 2)
    scene = Scene(scale, recolouring(studio, camera, scale, looks), share)
    return replace(camera, labelled_scene=scene or Scene())
