"""Setting a scene: one render at another scale, with others to fill the frame."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product

import cv2
import numpy as np

from gapkit.annotations.boxes import BOXES, MASKS, Boxes
from gapkit.annotations.frame import Frame, Wholes, cut_boxes, load
from gapkit.annotations.geometry import Size, size_of, windows, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.camera.registry import OBJECTS, SCALE
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene import objects
from gapkit.augment.scene.scene import Scene
from gapkit.augment.stages import KeyedRandom
from gapkit.datasets.examples import Example, Labelled, read_examples
from gapkit.datasets.tiles import tile_of
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.files import ImageFolder, Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.images.resizing import is_linear
from gapkit.formats.labels import pairing
from gapkit.formats.labels.drawn import Drawn
from gapkit.formats.names import splits_in
from gapkit.runs.files import file_digest, fingerprint
from gapkit.runs.parallel import catch_bad_file

NEIGHBOURS = 64  # fillers come from so many of the next renders, which are then still decoded


def _resized(pixels: np.ndarray, size: Size) -> np.ndarray:
    # Halving is much faster than OpenCV's general average, and what is left aliases little.
    while min(np.divide(size_of(pixels), size)) > 1.7:
        even = pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]
        pixels = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def joined(parts: Sequence[tuple[Frame, Placement]]) -> Frame:
    first, size = parts[0][0], parts[0][1].frame
    pixels, mask, boxes = np.empty_like(first.pixels), np.zeros(size[::-1], np.uint8), []
    for frame, tile in parts:
        own = _resized(frame.pixels, tile.size)
        if is_linear(own):  # Renders differ in exposure, and the camera meters them as one.
            own = own * (first.pixels[::7, ::7].mean() / max(frame.pixels[::7, ::7].mean(), 1e-12))
        elif own.dtype != pixels.dtype:
            own = own * (np.iinfo(pixels.dtype).max / np.iinfo(own.dtype).max)
        tile.lay(own, pixels)
        if isinstance(frame.labels, Boxes):
            boxes.append(frame.labels.moved(np.divide(tile.size, size), tile.corner))
        else:
            tile.lay(frame.labels, mask)
    if not boxes:
        return Frame(pixels, mask)
    return Frame(pixels, cut_boxes(Boxes.joined(boxes), size))


def tiles_for(frame: Size, scene: Scene, key: str) -> list[Placement]:
    """The places of the renders that fill a frame. The first lies in its middle."""
    if not (scale := scene.scale and scene.scale.draw(SCALE, f"{key}/scale")):
        return [Placement.whole(frame)]
    factors = scale["zoom"] * scale["stretch"] ** np.array([-0.5, 0.5])
    width, height = (max(round(side), 1) for side in factors * frame)
    starts = []
    for axis, (side, whole) in enumerate(zip((width, height), frame, strict=True)):
        first = round(KeyedRandom([key]).uniform(f"tile.{axis}")[0] * (whole - side))
        others = range(first % side - side, whole, side)
        starts.append([first, *(start for start in others if start != first and start > -side)])
    return [Placement((x, y), (width, height), frame) for x, y in product(*starts)]


def _labels_for(folder: ImageFolder, recipe: Recipe) -> Labelled:
    """Renders may have both masks and boxes, with other numbers for the same classes."""
    try:
        recipe.for_classes(labelled := read_examples([[folder]]))
    except GapkitError:
        if Drawn(folder).offers() != [MASKS, BOXES]:
            raise
        return read_examples([[folder]], BOXES)
    return labelled


@dataclass(frozen=True, eq=False)
class SceneCompositor:
    renders: Sequence[Example]
    classes: Sequence[str]
    size: int
    # Renders share a frame only if they are alike in this, so that its labels are whole.
    kinds: dict[str, Hashable] = field(default_factory=dict)
    wholes: Wholes | None = None  # for the tiles of one render

    @classmethod
    def of(cls, folder: ImageFolder, recipe: Recipe) -> tuple["SceneCompositor", Recipe]:
        """For renders with or without labels, and the recipe in the names of their classes."""
        known, classes = {}, []
        if folder.samples and any(scene.objects for scene in recipe.scenes):
            labelled = _labels_for(folder, recipe)
            known = {example.sample: example for example in labelled.examples[0][0]}
            classes, recipe = labelled.classes, recipe.for_classes(labelled)
        files, with_labels = pairing.coco_files(folder), pairing.labelled(folder)
        renders, kinds = [], dict[str, Hashable]()
        for sample in folder.samples:
            if not isinstance(size := catch_bad_file(upright_size)(sample.path), BadFile):
                renders.append(known.get(sample) or Example(sample, size, Boxes.of()))
                listed = tuple(sample.name in coco.records for coco in files)
                kinds[sample.name] = sample.name in with_labels, sample in known, listed
        return cls(renders, classes, recipe.size, kinds), recipe

    @property
    def categories(self) -> range:
        """The classes that are objects: in masks, the first is the background."""
        return range(int(not isinstance(self.renders[0].truth, Boxes)), len(self.classes))

    def only(self, samples: Sequence[Sample]) -> "SceneCompositor":
        kept = {sample.path for sample in samples}
        return replace(self, renders=[one for one in self.renders if one.sample.path in kept])

    def around(self, sample: Sample) -> "SceneCompositor":
        """That in which a sample is set. A tile's frame is filled from its own render."""
        if not sample.window:
            return self
        family, place = self._families[replace(sample, window=None)]
        tiles = [tile_of(family[place], one) for one in windows(family[place].size, self.size)]
        return SceneCompositor(tiles, self.classes, self.size, wholes={})

    def __contains__(self, sample: Sample) -> bool:
        return sample in self._families

    @cached_property
    def _families(self) -> dict[Sample, tuple[list[Example], int]]:
        families = defaultdict(list)
        for one in self.renders:
            split = frozenset(splits_in(one.sample.name.split("/")[:-1]))
            shape = working_size(one.size, self.size)
            families[split, shape, self.kinds.get(one.sample.name)].append(one)
        return {one.sample: (own, n) for own in families.values() for n, one in enumerate(own)}

    def layout(self, sample: Sample, scene: Scene, key: str) -> list[tuple[Example, Placement]]:
        """The render itself comes first."""
        if sample not in self:
            upright_size(sample.path)  # It names what is wrong with the file.
        family, place = self._families[sample]
        tiles = tiles_for(working_size(family[place].size, self.size), scene, key)
        step = int(KeyedRandom([key]).uniform("neighbours")[0] * NEIGHBOURS)
        offsets = [0, *(1 + (step + n) % NEIGHBOURS for n in range(len(tiles) - 1))]
        return [(family[(place + n) % len(family)], t) for n, t in zip(offsets, tiles, strict=True)]

    def identity(self, sample: Sample, scene: Scene, key: str) -> str:
        tiles = [
            (file_digest(e.sample.path), e.sample.window, e.label_digest, t)
            for e, t in self.layout(sample, scene, key)
        ]
        return fingerprint(scene, self.classes, tiles)

    def parts(
        self, sample: Sample, scene: Scene, key: str
    ) -> list[tuple[Example, Frame, Placement]]:
        """The layout, loaded. The render itself stands in for another that cannot be read."""
        read = partial(load, long_side=self.size, wholes=self.wholes)
        (render, place), *others = self.layout(sample, scene, key)
        parts = [(render, own := read(render), place)]
        for other, tile in others:
            frame = catch_bad_file(read)(other)
            parts.append(
                (render, own, tile) if isinstance(frame, BadFile) else (other, frame, tile)
            )
        return parts

    def stage(self, sample: Sample, scene: Scene, key: str) -> Frame:
        """What the camera is to see."""
        parts = [part[1:] for part in self.parts(sample, scene, key)]
        frame = parts[0][0] if parts[0][1].is_whole else joined(parts)
        for name, stage in scene.objects.items():
            if settings := stage.draw(OBJECTS, f"{key}/objects"):
                frame = objects.recolour(frame, self.classes.index(name), settings)
        return frame
