"""Fitting a scene to labelled or pseudo-labelled photographs: sizes, shapes and colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from gapkit.annotations.frame import Frame
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera, to_display
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.objects import OBJECTS
from gapkit.augment.scene.scale import SCALE
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import POOLED, ColourStats, colour_is_class, pooled, size_stats
from gapkit.augment.stages import CHANNELS, Parameter, Range, Stage
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced
from gapkit.tasks.registry import task_of

MAX_IMAGES, RENDERS_PER_ROUND, ROUNDS = 32, 5, 4
# One photograph may be atypical, so ranges are wide and a share of the renders is left unchanged.
ZOOM_SPREAD, STRETCH_SPREAD, STRENGTH = 1.4, 1.1, (0.6, 1.3)
MAX_PROBABILITY = 0.9
# The labelled images, and the labelled objects, at which half of the renders get their scene.
HALF_SHARE_IMAGES, HALF_SHARE_OBJECTS = 0.45, 4
MIN_OBJECTS_FOR_COLOUR = 5  # with fewer, objects of many colours may all look alike
# A model's pseudo-labels keep some of the rendered shape, so the true stretch may lie beyond.
PSEUDO_STRETCH_EXPONENTS = (0.5, 1.8)
PSEUDO_STRENGTH = (0.4, 1.1)  # as the most confident boxes are on the most distinct objects
MAX_CONTRAST = 4
MAX_BACKGROUND_CONTRAST = 0.15  # a background is flattened only if it needs less than this


def render_frame(compositor: SceneCompositor, render: Example, camera: Camera, key: str) -> Frame:
    """Compose a render's scene and apply the camera to it, on the CPU."""
    frame = compositor.compose(render.sample, camera.scene_for(key), key)
    return Frame(apply_camera(frame.pixels, camera, key, torch.device("cpu")), frame.labels)


def display_frames(examples: Sequence[Example], size: int, limit: int = MAX_IMAGES) -> list[Frame]:
    """An evenly spaced sample of the examples, in uint8."""
    frames = (load_frame(example, size) for example in spaced(examples, limit))
    return [Frame(to_display(frame.pixels), frame.labels) for frame in frames]


def _object_count(frames: Sequence[Frame]) -> float:
    """Masks do not tell objects apart, and count as having many."""
    amounts = [task_of(frame.labels).amounts(frame.labels, 1) for frame in frames]
    return sum(np.sum(amount.get("boxes", np.inf)) for amount in amounts)


def _range(ends: Sequence[float] | np.ndarray, parameter: Parameter) -> Range:
    low, high = np.clip([min(ends), max(ends)], parameter.low, parameter.high).tolist()
    return low, high


def _objects_stage(shift: np.ndarray, contrast: float) -> Stage:
    values = dict(zip(CHANNELS, shift, strict=True)) | {"contrast": contrast}
    return Stage({name: _range([value], OBJECTS[name]) for name, value in values.items()}).rounded()


@dataclass(frozen=True)
class RenderedObjects:
    """A sample of the renders, which every fit compares the photographs with."""

    compositor: SceneCompositor

    @cached_property
    def frames(self) -> list[Frame]:
        return display_frames(self.compositor.renders, self.compositor.size, 2 * MAX_IMAGES)

    @cached_property
    def colour_is_class(self) -> bool:
        return colour_is_class(self.frames, self.compositor.categories)

    def by_colour(self, frames: Sequence[Frame]) -> dict[int, ColourStats]:
        """Each class's colour. Unless colour tells the classes apart, they share one."""
        categories = self.compositor.categories
        if self.colour_is_class:
            return {n: colour for n in categories if (colour := ColourStats.of(frames, n))}
        shared = ColourStats.of(pooled(frames), POOLED)
        return dict.fromkeys(categories, shared) if shared else {}


@dataclass(frozen=True)
class SceneFit:
    """The scene stages that make rendered objects look like the labelled ones in `real`."""

    renders: RenderedObjects
    real: Sequence[Frame]
    is_pseudo: bool = False  # whether the labels are a model's, whose classes may be wrong
    size_bias: float = 1  # of the labelled objects, over the typical one

    def _size_ratios(self, real: Sequence[Frame]) -> np.ndarray | None:
        """The logs of the zoom and the stretch, averaged over the classes by their counts."""
        renders, categories = self.renders.frames, self.renders.compositor.categories
        if self.is_pseudo:
            renders, real, categories = pooled(renders), pooled(real), range(POOLED, POOLED + 1)
        rows = [
            (wanted.side / rendered.side, wanted.tallness / rendered.tallness, wanted.count)
            for category in categories
            if (wanted := size_stats(real, category))
            and (rendered := size_stats(renders, category))
        ]
        ratios = np.reshape(rows, (-1, 3))
        return np.average(np.log(ratios[:, :2]), 0, ratios[:, 2]) if rows else None

    @cached_property
    def scale(self) -> Stage | None:
        """Its zoom range grows with the difference between two halves of the photographs."""
        if (ratios := self._size_ratios(self.real)) is None:
            return None
        first, second = (self._size_ratios(self.real[start::2]) for start in (0, 1))
        error = 0 if first is None or second is None else abs(first[0] - second[0]) / 2
        zoom, stretch = np.exp(ratios) / (self.size_bias, 1)
        spread = ZOOM_SPREAD * np.exp(error)
        low, high = np.sort(stretch ** np.array(PSEUDO_STRETCH_EXPONENTS) ** self.is_pseudo)
        ranges = {"zoom": _range([zoom / spread, zoom * spread], SCALE["zoom"])}
        if stretch != 1:
            ends = [low / STRETCH_SPREAD, high * STRETCH_SPREAD]
            ranges["stretch"] = _range(ends, SCALE["stretch"])
        return Stage(ranges).rounded()

    @cached_property
    def background(self) -> Stage | None:
        """Flatten a background that is far busier than the real one, beside its objects.

        Otherwise the camera would match it by washing out the objects too.
        """
        rendered, real = (
            ColourStats.of(pooled(frames), POOLED) for frames in (self.renders.frames, self.real)
        )
        if not (rendered and real):
            return None
        ours, theirs = (
            (s.background_spread + 0.01) / (s.contrast + 0.01) for s in (rendered, real)
        )
        if (contrast := theirs / ours) > MAX_BACKGROUND_CONTRAST:
            return None
        return Stage({"contrast": (contrast / 2, 2 * contrast)}).rounded()

    @cached_property
    def _colours(self) -> Mapping[int, ColourStats]:
        """The real colours to match. Objects of many colours have a mean like the background's."""
        if self.is_pseudo and self.renders.colour_is_class:
            return {}
        if _object_count(self.real) < MIN_OBJECTS_FOR_COLOUR and not self.renders.colour_is_class:
            return {}
        found = self.renders.by_colour(self.real).items()
        return {category: colour for category, colour in found if colour.is_consistent}

    def objects(self, camera: Camera, scene: Scene) -> dict[str, Stage]:
        """An `objects` stage for each class, to follow `scene`. It never lowers their contrast.

        The camera changes colours too, so each round measures through it and corrects the last.
        """
        compositor, rendered = self.renders.compositor, self.renders.by_colour(self.renders.frames)
        renders = spaced(compositor.renders, ROUNDS * RENDERS_PER_ROUND)
        settings = dict.fromkeys(sorted(self._colours.keys() & rendered), (np.zeros(3), 1.0))

        def stages() -> dict[str, Stage]:
            return {compositor.classes[n]: _objects_stage(*pair) for n, pair in settings.items()}

        for number in range(ROUNDS * bool(settings)):
            candidate = Camera(camera.stages, scene=scene.with_stages(objects=stages()))
            batch = enumerate(renders[number::ROUNDS] or renders)
            frames = [render_frame(compositor, r, candidate, f"{number}/{n}") for n, r in batch]
            measured = self.renders.by_colour(frames)
            for category in settings.keys() & measured:
                (shift, contrast), real = settings[category], self._colours[category]
                shift = shift + 0.7 * (real.difference - measured[category].difference)
                contrast *= ((real.spread + 0.01) / (measured[category].spread + 0.01)) ** 0.5
                # A lighter surface reflects more of every highlight and shadow too.
                gain = 1 + max(shift.mean(), 0) / (rendered[category].level + 0.05)
                settings[category] = shift, min(max(contrast, gain), MAX_CONTRAST)
        strength = {"strength": PSEUDO_STRENGTH if self.is_pseudo else STRENGTH}
        return {name: Stage({**stage.ranges, **strength}) for name, stage in stages().items()}


def labelled_share(real: Sequence[Example], fit: SceneFit) -> float:
    """The share of the renders that get the scene of these labelled images."""
    images = len({example.sample.path for example in real})
    doubt = max(HALF_SHARE_IMAGES / images, HALF_SHARE_OBJECTS / max(_object_count(fit.real), 1))
    return round(min(1 / (1 + float(doubt)), MAX_PROBABILITY), 2)


def fit_scene(camera: Camera, compositor: SceneCompositor, real: Sequence[Example]) -> Camera:
    """Refit the camera's `labelled_scene`, if it has one, to these labelled images alone."""
    if camera.labelled_scene is None:
        return camera
    if not real or not compositor.renders:
        return replace(camera, labelled_scene=Scene())
    fit = SceneFit(RenderedObjects(compositor), display_frames(real, compositor.size))
    scene = Scene.of(labelled_share(real, fit), scale=fit.scale, background=fit.background)
    scene = scene.with_stages(objects=fit.objects(camera, replace(scene, probability=1)))
    return replace(camera, labelled_scene=scene or Scene())
