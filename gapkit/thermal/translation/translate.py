"""`translate`: RGB-to-thermal translation, scored by FID against real thermal frames."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gapkit import __version__
from gapkit.annotations.geometry import working_size
from gapkit.datasets.metadata import Metadata
from gapkit.errors import GapkitError, check_between
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.tables import csv_text
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    file_states,
    fingerprint,
)
from gapkit.runs.outputs import write_output
from gapkit.runs.progress import SILENT, Progress
from gapkit.thermal.io.files import pair_by_name, pair_translations
from gapkit.thermal.registration.streams import Streams, find_rgb_and_thermal
from gapkit.thermal.results import Translation
from gapkit.thermal.translation.registered import Registered, find_registered
from gapkit.thermal.translation.translator import (
    SIZE,
    STEPS,
    WORK,
    Job,
    load,
    read_rgb,
    read_thermal,
    resized,
)

MAX_SCORED_FRAMES = 200
MIN_FRAMES_TO_HOLD_OUT = 12
BLOCKS = 6  # of consecutive frames, as neighbours are alike; every third block is held out
EVERY_FRAME = "all"


def _read_grey(sample: Sample, size: int) -> np.ndarray:
    return cv2.cvtColor(read_rgb(sample, size), cv2.COLOR_RGB2GRAY)


def _hold_out(samples: Sequence[Sample]) -> set[Sample]:
    if len(samples) < MIN_FRAMES_TO_HOLD_OUT:
        return set()
    return {sample for n, sample in enumerate(samples) if n * BLOCKS // len(samples) % 3 == 1}


def _groups(
    rgb: Sequence[Sample], thermal: Sequence[Sample], metadata: PathLike | None, by: Sequence[str]
) -> dict[str, tuple[list[Sample], list[Sample]]]:
    """Group RGB and thermal frames by a table's columns, or else by subfolders that both have."""
    frames = [*rgb, *thermal]
    if metadata:
        table = Metadata(metadata, frames, every=False)
        keys = table.keys([sample for sample in frames if table.rows(sample)], by)
        names = {sample: " ".join(key) for sample, key in keys.items()}
        # A frame without a row joins the group of the other camera's frame of its name.
        for samples, others in ((rgb, thermal), (thermal, rgb)):
            paired = pair_by_name(samples, others)
            names = {a: names[b] for a, b in paired.items() if b in names} | names
    else:
        names = {sample: sample.name.partition("/")[0] for sample in frames if "/" in sample.name}
    groups: dict[str, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
    for camera, samples in enumerate((rgb, thermal)):
        for sample in samples:
            if sample in names:
                groups[names[sample]][camera].append(sample)
    complete = {name: group for name, group in groups.items() if all(group)}
    return complete or {EVERY_FRAME: ([*rgb], [*thermal])}


def _pairs(job: Job, rgb: list[Sample], thermal: list[Sample]) -> list[Registered]:
    try:
        streams = Streams.from_samples(rgb, thermal, (), None)
    except GapkitError:  # They share no name or time.
        return []
    return find_registered(streams, job.size, job.stage / WORK, job.progress)


def _score(
    job: Job,
    scorer: Any,
    group: Sequence[Sequence[Sample]],
    translations: Mapping[Sample, Sample],
    held_out: set[Sample],
) -> list[dict[str, Any]]:
    """A row for each feature layer: the FID of translations, grey frames and other real frames.

    All three use the same reference frames and sample size, as FID falls with the sample size.
    """
    from gapkit.thermal.translation.fid import frechet

    def read_translation(sample: Sample, size: int) -> np.ndarray:
        # Other translators write squares, so restore the RGB frame's aspect ratio.
        image = read_thermal(translations[sample], 4 * size)
        return resized(image, working_size(upright_size(sample.path), size))

    rgb, thermal = [sample for sample in group[0] if sample in translations], group[1]
    reference = [sample for sample in thermal if sample in held_out] or thermal[: len(thermal) // 2]
    in_reference = set(reference)
    others = [sample for sample in thermal if sample not in in_reference]
    rgb = [sample for sample in rgb if sample in held_out] or rgb
    count = min(len(reference), len(others), len(rgb), MAX_SCORED_FRAMES)

    def read_subset(reader: Callable, samples: Sequence[Sample]) -> list[np.ndarray]:
        return job.read(reader, [samples[n * len(samples) // count] for n in range(count)])

    image_sets = {
        "fid": read_subset(read_translation, rgb),
        "grey_fid": read_subset(_read_grey, rgb),
        "floor": read_subset(read_thermal, others),
    }
    reference_images = read_subset(read_thermal, reference)
    if min(map(len, [reference_images, *image_sets.values()])) < 2:
        return []
    features = {name: scorer.features(images) for name, images in image_sets.items()}
    return [
        {"frames": count, "features": real.shape[1]}
        | {name: round(frechet(layers[layer], real), 2) for name, layers in features.items()}
        for layer, real in enumerate(scorer.features(reference_images))
    ]


def translate(
    rgb: PathLike,
    thermal: PathLike,
    out: PathLike,
    *,
    model: PathLike | None = None,
    translated: PathLike | None = None,
    metadata: PathLike | None = None,
    by: Sequence[str] = (),
    unpaired: bool = False,
    steps: int = STEPS,
    size: int = SIZE,
    seed: int = 0,
    backbone: str | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Translation:
    """Train an RGB-to-thermal translator, translate the RGB frames, and score them by FID.

    It trains on the pairs that `align` can register, or else as a small CycleGAN on unpaired
    frames. In a group of 12 frames or more, a third is held out of training for the score.
    Translations are 8-bit images, and hold no temperatures. An interrupted call resumes.

    Args:
        rgb: A folder of RGB frames, or one frame.
        thermal: A folder of real thermal frames, or one frame.
        out: A new or empty folder for `images/`, `translator.safetensors` and `fid.csv`. It
            appears only when it is complete.
        model: Run this earlier `translator.safetensors`, or the one in this folder, and do not
            train. It runs at the size that it was trained at.
        translated: Only score this folder of translations from another tool. They are named after
            the RGB frames.
        metadata: A CSV table with a row for each frame, to score by group. It needs `by`. By
            default the groups are the subfolders that both cameras have, or else all frames.
        by: The columns of `metadata` to group by.
        unpaired: Train the CycleGAN even where frames can be aligned. It is better by FID, and
            worse for matching.
        steps: The number of training steps.
        size: The long side in pixels at which frames are translated and scored, from 64 to 2048.
        seed: Seeds the initial weights and the training batches.
        backbone: The timm model whose features the FID uses. The default is Inception-v3.
        weights: A local weights file for `backbone`. By default they are downloaded once.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        progress: Receives progress.

    Returns:
        The FID of each group, beside that of plain grey frames and that of other real frames.

    Raises:
        GapkitError: If an option is invalid, the model or weights cannot be loaded, a camera has
            no readable frame to train on, or `out` holds other files.

    Example:
        >>> small = "mobilenetv4_conv_small.e2400_r224_in1k"
        >>> result = gapkit.translate("rgb", "thermal", "fakes", steps=2, size=64, backbone=small)
        >>> result.frames, (result.out / "images/0.png").exists()
        (6, True)
    """
    check_between("steps", steps, 1, 10**7)
    check_between("size", size, 64, 2048)
    check_between("seed", seed, 0, 2**63)
    if model and translated:
        raise GapkitError("give --model or --translated, not both")
    if bool(metadata) != bool(by):
        raise GapkitError("--metadata and --by go together: a table, and its columns to group by")
    out = as_path(out)
    check_outside(out, [as_path(path) for path in (rgb, thermal, translated) if path])
    photographs, frames = find_rgb_and_thermal(rgb, thermal, [translated, metadata])
    groups = _groups(photographs, frames, metadata, by)
    given_translations = pair_translations(translated, photographs) if translated else {}
    paths = [sample.path for sample in (*photographs, *frames, *given_translations.values())]
    paths += [as_path(path) for path in (model, weights) if path]
    settings = steps, size, seed, backbone, unpaired
    identity = fingerprint(__version__, file_states(paths), groups, settings)

    def write(stage: Path) -> dict:
        from gapkit.runs.devices import one_thread_per_worker, pick_device
        from gapkit.thermal.translation.fid import INCEPTION, Scorer

        # Load the scorer first, so that missing weights fail before the training.
        scorer = Scorer(
            backbone or INCEPTION, as_path(weights) if weights else None, pick_device(device)
        )
        generator, side_px = load(as_path(model)) if model else (None, size)
        held_out_sets = [_hold_out(samples) for group in groups.values() for samples in group]
        held_out = set[Sample]().union(*held_out_sets)
        job, translations = Job(stage, side_px, device, progress, {}), given_translations
        if not translated:
            if not generator:
                train_rgb = [sample for sample in photographs if sample not in held_out]
                train_thermal = [sample for sample in frames if sample not in held_out]
                find_pairs = None if unpaired else partial(_pairs, job, train_rgb, train_thermal)
                generator = job.train(train_rgb, train_thermal, find_pairs, steps, seed)
            translations = job.translate(generator, photographs)
        with one_thread_per_worker(scorer.device):
            rows = [
                {"group": name} | row
                for name, group in progress.track("scoring", groups.items(), len(groups))
                for row in _score(job, scorer, group, translations, held_out)
            ]
        atomic_write(stage / "fid.csv", csv_text(rows))
        return {
            "frames": len(translations),
            "held_out": all(held_out_sets) and not (model or translated),
            "groups": rows,
            "skipped": [*job.skipped],
        }

    return Translation(out, **write_output(out, identity, write))
