"""A course's batches, made in groups that reuse their renders, as a recipe costs more than a crop.

Loaders read the images and lay out the scenes. On CUDA, the painting stages and the cameras then
run on the device, for a whole group at once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
import torch

from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import Size
from gapkit.augment import jitter
from gapkit.augment.batches import BATCHED_DEVICES, render_frames
from gapkit.runs.parallel import parallel_map, prefetch

if TYPE_CHECKING:
    from gapkit.training.course import Course

MAX_CROPS_PER_RENDER = 8
MAX_REUSE_PERIOD = 5  # steps between two crops of one augmented render


@dataclass(frozen=True)
class _Group:
    """Some consecutive steps, whose renders are laid out, but not yet painted or cropped."""

    steps: range
    real: list[list[Frame]] = field(default_factory=list)  # each step's augmented crops
    uses: list[list[int]] = field(default_factory=list)  # each step's indices into `renders`
    renders: list[Frame] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)


def _laid_out(
    course: Course, steps: range, period: int, crop: Size, augment: jitter.Jitter
) -> _Group:
    """Each render is cropped again about every `period` steps, beside different renders."""
    group, slots = _Group(steps), dict[tuple[int, int], int]()
    pseudo_count = course.places_for_pseudo_labels(len(course.pseudo_labelled))
    for step in steps:
        shards = [course.real_examples(step)] * course.real_in_batch(step)
        shards += [course.real_examples(step, True)] * pseudo_count
        real_rng, render_rng = (np.random.default_rng([course.seed, n, step]) for n in (0, 1))
        drawn = (shard[int(real_rng.integers(len(shard)))] for shard in shards)
        group.real.append([augment(course.real_frame(each), crop, real_rng) for each in drawn])
        group.uses.append(uses := [])
        for position in range(course.batch_size - len(shards)):
            slot = position, (step + position * (step // period)) % period
            if slot not in slots:
                index = int(render_rng.integers(len(course.compositor(step).renders)))
                slots[slot] = len(group.renders)
                group.keys.append(key := f"{course.seed}/{step}/{position}")
                group.renders.append(course.laid_out(index, key, step))
            uses.append(slots[slot])
    return group


def _finished(course: Course, group: _Group, crop: Size, device: str) -> list[list[Frame]]:
    cameras, index_of = list(map(course.camera, group.keys)), course.classes.index
    renders = render_frames(group.renders, cameras, group.keys, index_of, torch.device(device))
    rng = np.random.default_rng([course.seed, 3, group.steps.start])
    return [
        [*real, *(jitter.zoomed_crop(renders[n], crop, rng, course.detail) for n in uses)]
        for real, uses in zip(group.real, group.uses, strict=True)
    ]


def batches(
    course: Course, crop: Size, augment: jitter.Jitter, start: int
) -> Iterator[list[Frame]]:
    """Yield each step's frames from `start` on. They do not depend on `start`."""
    crops = min(max(course.real_size**2 // math.prod(crop), 1), MAX_CROPS_PER_RENDER)
    period = min(crops, MAX_REUSE_PERIOD)
    group_steps = crops * period
    first_steps = range(start - start % group_steps, course.steps, group_steps)

    def lay_out(first: int) -> _Group:
        steps = range(first, min(first + group_steps, course.steps))
        return _laid_out(course, steps, period, crop, augment)

    def on_cpu(first: int) -> list[list[Frame]]:
        return _finished(course, lay_out(first), crop, "cpu")

    if torch.device(course.device).type in BATCHED_DEVICES:
        laid_out = prefetch(lay_out, first_steps, course.loaders, fork=True)
        stream = (backend := torch.get_device_module(course.device)).Stream(course.device)

        def on_device(_: int) -> list[list[Frame]]:
            # On its own thread and stream, so that it and the training do not wait for each other.
            with backend.stream(stream):
                return _finished(course, next(laid_out), crop, course.device)

        groups = parallel_map(on_device, first_steps, workers=1)
    else:
        groups = prefetch(on_cpu, first_steps, course.loaders, fork=course.device != "cpu")
    return islice(chain.from_iterable(groups), start % group_steps, None)
