"""Comparing rendered and real objects class by class, to say what to change in the renderer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gapkit.annotations.frame import Frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.statistics import POOLED, ColourStats, pooled, size_stats
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import Example, read_examples
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced
from gapkit.datasets.tiles import one_tile_each, tile_of
from gapkit.features.extractor import ImageView
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.tasks.registry import task_of

MAX_IMAGES, MAX_HINT_IMAGES = 24, 8
# Smaller differences are within the sampling noise of a few images.
MIN_RATIO, MIN_COUNT_RATIO, MIN_LEVELS = 1.3, 1.5, 0.04
MAX_CLASSES_APART, MIN_IMAGES_APART = 6, 3
HUES = ("redder", "yellower", "greener", "more cyan", "bluer", "more magenta")


def _excess(ratio: float, threshold: float, more: str, less: str) -> str | None:
    """Such as "2.0x too large", or None if the ratio is near 1."""
    if 1 / threshold < ratio < threshold:
        return None
    return f"{max(ratio, 1 / ratio):.1f}x too {more if ratio > 1 else less}"


def _brightness_word(levels: float) -> str:
    return "as bright" if abs(levels) < MIN_LEVELS / 2 else "brighter" if levels > 0 else "darker"


def _colour_findings(rendered: ColourStats, real: ColourStats) -> list[str]:
    findings = []
    rendered_level, real_level = (float(stats.difference.mean()) for stats in (rendered, real))
    rendered_word, real_word = _brightness_word(rendered_level), _brightness_word(real_level)
    excess = rendered_level - real_level
    if abs(excess) > MIN_LEVELS and rendered_word != real_word:
        than = "as" if rendered_word == "as bright" else "than"
        findings.append(
            f"{rendered_word} {than} their surroundings where real ones are {real_word}"
        )
    elif abs(excess) > 2 * MIN_LEVELS:
        findings.append(f"too {'bright' if excess > 0 else 'dark'} against their surroundings")
    tint = real.difference - rendered.difference
    if np.ptp(tint) > 2 * MIN_LEVELS:
        angle = np.arctan2(3**0.5 * (tint[1] - tint[2]), 2 * tint[0] - tint[1] - tint[2])
        findings.append(f"of another colour (real ones are {HUES[round(angle / np.pi * 3) % 6]})")
    return findings


def _compare_class(
    renders: Sequence[Frame], real: Sequence[Frame], category: int, size_bias: float | None = None
) -> tuple[dict, list[str]]:
    """One class's ratios of rendered to real, and its findings in words.

    With a `size_bias`, the real labels are pseudo-labels, which miss too many objects to count.
    """
    rendered_size, real_size = size_stats(renders, category), size_stats(real, category)
    if not rendered_size and not real_size:
        return {}, []
    if not rendered_size or not real_size:
        return {}, [f"missing from the sampled {'real images' if rendered_size else 'renders'}"]
    figures: dict[str, Any] = {
        "scale": rendered_size.side / real_size.side * (size_bias or 1),
        "tallness": rendered_size.tallness / real_size.tallness,
    }
    findings = [
        _excess(figures["scale"], MIN_RATIO, "large", "small"),
        _excess(figures["tallness"], MIN_RATIO, "tall", "wide"),
    ]
    if size_bias is None:
        figures["count"] = ratio = rendered_size.count / real_size.count
        words = task_of(real[0].labels).excess_and_lack_words
        findings.append(_excess(ratio, MIN_COUNT_RATIO, *words))
    rendered_colour = ColourStats.of(renders, category)
    if rendered_colour and (real_colour := ColourStats.of(real, category)):
        figures["against_surroundings"] = {
            "renders": rendered_colour.difference.tolist(),
            "real": real_colour.difference.tolist(),
        }
        findings += _colour_findings(rendered_colour, real_colour)
    return figures, list(filter(None, findings))


def _advice(subject: str, findings: Sequence[str]) -> list[str]:
    if not findings:
        return []
    *others, last = findings
    return [f"{subject} are " + (f"{', '.join(others)}, and {last}" if others else last)]


def _images_with(frames: Sequence[Frame], classes: int) -> np.ndarray:
    """For each class, the number of frames that show it."""
    return np.sum([task_of(f.labels).amounts(f.labels, classes)["pixels"] > 0 for f in frames], 0)


def compare_classes(
    renders: Sequence[Frame],
    real: Sequence[Frame],
    classes: Sequence[str],
    size_bias: float | None = None,
) -> dict[str, Any]:
    """Each class's ratios of rendered to real, and advice in words.

    With many classes or with pseudo-labels, those in only a few images are judged together.
    """
    task, found, advice = task_of(real[0].labels), dict[str, dict](), []
    named = dict(list(enumerate(classes))[task.first_object :])
    shown = np.minimum(*(_images_with(frames, len(classes)) for frames in (renders, real)))
    may_be_rare = size_bias is not None or len(named) > MAX_CLASSES_APART
    for category, name in named.items():
        if not may_be_rare or shown[category] >= min(MIN_IMAGES_APART, len(real)):
            found[name], findings = _compare_class(renders, real, category, size_bias)
            advice += _advice(f"rendered objects of class {name}", findings)
    if len(found) < len(named):
        figures, findings = _compare_class(pooled(renders), pooled(real), POOLED, size_bias)
        advice = _advice("over all classes, rendered objects", findings if figures else []) + advice
    counts = {name: figures["count"] for name, figures in found.items() if "count" in figures}
    most, least = (pick(counts, key=counts.__getitem__, default="") for pick in (max, min))
    if counts and (ratio := counts[most] / counts[least]) > MIN_COUNT_RATIO:
        unit = "pixels" if task.pixel_exact else "boxes"
        advice.append(
            f"class balance: the ratio of {most} {unit} to {least} {unit} is {ratio:.1f} times "
            "as high in the renders as in the real images"
        )
    return {"classes": found, "advice": advice}


def tiling_hints(real: Sequence[Example], classes: Sequence[str], size: int) -> list[str]:
    """Suggest `--tile` for each class whose objects are only a few pixels wide at this size."""
    large = [example for example in spaced(real, MAX_HINT_IMAGES) if max(example.size) > 1.5 * size]
    read = parallel_map(catch_bad_file(partial(load_frame, long_side=size)), large)
    frames = [frame for frame in read if isinstance(frame, Frame)]
    if not frames:
        return []
    task = task_of(frames[0].labels)
    return [
        f"real objects of class {name} are only {stats.side:.0f} pixels wide at size {size}; "
        "--tile keeps their native resolution"
        for category, name in list(enumerate(classes))[task.first_object :]
        if (stats := size_stats(frames, category)) and stats.side < task.min_side_px
    ]


def by_class(
    renders: Dataset,
    views: list[ImageView],
    real: Dataset,
    classes: Sequence[str],
    size: int,
    tile: bool,
) -> dict[str, Any]:
    """Compare the objects of each class, after any scene. Empty unless both sets have labels."""
    if not (with_labels := real.labelled()) or not renders.labelled():
        return {}
    chosen = {view.sample.path: view for view in views[:MAX_IMAGES]}
    if not any(view.compositor for view in views):  # A scene needs the other renders' labels too.
        renders = replace(
            renders, samples=[sample for sample in renders.samples if sample.path in chosen]
        )
    labelled = [sample for sample in real.samples if sample.name in with_labels]
    found = read_examples(
        [[renders], [replace(real, samples=[*spaced(labelled, MAX_IMAGES)])]], classes=classes
    )
    [[render_examples], [real_examples]] = found.examples
    compositor = SceneCompositor(render_examples, found.classes, size)

    def compose(example: Example) -> Frame:
        view = chosen[example.sample.path]
        scene = view.camera.scene_for(view.key).for_classes(found)
        return compositor.for_sample(view.sample).compose(view.sample, scene, view.key)

    sampled = [example for example in render_examples if example.sample.path in chosen]
    composed = parallel_map(catch_bad_file(compose), sampled)
    if tile:
        tiles = one_tile_each([example.sample for example in real_examples], size, 0)
        pairs = zip(real_examples, tiles, strict=True)
        real_examples = [tile_of(example, sample.window) for example, sample in pairs]
    loaded = parallel_map(catch_bad_file(partial(load_frame, long_side=size)), real_examples)
    render_frames, real_frames = (
        [frame for frame in results if isinstance(frame, Frame)] for results in (composed, loaded)
    )
    if not render_frames or not real_frames:
        return {}
    compared = compare_classes(render_frames, real_frames, found.classes)
    hints = tiling_hints(real_examples, found.classes, size)
    return compared | {"advice": compared["advice"] + hints}
