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
    # Repeated halving is much faster than a general INTER_AREA, and the last step aliases little.
    while min(np.divide(size_of(pixels), size)) > 1.7:
        even = pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]
        pixels = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def _pasted(parts: Sequence[tuple[Frame, Placement]]) -> Frame:
    first = parts[0][0]
    canvas = np.empty_like(first.pixels)
    for frame, placement in parts:
        pixels = _resized(frame.pixels, placement.size)
        if is_linear(pixels):  # Match exposures, as the camera meters the whole frame.
            gain = first.pixels[::7, ::7].mean() / max(frame.pixels[::7, ::7].mean(), 1e-12)
            pixels = pixels * gain
        elif pixels.dtype != canvas.dtype:
            pixels = pixels * (np.iinfo(canvas.dtype).max / np.iinfo(pixels.dtype).max)
        placement.paste(pixels, canvas)
    labels = [(frame.labels, placement) for frame, placement in parts]
    return Frame(canvas, task_of(first.labels).compose(labels))


@dataclass(frozen=True)
class Scene:
    # By (stage name, class name). The class is None unless the stage is `per_class`.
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

    def with_stages(self, **stages: Stage | Mapping[str, Stage] | None) -> "Scene":
        """Replace stages, given as in `of`."""
        kept = {key: stage for key, stage in self.stages.items() if key[0] not in stages}
        merged, order = kept | dict(Scene.of(1, **stages).stages), list(SCENE_STAGES)
        return replace(
            self, stages=dict(sorted(merged.items(), key=lambda i: order.index(i[0][0])))
        )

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
        """The classes that its per-class stages name."""
        return list(dict.fromkeys(name for _, name in self.stages if name is not None))

    @property
    def needs_labels(self) -> bool:
        return any(SCENE_STAGES[name].paint for name, _ in self.stages)

    def renamed(self, names: Mapping[str, Sequence[str]]) -> "Scene":
        """Give each class's stages to the classes that `names` lists for it, if any."""
        stages: dict[tuple[str, str | None], Stage] = {}
        for (name, old), stage in self.stages.items():
            stages |= {(name, new): stage for new in names[old]} if old else {(name, None): stage}
        return replace(self, stages=stages)

    def for_classes(self, labelled: Labelled) -> "Scene":
        """Rename classes to the names that this dataset uses, and drop those that it lacks."""
        names = {name: labelled.named(name) for name in self.classes}
        return self.renamed(
            {old: [new] if new and new in labelled.classes else [] for old, new in names.items()}
        )

    def _drawn(self, key: str) -> Iterator[tuple[SceneStage, str | None, Values]]:
        for (name, category), stage in self.stages.items():
            if values := stage.draw(SCENE_STAGES[name].parameters, f"{key}/{name}"):
                yield SCENE_STAGES[name], category, values

    def layout(self, frame: Size, key: str) -> list[Placement]:
        """Where each render goes in the frame of the image with this random key."""
        layouts = (
            stage.layout(frame, values, key)
            for stage, _, values in self._drawn(key)
            if stage.layout
        )
        return next(layouts, [Placement.whole(frame)])

    def compose(
        self,
        parts: Sequence[tuple[Frame, Placement]],
        key: str,
        index_of: Callable[[str], int | None],
    ) -> Frame:
        """Paste the parts, and run the painting stages. An index of None means all objects."""
        frame = parts[0][0] if parts[0][1].is_whole else _pasted(parts)
        for stage, category, values in self._drawn(key):
            if stage.paint:
                index, labels = index_of(category) if category else None, frame.labels
                if index is None:
                    index, labels = 1, task_of(labels).as_one_class(labels)
                painted = stage.paint(Frame(frame.pixels, labels), index, values)
                frame = Frame(painted.pixels, frame.labels)
        return frame
