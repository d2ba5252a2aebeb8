"""`translate`: RGB-to-thermal translation, scored by FID against real thermal frames."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gapkit import __version__
from gapkit.annotations.geometry import size_of, working_size
from gapkit.datasets.metadata import Metadata
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.encoding import png_bytes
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
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import SILENT, Progress
from gapkit.thermal.io.files import pair_by_name, pair_translations
from gapkit.thermal.io.values import as_grey, read_thermal_image
from gapkit.thermal.registration.streams import find_rgb_and_thermal, read_photograph
from gapkit.thermal.results import VERSION, Translation

if TYPE_CHECKING:
    from gapkit.thermal.translation.networks import Generator

SIZE, STEPS, MODEL = 256, 2000, "translator.safetensors"
MAX_TRAINING_FRAMES, MAX_SCORED_FRAMES = 1000, 200
MIN_FRAMES_TO_HOLD_OUT = 12
BLOCKS = 6  # of consecutive frames, as neighbours are alike; every third block is held out
EVERY_FRAME = "all"


def _resize(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    smaller = size[0] < grey.shape[1]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_CUBIC)


def _read_thermal(sample: Sample, size: int) -> np.ndarray:
    grey = as_grey(read_thermal_image(sample.path))
    return _resize(grey, working_size(size_of(grey), size))


def _read_rgb(sample: Sample, size: int) -> np.ndarray:
    return read_photograph(sample.path, size)


def _read_grey(sample: Sample, size: int) -> np.ndarray:
    return cv2.cvtColor(_read_rgb(sample, size), cv2.COLOR_RGB2GRAY)


def _hold_out(samples: Sequence[Sample]) -> set[Sample]:
    if len(samples) < MIN_FRAMES_TO_HOLD_OUT:
        return set()
    return {sample for n, sample in enumerate(samples) if n * BLOCKS // len(samples) % 3 == 1}


@dataclass(frozen=True)
class _Job:
    stage: Path
    size: int
    device: str
    progress: Progress
    skipped: dict[str, None]  # an ordered set of error messages

    def _note_skipped(self, results: Sequence[object]) -> None:
        self.skipped.update({str(error): None for error in results if isinstance(error, BadFile)})

    def read(self, reader: Callable, samples: Sequence[Sample]) -> list[np.ndarray]:
        results = list(parallel_map(catch_bad_file(partial(reader, size=self.size)), samples))
        self._note_skipped(results)
        return [image for image in results if not isinstance(image, BadFile)]

    def train(
        self, rgb: Sequence[Sample], thermal: Sequence[Sample], steps: int, seed: int
    ) -> Path:
        """Train and save a translator, unless an interrupted call did, and return its path."""
        from safetensors.torch import save

        from gapkit.runs.devices import pick_device
        from gapkit.thermal.translation import training

        path, checkpoint = self.stage / MODEL, self.stage / ".training.pt"
        if not path.exists():
            rgb_images = self.read(_read_rgb, spaced(rgb, MAX_TRAINING_FRAMES))
            thermal_images = self.read(_read_thermal, spaced(thermal, MAX_TRAINING_FRAMES))
            if not rgb_images or not thermal_images:
                raise GapkitError(f"one camera has no readable frame; {next(iter(self.skipped))}")
            device = pick_device(self.device)
            model = training.train(
                rgb_images, thermal_images, steps, seed, device, checkpoint, self.progress
            )
            state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
            header = json.dumps({"version": VERSION, "translator": "cycle", "size": self.size})
            atomic_write(path, save(state, {"gapkit": header}))
        checkpoint.unlink(missing_ok=True)
        return path

    def translate(self, generator: "Generator", rgb: Sequence[Sample]) -> dict[Sample, Sample]:
        """Write each RGB frame's translation, and return the files by their RGB frames."""
        from gapkit.runs.devices import one_thread_per_worker, pick_device
        from gapkit.thermal.translation.training import translate_image

        def write(sample: Sample) -> Sample:
            if not (path := self.stage / "images" / f"{sample.name}.png").exists():
                image = translate_image(generator, _read_rgb(sample, self.size))
                atomic_write(path, png_bytes(image))
            return Sample(path, sample.name, False)

        generator.to(device := pick_device(self.device))
        with one_thread_per_worker(device):
            written = parallel_map(catch_bad_file(write), rgb)
            results = list(self.progress.track("translating", written, len(rgb)))
        self._note_skipped(results)
        pairs = zip(rgb, results, strict=True)
        return {sample: result for sample, result in pairs if isinstance(result, Sample)}


def _load(path: Path) -> tuple["Generator", int]:
    """Load a translator from its file or folder, with the size that it was trained at."""
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load_file

    from gapkit.thermal.translation.networks import Generator

    path, generator = path / MODEL if path.is_dir() else path, Generator()
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["gapkit"])
        if header["version"] != VERSION:
            raise BadFile(path, f"version {header['version']}; this gapkit reads {VERSION}")
        generator.load_state_dict(load_file(path))
        return generator, int(header["size"])
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise BadFile(path, "not a translator from `gapkit thermal translate`") from error


def translate_into(
    stage: Path, rgb: Sequence[Sample], thermal: Sequence[Sample], device: str, progress: Progress
) -> None:
    """Train with the defaults and translate, without scoring."""
    job = _Job(stage, SIZE, device, progress, {})
    generator, _ = _load(job.train(rgb, thermal, STEPS, 0))
    job.translate(generator, rgb)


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


def _score(
    job: _Job,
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
        image = _read_thermal(translations[sample], 4 * size)
        return _resize(image, working_size(upright_size(sample.path), size))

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
        "floor": read_subset(_read_thermal, others),
    }
    reference_images = read_subset(_read_thermal, reference)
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
    steps: int = STEPS,
    size: int = SIZE,
    seed: int = 0,
    backbone: str | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Translation:
    """Train an RGB-to-thermal translator, translate the RGB frames, and score them by FID.

    The translator is a small CycleGAN, so the frames need not be paired. In a group of 12 frames or
    more, a third is held out of training for the score. Translations are 8-bit images, and hold no
    temperatures. An interrupted call resumes.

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
    identity = fingerprint(__version__, file_states(paths), groups, steps, size, seed, backbone)

    def write(stage: Path) -> dict:
        from gapkit.runs.devices import one_thread_per_worker, pick_device
        from gapkit.thermal.translation.fid import INCEPTION, Scorer

        # Load the scorer first, so that missing weights fail before the training.
        scorer = Scorer(
            backbone or INCEPTION, as_path(weights) if weights else None, pick_device(device)
        )
        generator, side_px = _load(as_path(model)) if model else (None, size)
        held_out_sets = [_hold_out(samples) for group in groups.values() for samples in group]
        held_out = set[Sample]().union(*held_out_sets)
        job, translations = _Job(stage, side_px, device, progress, {}), given_translations
        if not translated:
            if not generator:
                train_rgb = [sample for sample in photographs if sample not in held_out]
                train_thermal = [sample for sample in frames if sample not in held_out]
                generator, _ = _load(job.train(train_rgb, train_thermal, steps, seed))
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
