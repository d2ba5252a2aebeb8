"""Tiles at native resolution, standing in for the images that they are cut from."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gapkit.annotations.geometry import Window, extent, windows
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import WholeImages, load_frame
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.runs.parallel import parallel_map


def tile_of(example: Example, window: Window | None) -> Example:
    if not window:
        return example
    return Example(
        replace(example.sample, window=window), extent(window), example.truth, example.size
    )


def every_tile(sample: Sample, side: int) -> list[Sample]:
    """An image that fits in one tile stays whole."""
    found = windows(upright_size(sample.path), side)
    return [replace(sample, window=window) for window in found] or [sample]


def one_tile_each(samples: Sequence[Sample], side: int, seed: int) -> list[Sample]:
    chosen = list(samples)
    for index, place in enumerate(np.random.default_rng(seed).random(len(samples))):
        with suppress(BadFile):  # It is named when it is read.
            tiles = every_tile(samples[index], side)
            chosen[index] = tiles[int(place * len(tiles))]
    return chosen


def sample_tiles(
    examples: Sequence[Example],
    side: int,
    limit: int,
    rng: np.random.Generator,
    min_per_image: int = 1,
    workers: int = 0,
) -> list[Example]:
    """About `most`, spread over the images. They come loaded, with each image decoded once."""
    each, groups = max(min_per_image, math.ceil(limit / max(len(examples), 1))), []
    for example in (examples[index] for index in rng.permutation(len(examples)).tolist()):
        places: Sequence[Window | None] = windows(example.size, side) or [None]
        drawn = rng.permutation(len(places))[:each].tolist()
        groups.append([tile_of(example, places[n]) for n in drawn])
        if (limit := limit - len(groups[-1])) <= 0:
            break

    def loaded(tiles: list[Example]) -> list[Example]:
        whole_images: WholeImages = {}
        for tile in tiles:
            load_frame(tile, side, whole_images)
        return tiles

    return [tile for group in parallel_map(loaded, groups, workers=workers) for tile in group]
