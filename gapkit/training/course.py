"""The data and schedule of one training run, and the batches made from them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size, windows
from gapkit.augment import jitter
from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.recipe import Recipe
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import shuffled
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.runs.progress import SILENT, Progress
from gapkit.training.sampler import REAL_BYTES, RENDERS_BYTES, ShardSampler

MIXINGS = ("balanced", "direct", "fine-tune")
FINE_TUNING_FRACTION = 0.25  # of the steps
MAX_PSEUDO_FRACTION = 0.5  # of a batch
CROPS_PER_PSEUDO_LABELLED, MIN_PSEUDO_LABELLED = 150, 16  # set how many images a teacher labels
MAX_PSEUDO_PIXELS, MIN_LARGE_IMAGES = 2 * 10**8, 4  # as predicted masks are held in memory


@dataclass
class Clock:
    """Where a training's time went, in seconds."""

    waiting: float = 0  # for data
    training: float = 0  # the waiting included


@dataclass(frozen=True)
class Course:
    """The data and schedule of one training run, as `Evaluator.fit` receives them.

    Attributes:
        classes: The class names, by index. For masks, the first is the background.
        renders: The labelled renders.
        real: The labelled real images.
        recipe: The augmentation of the renders, or None for none.
        size: The long side of an image in pixels, or the side of a tile.
        steps: The number of batches. At 0, the model is wanted untrained.
        batch_size: The number of frames in a batch.
        learning_rate: The peak learning rate.
        mixing: How real images and renders share batches: `balanced`, `direct` or `fine-tune`.
        seed: Fixes the batches. Seed the model with it too.
        device: The torch device to train on.
        tile: Whether frames are tiles at native resolution, rather than resized images.
        detail: The resolution of the frames over that of `size`. Real images are read at it, and
            renders are enlarged to it. A model trained so has the same attribute.
        unlabelled: Real images for a built-in model's teacher to label.
        pseudo_labelled: Real images whose labels a teacher model predicted.
        checkpoints: How many models `fit` should yield, evenly spaced over the steps.
        loaders: The number of threads or processes that prefetch batches.
        saved_state: A file in which a long run may save what it needs to resume, or None.
        progress: Receives progress and notes.
        clock: The time spent training, and waiting for data.
        pseudo_label_facts: Receives the statistics of the pseudo-labels, and any drift.

    Example:
        >>> class Checker(gapkit.Evaluator):
        ...     def fit(self, course):
        ...         for batch in course.batches(crop=(32, 32)):
        ...             assert [frame.pixels.shape for frame in batch] == [(32, 32, 3)] * 4
        ...         yield self
        ...
        ...     def state(self, model):
        ...         return {}, {}
        >>> gapkit.train("renders", evaluator=Checker(), steps=2, batch_size=4, size=64).classes
        ['fruit']
    """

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
    tile: bool = False
    pseudo_labelled: Sequence[Example] = ()
    checkpoints: int = 1
    loaders: int = 0
    saved_state: Path | None = None
    progress: Progress = SILENT
    clock: Clock = field(default_factory=Clock)
    detail: float = 1
    unlabelled: Sequence[Sample] = ()
    pseudo_label_facts: dict[str, Any] = field(default_factory=dict)

    @property
    def real_size(self) -> int:
        """The long side at which real images are read."""
        return round(self.size * self.detail)

    def sampler(self, examples: Sequence[Example], max_bytes: int = REAL_BYTES) -> ShardSampler:
        return ShardSampler(examples, self.classes, self.size, self.tile, max_bytes, self.seed)

    @cached_property
    def _samplers(self) -> tuple[ShardSampler, ShardSampler, ShardSampler]:
        real, pseudo_labelled = (
            replace(self.sampler(examples), size=self.real_size)
            for examples in (self.real, self.pseudo_labelled)
        )
        return self.sampler(self.renders, RENDERS_BYTES), real, pseudo_labelled

    def compositor(self, step: int = 0) -> SceneCompositor:
        """Return the compositor of the shard of renders that `step` samples from."""
        return self._samplers[0].shard(step * self.batch_size)

    def real_examples(self, step: int = 0, pseudo_labelled: bool = False) -> Sequence[Example]:
        """Return the shard of labelled, or pseudo-labelled, images that `step` samples from."""
        return self._samplers[2 if pseudo_labelled else 1].shard(step * self.batch_size).renders

    def images_to_label(self) -> Sequence[Sample]:
        """Return the sample of `unlabelled` that the steps and the memory have room for."""
        count = max(self.steps * self.batch_size // CROPS_PER_PSEUDO_LABELLED, MIN_PSEUDO_LABELLED)
        pixels = self.real_size**2
        if self.tile and self.unlabelled:
            tiles = max(len(windows(upright_size(self.unlabelled[0].path), self.size)), 1)
            count, pixels = count // tiles, pixels * tiles
        count = max(min(count, MAX_PSEUDO_PIXELS // pixels), MIN_LARGE_IMAGES)
        return shuffled(self.unlabelled, self.seed)[:count]

    def places_for_pseudo_labels(self, count: int) -> int:
        """Return the places in a batch that `count` pseudo-labelled images take."""
        fraction = min(count / max(count + len(self.real), 1), MAX_PSEUDO_FRACTION)
        return round(fraction * self.batch_size)

    @property
    def has_teacher(self) -> bool:
        """Whether the unlabelled images are enough to take a place in a batch."""
        return bool(self.places_for_pseudo_labels(len(self.images_to_label())))

    def real_in_batch(self, step: int) -> int:
        """Return the number of labelled real images in the batch of `step`."""
        count = len(self.real)
        places = self.batch_size - self.places_for_pseudo_labels(len(self.pseudo_labelled))
        if not self.renders or not count:
            return places if count else 0
        if self.mixing == "fine-tune":
            return places if step >= (1 - FINE_TUNING_FRACTION) * self.steps else 0
        if self.mixing == "direct":
            rng = np.random.default_rng([self.seed, 2, step])
            return int(rng.binomial(places, count / (count + len(self.renders))))
        # A quarter of the batch for one real image and half for five. One render always stays.
        fraction = 0.25 + 0.11 * math.log2(count)
        return max(1, min(round(fraction * places), places - 1))

    @cached_property
    def _plain_camera(self) -> Camera:
        return plain_camera(self.renders[0].sample.linear)

    def camera(self, key: str) -> Camera:
        """Return the camera that a render draws with this random key."""
        return self.recipe.camera_for(key) if self.recipe else self._plain_camera

    def laid_out(self, index: int, key: str, step: int = 0) -> Frame:
        """Return a render as its scene lays it out, before it is painted and meets the camera."""
        compositor, scene = self.compositor(step), self.camera(key).scene_for(key)
        return compositor.unpainted(compositor.renders[index].sample, scene, key)

    def render(self, index: int, key: str, step: int = 0) -> Frame:
        """Apply the recipe to a whole render: exposure and vignetting depend on all of it."""
        from gapkit.augment.fitting import render_frame

        render = (compositor := self.compositor(step)).renders[index]
        return render_frame(compositor, render, self.camera(key), key)

    def real_frame(self, example: Example) -> Frame:
        """Return a real image in uint8 RGB, before any augmentation."""
        from gapkit.augment.camera.pipeline import to_display

        frame = load_frame(example, self.real_size)
        return Frame(to_display(frame.pixels), frame.labels)

    def fit(
        self,
        network: Any,
        crop: Size,
        augment: jitter.Jitter = jitter.strong,
        complete: Callable[[Any], Any] = lambda network: network,
        probe: Any = None,
    ) -> Iterator[Any]:
        """Train one of gapkit's own networks, and yield it at each checkpoint.

        `complete` adds any part of the model that is fitted apart. `probe` corrects the classes
        of its pseudo-labels.
        """
        from gapkit.training.loop import fit

        return fit(network, replace(self, detail=network.detail), crop, augment, complete, probe)

    def fit_patch_probe(self) -> Any:
        """Fit the probe of gapkit's own segmenter. Return None where it would gain nothing."""
        from gapkit.training.patch_probe import PatchProbe

        return PatchProbe.for_course(self)

    def fit_classifier(self, classifier: Any) -> None:
        """Fit the second stage of gapkit's own detector."""
        from gapkit.training.object_crops import fit_classifier

        fit_classifier(classifier.to_device(self.device), self)

    def batches(
        self, crop: Size | None = None, augment: jitter.Jitter = jitter.standard, start: int = 0
    ) -> Iterator[list[Frame]]:
        """Yield the training batches, already mixed and augmented.

        Args:
            crop: The (width, height) of each frame. By default a square of `size`.
            augment: The augmentation of the real images; renders get the recipe instead.
                By default mirroring, zoom and colour jitter.
            start: The step to resume at. Later batches are the same as in an unbroken run.

        Yields:
            For each step, `batch_size` frames with uint8 RGB `pixels` and `boxes` or `mask`.
            A box with score 0, or a mask pixel of 255, is to be ignored.
        """
        from gapkit.training.batches import batches

        requested_at = time.perf_counter()
        made = batches(self, crop or (self.real_size, self.real_size), augment, start)
        for step, frames in enumerate(made, start):
            self.clock.waiting += time.perf_counter() - requested_at
            yield frames
            self.clock.training += time.perf_counter() - requested_at
            self.progress.advance("training", step + 1, self.steps)
            requested_at = time.perf_counter()
