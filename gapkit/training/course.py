"""What one training learns from, and in what order."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.augment import jitter
from gapkit.augment.camera.camera import plain_camera
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.runs.parallel import prefetch
from gapkit.runs.progress import SILENT, Progress
from gapkit.training.sampler import REAL_BYTES, RENDERS_BYTES, ShardSampler

MIXINGS = ("balanced", "direct", "fine-tune")
FINE_TUNING_SHARE = 0.25  # of the steps
MOST_CROPS_A_RENDER, LONGEST_TURN = 8, 5
GUESSES_WORTH, MOST_GUESSED = 5, 0.6  # labelled images; of the real places in a batch


@dataclass
class Clock:
    """Where a training's time went, in seconds."""

    waiting: float = 0  # for data
    training: float = 0  # the waiting included


@dataclass(frozen=True)
class Course:
    classes: list[str]
    renders: Sequence[Example]
    real: Sequence[Example]
    recipe: Recipe | None
    size: int
    steps: int
    batch_size: int
    learning_rate: float
    mixing: str = "balanced"
    seed: int = 0
    device: str = "cpu"
    tile: bool = False  # whether it learns from tiles of the images, at native resolution
    pseudo_labelled: Sequence[Example] = ()  # real images with pseudo-labels
    checkpoints: int = 1  # how many models to yield, evenly spaced
    loaders: int = 0  # workers that prepare batches ahead
    saved_state: Path | None = None  # where a long training may keep what it needs to resume
    progress: Progress = SILENT
    clock: Clock = field(default_factory=Clock)

    def stock(self, examples: Sequence[Example], most_bytes: int = REAL_BYTES) -> ShardSampler:
        return ShardSampler(examples, self.classes, self.size, self.tile, most_bytes, self.seed)

    @cached_property
    def _stocks(self) -> tuple[ShardSampler, ShardSampler, ShardSampler]:
        renders = self.stock(self.renders, RENDERS_BYTES)
        return renders, self.stock(self.real), self.stock(self.pseudo_labelled)

    def compositor(self, step: int = 0) -> SceneCompositor:
        """The renders that a step draws from."""
        return self._stocks[0].after(step * self.batch_size)

    def photographs(self, step: int = 0, pseudo_labelled: bool = False) -> Sequence[Example]:
        return self._stocks[1 + pseudo_labelled].after(step * self.batch_size).renders

    def real_in_batch(self, step: int) -> int:
        count = len(self.real) + min(
            len(self.pseudo_labelled), GUESSES_WORTH * (1 + 3 * bool(self.real))
        )
        if not self.renders or not count:
            return self.batch_size if count else 0
        if self.mixing == "fine-tune":
            return self.batch_size * (step >= (1 - FINE_TUNING_SHARE) * self.steps)
        if self.mixing == "direct":
            share = 1 - len(self.renders) / (
                len(self.real) + len(self.pseudo_labelled) + len(self.renders)
            )
            return int(np.random.default_rng([self.seed, 2, step]).binomial(self.batch_size, share))
        # A quarter for one image and a half for five, up to all but one place.
        share = 0.25 + 0.11 * math.log2(count)
        return max(1, min(round(share * self.batch_size), self.batch_size - 1))

    def render(self, index: int, key: str, step: int = 0) -> Frame:
        """A whole render through the recipe, as exposure and vignetting depend on all of it."""
        from gapkit.augment.fitting import render_frame

        render = (compositor := self.compositor(step)).renders[index]
        camera = self.recipe.camera_for(key) if self.recipe else plain_camera(render.sample.linear)
        return render_frame(compositor, render, camera, key)

    def _real(self, step: int, rng: np.random.Generator) -> Frame:
        share = min(
            len(self.pseudo_labelled) / (len(self.pseudo_labelled) + len(self.real)), MOST_GUESSED
        )
        from gapkit.augment.camera.pipeline import to_display

        source = self.photographs(step, not self.real or (share > 0 and rng.random() < share))
        frame = load_frame(source[int(rng.integers(len(source)))], self.size)
        return Frame(to_display(frame.pixels), frame.labels)

    def _round(
        self, steps: range, turn: int, crop: Size, augment: jitter.Jitter
    ) -> list[list[Frame]]:
        """Steps that share their renders, as the camera costs more than a small crop.

        Each render comes round again after `turn` steps, in other company.
        """
        renders, batches = dict[tuple[int, int], Frame](), []
        for step in steps:
            real = self.real_in_batch(step)
            of_real, of_renders = (np.random.default_rng([self.seed, n, step]) for n in (0, 1))
            batches.append([augment(self._real(step, of_real), crop, of_real) for _ in range(real)])
            for place in range(self.batch_size - real):
                if (slot := (place, (step + place * (step // turn)) % turn)) not in renders:
                    index = int(of_renders.integers(len(self.compositor(step).renders)))
                    renders[slot] = self.render(index, f"{self.seed}/{step}/{place}", step)
                batches[-1].append(jitter.crop(renders[slot], crop, of_renders))
        return batches

    def fit(self, network: Any, crop: Size, augment: jitter.Jitter = jitter.usual) -> Iterator[Any]:
        """Train one of gapkit's own networks, and yield it at each checkpoint."""
        from gapkit.training.loop import fit

        return fit(network, self, crop, augment)

    def batches(
        self, crop: Size | None = None, augment: jitter.Jitter = jitter.usual, start: int = 0
    ) -> Iterator[list[Frame]]:
        """`steps` lists of `batch_size` uint8 frames. `augment` is for the real ones only."""
        size = crop or (self.size, self.size)
        crops = min(max(self.size**2 // (2 * math.prod(size)), 1), MOST_CROPS_A_RENDER)
        length = crops * (turn := min(crops, LONGEST_TURN))

        def make(first: int) -> list[list[Frame]]:
            return self._round(range(first, min(first + length, self.steps)), turn, size, augment)

        firsts, asked = range(start - start % length, self.steps, length), time.perf_counter()
        made = chain.from_iterable(prefetch(make, firsts, self.loaders, fork=self.device != "cpu"))
        for step, frames in enumerate(islice(made, start % length, None), start):
            self.clock.waiting += time.perf_counter() - asked
            yield frames
            self.clock.training += time.perf_counter() - asked
            self.progress.advance("training", step + 1, self.steps)
            asked = time.perf_counter()
