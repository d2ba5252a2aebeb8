"""A scene: the stages that rearrange a render and its labels before any camera sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from array_api_compat import array_namespace

from gapkit.annotations.frame import Frame, Labels
from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement
from gapkit.augment.scene.arrays import beside, is_float, white_level, zoomed
from gapkit.augment.scene.registry import SCENE_STAGES
from gapkit.augment.scene.stage import Pixels
from gapkit.augment.stages import PROBABILITY, Stage, read_range
from gapkit.datasets.examples import Labelled
from gapkit.formats.text import fields, mapping, within
from gapkit.tasks.registry import task_of

IndexOf = Callable[[str], int | None]  # a class's index by its name, or None for all objects


def pasted(parts: Sequence[tuple[Frame, Placement]]) -> Frame:
    """The frame that the parts fill, with their labels. Their pixels may be tensors."""
    first, placement = parts[0]
    if placement.is_whole:
        return first
    xp, resized = array_namespace(first.pixels), dict[Frame, Pixels]()
    canvas = xp.empty_like(first.pixels)
    for frame, placement in parts:
        if (pixels := resized.get(frame)) is None:
            pixels = zoomed(frame.pixels, placement.size)
            if is_float(pixels):  # Match exposures, as the camera meters the whole frame.
                pixels = pixels * (white_level(first.pixels) / white_level(frame.pixels))
            elif pixels.dtype != canvas.dtype:
                pixels = pixels * (xp.iinfo(canvas.dtype).max / xp.iinfo(pixels.dtype).max)
            resized[frame] = pixels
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
    def of(cls, probability: float = 1, **stages: Stage | Mapping[str, Stage] | None) -> Scene:
        found: dict[tuple[str, str | None], Stage] = {}
        for name in SCENE_STAGES:
            if isinstance(given := stages.get(name), Stage):
                found[name, None] = given
            elif given:
                found |= {(name, category): stage for category, stage in given.items()}
        return cls(found, probability)

    def with_stages(self, **stages: Stage | Mapping[str, Stage] | None) -> Scene:
        """Replace stages, given as in `of`."""
        kept = {key: stage for key, stage in self.stages.items() if key[0] not in stages}
        merged, order = kept | dict(Scene.of(1, **stages).stages), list(SCENE_STAGES)
        return replace(
            self, stages=dict(sorted(merged.items(), key=lambda i: order.index(i[0][0])))
        )

    @classmethod
    def from_dict(cls, written: object) -> Scene:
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

    def renamed(self, names: Mapping[str, Sequence[str]]) -> Scene:
        """Give each class's stages to the classes that `names` lists for it, if any."""
        stages: dict[tuple[str, str | None], Stage] = {}
        for (name, old), stage in self.stages.items():
            stages |= {(name, new): stage for new in names[old]} if old else {(name, None): stage}
        return replace(self, stages=stages)

    def for_classes(self, labelled: Labelled) -> Scene:
        """Rename classes to the names that this dataset uses, and drop those that it lacks."""
        names = {name: labelled.named(name) for name in self.classes}
        return self.renamed(
            {old: [new] if new and new in labelled.classes else [] for old, new in names.items()}
        )

    def layout(self, frame: Size, key: str) -> list[Placement]:
        """Where each render goes in the frame of the image with this random key."""
        for (name, _), stage in self.stages.items():
            known = SCENE_STAGES[name]
            if known.layout and (values := stage.draw(known.parameters, f"{key}/{name}")):
                return known.layout(frame, values, key)
        return [Placement.whole(frame)]

    def painted(
        self, pixels: Pixels, labels: Sequence[Labels], keys: Sequence[str], index_of: IndexOf
    ) -> Pixels:
        """Run the painting stages on (B, H, W, 3) frames."""
        task, xp = task_of(labels[0]), array_namespace(pixels)
        for (name, category), stage in self.stages.items():
            if not (paint := (known := SCENE_STAGES[name]).paint):
                continue
            index, own = index_of(category) if category else None, labels
            if index is None:
                index, own = 1, [task.as_one_class(each) for each in labels]
            drawn = {
                n: values
                for n, key in enumerate(keys)
                if (not known.per_class or task.region(own[n], pixels.shape[1:], [index]).any())
                and (values := stage.draw(known.parameters, f"{key}/{name}"))
            }
            if len(drawn) == len(keys):
                pixels = paint(pixels, own, index, [*drawn.values()])
            elif drawn:
                chosen, pixels = beside(pixels, np.array([*drawn])), xp.asarray(pixels, copy=True)
                subset = [own[n] for n in drawn]
                pixels[chosen] = paint(pixels[chosen], subset, index, [*drawn.values()])
        return pixels

    def compose(
        self, parts: Sequence[tuple[Frame, Placement]], key: str, index_of: IndexOf
    ) -> Frame:
        """Paste the parts, and run the painting stages."""
        frame = pasted(parts)
        [pixels] = self.painted(frame.pixels[None], [frame.labels], [key], index_of)
        return Frame(pixels, frame.labels)
