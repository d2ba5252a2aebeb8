"""Fitting a scene to a few labelled photographs: the objects' size, shape and colour."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from gapkit.annotations.frame import Frame
from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.objects import OBJECTS
from gapkit.augment.scene.scale import SCALE
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import ColourStats, size_stats
from gapkit.augment.stages import CHANNELS, Parameter, Range, Stage
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced

MOST_IMAGES, RENDERS_A_ROUND, ROUNDS = 32, 5, 4
# One photograph may be unlike the rest, so ranges are wide and part of the renders are left alone.
ZOOM_REACH, STRENGTH = 1.4, (0.6, 1.3)
LARGEST_SHARE = 0.9


def render_frame(compositor: SceneCompositor, render: Example, camera: Camera, key: str) -> Frame:
    """A whole render through a camera and its scene, on the CPU."""
    frame = compositor.compose(render.sample, camera.scene_for(key), key)
    return Frame(apply_camera(frame.pixels, camera, key, torch.device("cpu")), frame.labels)


def _about(value: float, parameter: Parameter, reach: float = 1) -> Range:
    low, high = np.clip([value / reach, value * reach], parameter.low, parameter.high).tolist()
    return low, high


def _scale(renders: list[Frame], real: list[Frame], classes: range) -> Stage | None:
    pairs = [(size_stats(renders, category), size_stats(real, category)) for category in classes]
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
    compositor: SceneCompositor,
    camera: Camera,
    scale: Stage | None,
    wanted: Mapping[int, ColourStats],
) -> dict[str, Stage]:
    """The camera changes colours too, so each round looks through it and corrects the last."""
    found = dict.fromkeys(wanted, (np.zeros(3), 1.0))
    renders = spaced(compositor.renders, ROUNDS * RENDERS_A_ROUND)

    def stages() -> dict[str, Stage]:
        return {compositor.classes[category]: _stage(*own) for category, own in found.items()}

    for number in range(ROUNDS * bool(wanted)):
        trial = Camera(camera.stages, scene=Scene.of(scale=scale, objects=stages()))
        some = renders[number::ROUNDS] or renders
        frames = [
            render_frame(compositor, one, trial, f"{number}/{n}") for n, one in enumerate(some)
        ]
        for category, (shift, contrast) in found.items():
            if got := ColourStats.of(frames, category):
                ratio = (wanted[category].spread + 0.01) / (got.spread + 0.01)
                step = 0.7 * (wanted[category].difference - got.difference)
                found[category] = shift + step, float(np.clip(contrast * ratio**0.5, 0.4, 4))
    return {name: Stage({**one.ranges, "strength": STRENGTH}) for name, one in stages().items()}


def fit_scene(camera: Camera, compositor: SceneCompositor, real: Sequence[Example]) -> Camera:
    """The camera with its `labelled_scene`, if it has one, fitted to these labels and no others."""
    if camera.labelled_scene is None:
        return camera
    if not real or not compositor.renders:
        return replace(camera, labelled_scene=Scene())
    photographs = SceneCompositor(real, compositor.classes, compositor.size)
    shown = [
        render_frame(photographs, one, plain_camera(one.sample.linear), "")
        for one in spaced(real, MOST_IMAGES)
    ]
    renders = [
        load_frame(one, compositor.size) for one in spaced(compositor.renders, 2 * MOST_IMAGES)
    ]
    scale = _scale(renders, shown, compositor.categories)
    looks = {n: look for n in compositor.categories if (look := ColourStats.of(shown, n))}
    images = len({one.sample.path for one in real})
    share = round(min(images / (images + 0.45), LARGEST_SHARE), 2)
    scene = Scene.of(share, scale=scale, objects=recolouring(compositor, camera, scale, looks))
    return replace(camera, labelled_scene=scene or Scene())
