"""A linear probe that detects objects in unlabelled photographs, to measure their colour."""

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
from gapkit.features.patches import MIN_OBJECT_COVERAGE, Patches, PatchFeatures

CROPS, COLOUR_SAMPLE_SIZE = 96, 24
ZOOMS, LEVELS, CONTRASTS = (0.25, 2.8), (0.1, 0.6), (0.7, 3)
# In probe scores, where a typical rendered object has 1.
OBJECT_THRESHOLD, BACKGROUND_THRESHOLD = 0.7, 0.25
MIN_PATCHES = 12  # of a class, in the renders and in the photographs
# The share of a class's area that must lie in patches that it fills. Thin objects blend in.
MIN_SOLID_SHARE = 0.4
MIN_COLOUR_ERROR = 0.2  # in display levels: the estimate is too rough to correct less
SURROUNDINGS = 0.2  # how far they reach from an object, as a share of a crop's side


def _randomised_scene(compositor: SceneCompositor) -> Scene:
    """Randomise the objects' size and colour, so that the probe must learn their structure."""
    renders = spaced(compositor.renders, COLOUR_SAMPLE_SIZE)
    frames = [load_frame(render, compositor.size) for render in renders]
    objects = {}
    for category in compositor.categories:
        if (colour := mean_colour(frames, category)) is not None:
            lows, highs = (level - colour for level in LEVELS)
            shifts = dict(zip(CHANNELS, zip(lows, highs, strict=True), strict=True))
            ranges = shifts | {"contrast": CONTRASTS, "strength": (0, 1.2)}
            objects[compositor.classes[category]] = Stage(ranges)
    return Scene.of(scale=Stage({"zoom": ZOOMS}), objects=objects)


def probe_scores(train: Patches, targets: np.ndarray, query: Patches) -> np.ndarray:
    """Fit ridge regression on `train`, and score `query`: 1 for a typical object, 0 on average."""
    inputs, queries = (patches.features - patches.features.mean(0) for patches in (train, query))
    gram = inputs.T @ inputs
    ridge = gram.diagonal().mean() * np.eye(len(gram))
    weights = np.linalg.solve(gram + ridge, inputs.T @ targets)
    objects = inputs[targets > MIN_OBJECT_COVERAGE * targets.max()]
    return queries @ weights / np.median(objects @ weights)


def detect_objects(patch_features: PatchFeatures, camera: Camera) -> dict[int, np.ndarray]:
    """The probe's score for every real patch, for each class that it can detect."""
    scene = _randomised_scene(patch_features.compositor)
    rendered = patch_features.patches(replace(camera, scene=scene), CROPS)
    found = {}
    for category in patch_features.compositor.categories:
        coverage = rendered.coverage([category])
        solid = coverage[coverage > MIN_OBJECT_COVERAGE]
        if len(solid) >= MIN_PATCHES and solid.sum() >= MIN_SOLID_SHARE * coverage.sum():
            scores = probe_scores(rendered, coverage, patch_features.real)
            if (scores > OBJECT_THRESHOLD).sum() >= MIN_PATCHES:
                found[category] = scores
    return found


def detected_colour(real: Patches, scores: np.ndarray) -> ColourStats | None:
    """The colour of the high-scoring patches. All crops are pooled, so outliers count little."""
    side = min(crop.size[0] for crop in real.crops)
    grids = scores.astype(np.float32).reshape(len(real.crops), real.grid, real.grid)
    heatmap = np.vstack([cv2.resize(grid, (side, side)) for grid in grids])
    mask = np.select(
        [heatmap > OBJECT_THRESHOLD, heatmap < BACKGROUND_THRESHOLD], [1, 0], IGNORE_INDEX
    )
    pixels = np.vstack([cv2.resize(crop.pixels, (side, side)) for crop in real.crops])
    reach_px = max(round(SURROUNDINGS * side), 1)
    return ColourStats.of([Frame(pixels, mask.astype(np.uint8))], 1, reach_px)


def mismatched_colours(patch_features: PatchFeatures, camera: Camera) -> dict[int, ColourStats]:
    """The real colour of each class whose rendered colour is clearly different."""
    compositor, colours = patch_features.compositor, {}
    renders = spaced(compositor.renders, COLOUR_SAMPLE_SIZE)
    frames = [render_frame(compositor, render, camera, str(n)) for n, render in enumerate(renders)]
    for category, scores in detect_objects(patch_features, camera).items():
        real = detected_colour(patch_features.real, scores)
        rendered = ColourStats.of(frames, category)
        if not real or not rendered:
            continue
        if np.abs(real.difference - rendered.difference).max() > MIN_COLOUR_ERROR:
            colours[category] = real
    return colours
