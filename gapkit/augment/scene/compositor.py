"""Composing scenes from a set of renders: choosing those that share a frame, and loading them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import windows, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.scene.scene import Scene, pasted
from gapkit.augment.stages import KeyedRandom
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import Example, Labelled, examples_from
from gapkit.datasets.frames import WholeImages, load_frame
from gapkit.datasets.labels import DatasetLabels
from gapkit.datasets.tiles import tile_of
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.names import splits_in
from gapkit.runs.files import file_digest, fingerprint
from gapkit.runs.parallel import catch_bad_file

NEIGHBOURS = 64  # a frame is filled from this many following renders, which stay in the cache


def _labels_for(dataset: Dataset, read: DatasetLabels, scenes: Sequence[Scene]) -> Labelled:
    """Pick masks or boxes, whichever have the scenes' classes: their numbering may differ."""
    *preferred, last = [task.name for task in read.tasks()] or [""]
    for task in preferred:
        with suppress(GapkitError):
            labelled = examples_from([[dataset]], {dataset: read}, task)
            for scene in scenes:
                scene.for_classes(labelled)
            return labelled
    return examples_from([[dataset]], {dataset: read}, last)


@dataclass(frozen=True, eq=False)
class SceneCompositor:
    renders: Sequence[Example]
    classes: Sequence[str]
    size: int
    # By name. Only renders that are labelled in the same way share a frame, so no label is missing.
    kinds: dict[str, Hashable] = field(default_factory=dict)
    whole_images: WholeImages | None = None  # for the tiles of one render

    @classmethod
    def of(
        cls, dataset: Dataset, scenes: Sequence[Scene], size: int, read: DatasetLabels | None = None
    ) -> tuple[SceneCompositor, Labelled | None]:
        """Build one for a dataset. Its labels are read only if a scene needs them."""
        labelled = None
        if dataset.samples and any(scene.needs_labels for scene in scenes):
            labelled = _labels_for(dataset, read or dataset.read_labels(), scenes)
        known = {example.sample: example for example in labelled.examples[0][0]} if labelled else {}
        renders, kinds = [], dict[str, Hashable]()
        for sample in dataset.samples:
            known_size = read and read.sizes.get(sample.name)
            source_size = known_size or catch_bad_file(upright_size)(sample.path)
            if not isinstance(source_size, BadFile):
                renders.append(known.get(sample) or Example.unlabelled(sample, source_size))
                kinds[sample.name] = sample in known, dataset.labelling_of(sample)
        return cls(renders, labelled.classes if labelled else [], size, kinds), labelled

    @property
    def categories(self) -> range:
        """The class indices, without the background."""
        return range(self.renders[0].task.first_object, len(self.classes))

    def only(self, samples: Sequence[Sample]) -> SceneCompositor:
        kept = {sample.path for sample in samples}
        renders = [render for render in self.renders if render.sample.path in kept]
        return replace(self, renders=renders)

    def for_sample(self, sample: Sample) -> SceneCompositor:
        """Itself for a whole render. For a tile, a compositor of that render's own tiles."""
        if not sample.window:
            return self
        group, index = self._groups[replace(sample, window=None)]
        tiles = [tile_of(group[index], window) for window in windows(group[index].size, self.size)]
        return SceneCompositor(tiles, self.classes, self.size, whole_images={})

    def __contains__(self, sample: Sample) -> bool:
        return sample in self._groups

    @cached_property
    def _groups(self) -> dict[Sample, tuple[list[Example], int]]:
        """For each render, those that may share its frame, and its index among them."""
        groups = defaultdict(list)
        for render in self.renders:
            sample, shape = render.sample, working_size(render.size, self.size)
            split = (
                frozenset(splits_in(sample.name.split("/")[:-1])),
                sample.is_test and sample.split,
            )
            groups[split, shape, self.kinds.get(sample.name)].append(render)
        return {r.sample: (group, n) for group in groups.values() for n, r in enumerate(group)}

    def layout(self, sample: Sample, scene: Scene, key: str) -> list[tuple[Example, Placement]]:
        """The renders that fill the frame, and their placements. `sample` comes first."""
        if sample not in self:
            upright_size(sample.path)  # Raises the error that says what is wrong with the file.
        group, index = self._groups[sample]
        placements = scene.layout(working_size(group[index].size, self.size), key)
        step = int(KeyedRandom([key]).uniform("neighbours")[0] * NEIGHBOURS)
        offsets = [0, *(1 + (step + n) % NEIGHBOURS for n in range(len(placements) - 1))]
        renders = (group[(index + offset) % len(group)] for offset in offsets)
        return list(zip(renders, placements, strict=True))

    def identity(self, sample: Sample, scene: Scene, key: str) -> str:
        """A hash of everything that determines the composed frame."""
        parts = [
            (file_digest(render.sample.path), render.sample.window, render.label_digest, placement)
            for render, placement in self.layout(sample, scene, key)
        ]
        return fingerprint(scene.to_dict(), self.classes, parts)

    def parts(
        self, sample: Sample, scene: Scene, key: str
    ) -> list[tuple[Example, Frame, Placement]]:
        """The layout with each render loaded. `sample` replaces any that cannot be read."""
        read = partial(load_frame, long_side=self.size, whole=self.whole_images)
        (render, first), *others = self.layout(sample, scene, key)
        first_frame = read(render)
        parts = [(render, first_frame, first)]
        for other, placement in others:
            if isinstance(frame := catch_bad_file(read)(other), BadFile):
                parts.append((render, first_frame, placement))
            else:
                parts.append((other, frame, placement))
        return parts

    def unpainted(self, sample: Sample, scene: Scene, key: str) -> Frame:
        """The frame and its labels as they are laid out, before the painting stages."""
        return pasted([part[1:] for part in self.parts(sample, scene, key)])

    def compose(self, sample: Sample, scene: Scene, key: str) -> Frame:
        """The frame and its labels after the scene stages, ready for the camera."""
        parts = [part[1:] for part in self.parts(sample, scene, key)]
        return scene.compose(parts, key, self.classes.index)
