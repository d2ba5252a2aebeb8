"""A scene: the stages that rearrange a render and its labels before any camera sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size, size_of
from gapkit.annotations.placement import Placement
from gapkit.augment.scene.registry import SCENE_STAGES
from gapkit.augment.scene.stage import SceneStage, Values
from gapkit.augment.stages import PROBABILITY, Stage, read_range
from gapkit.datasets.examples import Labelled
from gapkit.formats.images.resizing import is_linear
from gapkit.formats.text import fields, mapping, within
from gapkit.tasks.registry import task_of


def _resized(pixels: np.ndarray, size: Size) -> np.ndarray:
    # Halving is much faster than OpenCV's general average, and what is left aliases little.
    while min(np.divide(size_of(pixels), size)) > 1.7:
        even = pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]
        pixels = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def _pasted(parts: Sequence[tuple[Frame, Placement]]) -> Frame:
    first = parts[0][0]
    canvas = np.empty_like(first.pixels)
    for frame, placement in parts:
        pixels = _resized(frame.pixels, placement.size)
        if is_linear(pixels):  # Renders differ in exposure, and the camera meters them as one.
            pixels = pixels * (
                first.pixels[::7, ::7].mean() / max(frame.pixels[::7, ::7].mean(), 1e-12)
            )
        elif pixels.dtype != canvas.dtype:
            pixels = pixels * (np.iinfo(canvas.dtype).max / np.iinfo(pixels.dtype).max)
        placement.paste(pixels, canvas)
    return Frame(canvas, task_of(first.labels).compose([(frame.labels, at) for frame, at in parts]))


@dataclass(frozen=True)
class Scene:
    # By the stage's name and, for one that is set class by class, the class's.
    stages: Mapping[tuple[str, str | None], Stage] = field(default_factory=dict)
    probability: float = 1

    def __bool__(self) -> bool:
        return bool(self.stages)

    @classmethod
    def of(cls, probability: float = 1, **stages: Stage | Mapping[str, Stage] | None) -> "Scene":
        found: dict[tuple[str, str | None], Stage] = {}
        for name in SCENE_STAGES:
            if isinstance(given := stages.get(name), Stage):
                found[name, None] = given
            elif given:
                found |= {(name, category): stage for category, stage in given.items()}
        return cls(found, probability)

    @classmethod
    def from_dict(cls, written: object) -> "Scene":
        entries, stages = fields(written, ["probability", *SCENE_STAGES]), {}
        for name, known in SCENE_STAGES.items():
            if name in entries:
                by_class = mapping(entries[name]) if known.per_class else {None: entries[name]}
                for category, settings in by_class.items():
                    key = name, str(category) if known.per_class else None
                    with within(": ".join(filter(None, key))):
                        stages[key] = Stage.from_dict(settings, known.parameters)
        with within("probability"):
            return cls(stages, read_range([entries.get("probability", 1)], PROBABILITY)[0])

    def to_dict(self) -> dict:
        written: dict = {"probability": self.probability} if self.probability != 1 else {}
        for (name, category), stage in self.stages.items():
            if category is None:
                written[name] = stage.to_dict()
            else:
                written.setdefault(name, {})[category] = stage.to_dict()
        return written

    @property
    def classes(self) -> list[str]:
        """Those that a stage is set for."""
        return list(dict.fromkeys(name for _, name in self.stages if name is not None))

    def renamed(self, names: Mapping[str, str | None]) -> "Scene":
        """The stages of a class that is renamed to None are dropped."""
        stages = {}
        for (name, old), stage in self.stages.items():
            if (new := old and names.get(old, old)) or not old:
                stages[name, new] = stage
        return replace(self, stages=stages)

    def for_classes(self, labelled: Labelled) -> "Scene":
        """Under the names that these labels go by, and without classes that none of them uses."""
        names = {name: labelled.named(name) for name in self.classes}
        return self.renamed(
            {old: new if new in labelled.classes else None for old, new in names.items()}
        )

    def _drawn(self, key: str) -> Iterator[tuple[SceneStage, str | None, Values]]:
        for (name, category), stage in self.stages.items():
            if values := stage.draw(SCENE_STAGES[name].parameters, f"{key}/{name}"):
                yield SCENE_STAGES[name], category, values

    def layout(self, frame: Size, key: str) -> list[Placement]:
        """The places of the renders that fill the frame of the image with this key."""
        laid = (
            stage.layout(frame, values, key)
            for stage, _, values in self._drawn(key)
            if stage.layout
        )
        return next(laid, [Placement.whole(frame)])

    def compose(
        self,
        parts: Sequence[tuple[Frame, Placement]],
        key: str,
        index_of: Callable[[str], int | None],
    ) -> Frame:
        """What the camera is to see. A class whose index is None stands for all objects."""
        frame = parts[0][0] if parts[0][1].is_whole else _pasted(parts)
        for stage, category, values in self._drawn(key):
            if stage.paint:
                index, labels = index_of(category) if category else None, frame.labels
                if index is None:
                    index, labels = 1, task_of(labels).as_one_class(labels)
                painted = stage.paint(Frame(frame.pixels, labels), index, values)
                frame = Frame(painted.pixels, frame.labels)
        return frame
