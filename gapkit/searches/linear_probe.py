"""Finding the objects in unlabelled photographs, to read their colour from them."""

from dataclasses import replace

import cv2
import numpy as np

from gapkit.annotations.categories import IGNORE_INDEX
from gapkit.annotations.frame import Frame
from gapkit.augment.camera.camera import Camera
from gapkit.augment.fitting import render_frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import ColourStats, mean_colour
from gapkit.augment.stages import CHANNELS, Stage
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced
from gapkit.features.patches import MOSTLY, Patches, PatchFeatures

CROPS, COLOURED_FROM = 96, 24
ZOOMS, LEVELS, CONTRASTS = (0.25, 2.8), (0.1, 0.6), (0.7, 3)
# Of the probe's answer to a typical rendered object.
SURELY_OBJECT, SURELY_NOT = 0.7, 0.25
LEAST_PATCHES = 12  # of a class, on each side
LEAST_SOLID = 0.4  # of a class's area, in patches that it fills: thinner ones blend with the ground
PLAINLY_WRONG = 0.2  # display levels: a look found without labels is too rough to mend less
REACH = 0.2  # of a crop's side: how far an object's surroundings go


def _disguise(compositor: SceneCompositor) -> Scene:
    """Objects of any size and colour, so that the probe has only their structure to go by."""
    frames = [load_frame(one, compositor.size) for one in spaced(compositor.renders, COLOURED_FROM)]
    objects = {}
    for category in compositor.categories:
        if (colour := mean_colour(frames, category)) is not None:
            lows, highs = (level - colour for level in LEVELS)
            shifts = dict(zip(CHANNELS, zip(lows, highs, strict=True), strict=True))
            ranges = shifts | {"contrast": CONTRASTS, "strength": (0, 1.2)}
            objects[compositor.classes[category]] = Stage(ranges)
    return Scene.of(scale=Stage({"zoom": ZOOMS}), objects=objects)


def answers(learnt: Patches, wanted: np.ndarray, asked: Patches) -> np.ndarray:
    """A ridge probe's answer for each patch: 1 for a typical learnt object, 0 for the mean."""
    ours, theirs = (one.features - one.features.mean(0) for one in (learnt, asked))
    spread = ours.T @ ours
    weights = np.linalg.solve(
        spread + spread.diagonal().mean() * np.eye(len(spread)), ours.T @ wanted
    )
    return theirs @ weights / np.median(ours[wanted > MOSTLY * wanted.max()] @ weights)


def spot(transfer: PatchFeatures, camera: Camera) -> dict[int, np.ndarray]:
    """For each class that can be found, how much like it each real patch is."""
    disguised = transfer.patches(replace(camera, scene=_disguise(transfer.compositor)), CROPS)
    found = {}
    for category in transfer.compositor.categories:
        shares = disguised.shares([category])
        solid = shares[shares > MOSTLY]
        if len(solid) >= LEAST_PATCHES and solid.sum() >= LEAST_SOLID * shares.sum():
            likeness = answers(disguised, shares, transfer.real)
            if (likeness > SURELY_OBJECT).sum() >= LEAST_PATCHES:
                found[category] = likeness
    return found


def look_where(real: Patches, likeness: np.ndarray) -> ColourStats | None:
    """Over all crops at once, so that a few stray patches count for little."""
    side = min(crop.size[0] for crop in real.crops)
    grids = likeness.astype(np.float32).reshape(len(real.crops), real.grid, real.grid)
    heat = np.vstack([cv2.resize(grid, (side, side)) for grid in grids])
    mask = np.select([heat > SURELY_OBJECT, heat < SURELY_NOT], [1, 0], IGNORE_INDEX)
    pixels = np.vstack([cv2.resize(crop.pixels, (side, side)) for crop in real.crops])
    return ColourStats.of([Frame(pixels, mask.astype(np.uint8))], 1, max(round(REACH * side), 1))


def unlike_looks(transfer: PatchFeatures, camera: Camera) -> dict[int, ColourStats]:
    """The real look of each class that is rendered plainly wrong."""
    compositor, looks = transfer.compositor, {}
    renders = spaced(compositor.renders, COLOURED_FROM)
    ours = [render_frame(compositor, one, camera, str(n)) for n, one in enumerate(renders)]
    for category, likeness in spot(transfer, camera).items():
        real, own = look_where(transfer.real, likeness), ColourStats.of(ours, category)
        if real and own and np.abs(real.difference - own.difference).max() > PLAINLY_WRONG:
            looks[category] = real
    return looks
