"""What a gap is made of, and what to change in the renderer, as far as the labels tell."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.statistics import ColourStats, size_stats
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import Example, read_examples
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced
from gapkit.datasets.tiles import one_tile_each, tile_of
from gapkit.features.extractor import ImageView
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.tasks.registry import task_of

MOST_IMAGES, HINTED_FROM = 24, 8
# Smaller differences are within what a few images differ by.
LEAST_RATIO, LEAST_COUNT_RATIO, LEAST_LEVELS = 1.3, 1.5, 0.04
HUES = ("redder", "yellower", "greener", "more cyan", "bluer", "more magenta")


def _beyond(ratio: float, least: float, more: str, less: str) -> str | None:
    if 1 / least < ratio < least:
        return None
    return f"{max(ratio, 1 / ratio):.1f}x too {more if ratio > 1 else less}"


def _side(levels: float) -> str:
    return "as bright" if abs(levels) < LEAST_LEVELS / 2 else "brighter" if levels > 0 else "darker"


def _appearance(ours: ColourStats, theirs: ColourStats) -> list[str]:
    said, (own, real) = [], (float(look.difference.mean()) for look in (ours, theirs))
    if abs(own - real) > LEAST_LEVELS and _side(own) != _side(real):
        than = "as" if _side(own) == "as bright" else "than"
        said.append(f"{_side(own)} {than} their surroundings where real ones are {_side(real)}")
    elif abs(own - real) > 2 * LEAST_LEVELS:
        said.append(f"too {'bright' if own > real else 'dark'} against their surroundings")
    tint = theirs.difference - ours.difference
    if np.ptp(tint) > 2 * LEAST_LEVELS:
        angle = np.arctan2(3**0.5 * (tint[1] - tint[2]), 2 * tint[0] - tint[1] - tint[2])
        said.append(f"of another colour (real ones are {HUES[round(angle / np.pi * 3) % 6]})")
    return said


def _of_class(
    renders: Sequence[Frame], real: Sequence[Frame], category: int
) -> tuple[dict, list[str]]:
    ours, theirs = size_stats(renders, category), size_stats(real, category)
    if not ours or not theirs:
        return {}, [] if ours is theirs else [
            f"missing from the sampled {'real images' if ours else 'renders'}"
        ]
    figures: dict[str, Any] = {
        "scale": ours.side / theirs.side,
        "tallness": ours.tallness / theirs.tallness,
        "count": ours.count / theirs.count,
    }
    amounts = task_of(real[0].labels).too_many_and_few
    said = [
        _beyond(figures["scale"], LEAST_RATIO, "large", "small"),
        _beyond(figures["tallness"], LEAST_RATIO, "tall", "wide"),
        _beyond(figures["count"], LEAST_COUNT_RATIO, *amounts),
    ]
    if (own := ColourStats.of(renders, category)) and (wanted := ColourStats.of(real, category)):
        figures["against_surroundings"] = {
            "renders": own.difference.tolist(),
            "real": wanted.difference.tolist(),
        }
        said += _appearance(own, wanted)
    return figures, list(filter(None, said))


def _compared(
    renders: Sequence[Frame], real: Sequence[Frame], classes: Sequence[str]
) -> dict[str, Any]:
    """Each class's renders over its photographs, and the same in words."""
    first = task_of(real[0].labels).first_object
    found, advice = {}, []
    for category, name in list(enumerate(classes))[first:]:
        found[name], said = _of_class(renders, real, category)
        if said:
            listed = f"{', '.join(said[:-1])}, and {said[-1]}" if len(said) > 1 else said[0]
            advice.append(f"rendered objects of class {name} are {listed}")
    counts = {name: own["count"] for name, own in found.items() if own}
    most, least = (pick(counts, key=counts.__getitem__, default="") for pick in (max, min))
    if counts and (ratio := counts[most] / counts[least]) > LEAST_COUNT_RATIO:
        advice.append(f"against {least}, renders hold {ratio:.1f}x too much of {most}")
    return {"classes": found, "advice": advice}


def tiling_hints(real: Sequence[Example], classes: Sequence[str], size: int) -> list[str]:
    """For each class that the working size shrinks to a few pixels."""
    large = [one for one in spaced(real, HINTED_FROM) if max(one.size) > 1.5 * size]
    read = parallel_map(catch_bad_file(partial(load_frame, long_side=size)), large)
    frames = [one for one in read if isinstance(one, Frame)]
    if not frames:
        return []
    task = task_of(frames[0].labels)
    return [
        f"real objects of class {name} come out {build.side:.0f} pixels wide at size {size}; "
        "--tile keeps their own resolution"
        for category, name in list(enumerate(classes))[task.first_object :]
        if (build := size_stats(frames, category)) and build.side < task.min_side_px
    ]


def by_class(
    renders: Dataset, shots: list[ImageView], real: Dataset, size: int, tile: bool
) -> dict[str, Any]:
    """Nothing without labels on both sides. With a recipe, of the renders as its scenes are."""
    if not (with_labels := real.labelled()) or not renders.labelled():
        return {}
    chosen = {shot.sample.path: shot for shot in shots[:MOST_IMAGES]}
    if not any(shot.compositor for shot in shots):  # A scene needs the other renders' labels too.
        renders = replace(renders, samples=[one for one in renders.samples if one.path in chosen])
    labelled = [sample for sample in real.samples if sample.name in with_labels]
    found = read_examples([[renders], [replace(real, samples=[*spaced(labelled, MOST_IMAGES)])]])
    [[ours], [theirs]] = found.examples
    compositor = SceneCompositor(ours, found.classes, size)

    def staged(example: Example) -> Frame:
        shot = chosen[example.sample.path]
        scene = shot.camera.scene_for(shot.key).for_classes(found)
        return compositor.for_sample(shot.sample).compose(shot.sample, scene, shot.key)

    rendered = parallel_map(
        catch_bad_file(staged), [one for one in ours if one.sample.path in chosen]
    )
    if tile:
        tiles = one_tile_each([one.sample for one in theirs], size, 0)
        theirs = [tile_of(one, own.window) for one, own in zip(theirs, tiles, strict=True)]
    photographed = parallel_map(catch_bad_file(partial(load_frame, long_side=size)), theirs)
    sides = [[one for one in side if isinstance(one, Frame)] for side in (rendered, photographed)]
    if not all(sides):
        return {}
    compared = _compared(sides[0], sides[1], found.classes)
    return compared | {"advice": compared["advice"] + tiling_hints(theirs, found.classes, size)}
