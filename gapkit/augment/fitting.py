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

MAX_IMAGES, RENDERS_PER_ROUND, ROUNDS = 32, 5, 4
# One photograph may be atypical, so ranges are wide and a share of the renders is left unchanged.
ZOOM_SPREAD, STRENGTH = 1.4, (0.6, 1.3)
MAX_PROBABILITY = 0.9


def render_frame(compositor: SceneCompositor, render: Example, camera: Camera, key: str) -> Frame:
    """Compose a render's scene and apply the camera to it, on the CPU."""
    frame = compositor.compose(render.sample, camera.scene_for(key), key)
    return Frame(apply_camera(frame.pixels, camera, key, torch.device("cpu")), frame.labels)


def _range_around(value: float, parameter: Parameter, factor: float = 1) -> Range:
    low, high = np.clip([value / factor, value * factor], parameter.low, parameter.high).tolist()
    return low, high


def _fit_scale(renders: list[Frame], real: list[Frame], classes: range) -> Stage | None:
    """The `scale` stage that gives rendered objects the real ones' size and aspect ratio."""
    pairs = [(size_stats(renders, category), size_stats(real, category)) for category in classes]
    rows = [
        (wanted.side / rendered.side, wanted.tallness / rendered.tallness, wanted.count)
        for rendered, wanted in pairs
        if rendered and wanted
    ]
    if not rows:
        return None
    ratios = np.array(rows)
    zoom, stretch = np.exp(np.average(np.log(ratios[:, :2]), 0, ratios[:, 2]))
    ranges = {
        "zoom": _range_around(zoom, SCALE["zoom"], ZOOM_SPREAD),
        "stretch": _range_around(stretch, SCALE["stretch"]),
    }
    return Stage(ranges).rounded()


def _objects_stage(shift: np.ndarray, contrast: float) -> Stage:
    ranges = {
        name: _range_around(value, OBJECTS[name])
        for name, value in zip(CHANNELS, shift, strict=True)
    }
    return Stage(ranges | {"contrast": _range_around(contrast, OBJECTS["contrast"])}).rounded()


def fit_recolouring(
    compositor: SceneCompositor,
    camera: Camera,
    scale: Stage | None,
    wanted: Mapping[int, ColourStats],
) -> dict[str, Stage]:
    """Fit an `objects` stage for each class in `wanted`, so that it gets that colour.

    The camera changes colours too, so each round measures through it and corrects the last.
    """
    settings = dict.fromkeys(wanted, (np.zeros(3), 1.0))
    renders = spaced(compositor.renders, ROUNDS * RENDERS_PER_ROUND)

    def stages() -> dict[str, Stage]:
        return {
            compositor.classes[category]: _objects_stage(shift, contrast)
            for category, (shift, contrast) in settings.items()
        }

    for number in range(ROUNDS * bool(wanted)):
        candidate = Camera(camera.stages, scene=Scene.of(scale=scale, objects=stages()))
        batch = renders[number::ROUNDS] or renders
        frames = [
            render_frame(compositor, render, candidate, f"{number}/{n}")
            for n, render in enumerate(batch)
        ]
        for category, (shift, contrast) in settings.items():
            if measured := ColourStats.of(frames, category):
                ratio = (wanted[category].spread + 0.01) / (measured.spread + 0.01)
                step = 0.7 * (wanted[category].difference - measured.difference)
                settings[category] = shift + step, float(np.clip(contrast * ratio**0.5, 0.4, 4))
    return {name: Stage({**stage.ranges, "strength": STRENGTH}) for name, stage in stages().items()}


def fit_scene(camera: Camera, compositor: SceneCompositor, real: Sequence[Example]) -> Camera:
    """Refit the camera's `labelled_scene`, if it has one, to these labelled images alone."""
    if camera.labelled_scene is None:
        return camera
    if not real or not compositor.renders:
        return replace(camera, labelled_scene=Scene())
    size, categories = compositor.size, compositor.categories
    real_compositor = SceneCompositor(real, compositor.classes, size)
    photographs = [
        render_frame(real_compositor, example, plain_camera(example.sample.linear), "")
        for example in spaced(real, MAX_IMAGES)
    ]
    renders = [load_frame(render, size) for render in spaced(compositor.renders, 2 * MAX_IMAGES)]
    scale = _fit_scale(renders, photographs, categories)
    colours = {n: colour for n in categories if (colour := ColourStats.of(photographs, n))}
    images = len({example.sample.path for example in real})
    probability = round(min(images / (images + 0.45), MAX_PROBABILITY), 2)
    objects = fit_recolouring(compositor, camera, scale, colours)
    scene = Scene.of(probability, scale=scale, objects=objects)
    return replace(camera, labelled_scene=scene or Scene())
