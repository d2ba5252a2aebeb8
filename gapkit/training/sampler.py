"""What a training draws from for a while, where all of its images would not stay decoded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gapkit.annotations.geometry import working_size
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.examples import Example
from gapkit.datasets.tiles import some_tiles

# Together, they fit where `frames` keeps pictures.
RENDERS_BYTES, REAL_BYTES = 288 * 2**20, 160 * 2**20
FEWEST, TILES_A_DECODING = 32, 8
CROPS_AN_IMAGE = 4  # a stock lasts for so many crops, of either kind, for each image in it


@dataclass(frozen=True)
class ShardSampler:
    """A new random share in each phase, so that every image has the same chance."""

    examples: Sequence[Example]
    classes: Sequence[str]
    size: int
    tile: bool
    most_bytes: int
    seed: int
    _studios: dict[int, SceneCompositor] = field(default_factory=dict)  # of the latest phases

    @property
    def _room(self) -> int:
        first = self.examples[0]
        pixels = self.size**2 if self.tile else math.prod(working_size(first.size, self.size))
        depth = (12 if first.sample.linear else 3) + first.task.pixel_exact
        return max(self.most_bytes // (pixels * depth), FEWEST)

    def _share(self, phase: int) -> Sequence[Example]:
        rng, room = np.random.default_rng([self.seed, self.most_bytes, phase]), self._room
        if self.tile:
            return some_tiles(self.examples, self.size, room, rng, TILES_A_DECODING, workers=1)
        return [self.examples[n] for n in sorted(rng.permutation(len(self.examples))[:room])]

    def after(self, crops: int = 0) -> SceneCompositor:
        """The images to draw from, once the training has had so many crops."""
        if not self.examples:
            return SceneCompositor([], self.classes, self.size)
        phase = crops // (CROPS_AN_IMAGE * self._room)
        if (compositor := self._studios.get(phase)) is None:
            compositor = self._studios[phase] = SceneCompositor(
                self._share(phase), self.classes, self.size
            )
            self._studios.pop(phase - 2, None)
        return compositor
