"""Sampling a dataset in shards, so that its decoded images fit in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gapkit.annotations.geometry import working_size
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.examples import Example
from gapkit.datasets.tiles import sample_tiles

# Together they fit in the cache of decoded images in `datasets.frames`.
RENDERS_BYTES, REAL_BYTES = 288 * 2**20, 160 * 2**20
MIN_SHARD_SIZE, MIN_TILES_PER_DECODE = 32, 8
CROPS_PER_IMAGE = 4  # a shard lasts for this many crops, real or rendered, per image in it


@dataclass(frozen=True)
class ShardSampler:
    """Draws a new random shard at intervals, so that every image is equally likely overall."""

    examples: Sequence[Example]
    classes: Sequence[str]
    size: int
    tile: bool
    max_bytes: int
    seed: int
    _shards: dict[int, SceneCompositor] = field(default_factory=dict)  # the last two, by number

    @property
    def _capacity(self) -> int:
        first = self.examples[0]
        pixels = self.size**2 if self.tile else math.prod(working_size(first.size, self.size))
        bytes_per_pixel = (12 if first.sample.linear else 3) + first.task.pixel_exact
        return max(self.max_bytes // (pixels * bytes_per_pixel), MIN_SHARD_SIZE)

    def _draw_shard(self, number: int) -> Sequence[Example]:
        rng, capacity = np.random.default_rng([self.seed, self.max_bytes, number]), self._capacity
        if self.tile:
            return sample_tiles(
                self.examples, self.size, capacity, rng, MIN_TILES_PER_DECODE, workers=1
            )
        drawn = rng.permutation(len(self.examples))[:capacity].tolist()
        return [self.examples[n] for n in sorted(drawn)]

    def shard(self, crops: int = 0) -> SceneCompositor:
        """Return a compositor of the shard in use once training has consumed `crops` crops."""
        if not self.examples:
            return SceneCompositor([], self.classes, self.size)
        number = crops // (CROPS_PER_IMAGE * self._capacity)
        if (compositor := self._shards.get(number)) is None:
            compositor = SceneCompositor(self._draw_shard(number), self.classes, self.size)
            self._shards[number] = compositor
            self._shards.pop(number - 2, None)
        return compositor
