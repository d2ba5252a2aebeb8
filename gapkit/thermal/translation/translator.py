"""Training, storing and running the translator for folders of frames."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from gapkit.annotations.geometry import size_of, working_size
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError, MissingWeights
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.encoding import png_bytes
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import Progress
from gapkit.thermal.io.values import as_grey, read_thermal_image
from gapkit.thermal.registration.aligner import Record
from gapkit.thermal.registration.streams import Streams, read_photograph
from gapkit.thermal.results import REJECTED, VERSION
from gapkit.thermal.translation.registered import Registered, find_registered, registered

if TYPE_CHECKING:
    from torch import nn

SIZE, STEPS, MODEL = 256, 2000, "translator.safetensors"
MAX_TRAINING_FRAMES = 1000
WORK = ".training"  # the folder from which an interrupted call resumes
PAIRED, CYCLE = "paired", "cycle"  # the kinds of translator, as their files name them


def resized(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    smaller = size[0] < grey.shape[1]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_CUBIC)


def read_thermal(sample: Sample, size: int) -> np.ndarray:
    grey = as_grey(read_thermal_image(sample.path))
    return resized(grey, working_size(size_of(grey), size))


def read_rgb(sample: Sample, size: int) -> np.ndarray:
    return read_photograph(sample.path, size)


@dataclass(frozen=True)
class Job:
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

    def _save(self, kind: str, create: Callable, steps: int, seed: int) -> None:
        from safetensors.torch import save

        from gapkit.runs.devices import pick_device
        from gapkit.thermal.translation.training import train

        checkpoint, trainer = self.stage / WORK / kind, partial(create, pick_device(self.device))
        weights = train(trainer, steps, seed, checkpoint, self.progress).state_dict()
        state = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
        header = json.dumps({"version": VERSION, "translator": kind, "size": self.size})
        atomic_write(self.stage / MODEL, save(state, {"gapkit": header}))

    def _train_paired(self, pairs: Sequence[Registered], steps: int, seed: int) -> None:
        """Train and save one, or else say why it cannot."""
        from gapkit.thermal.translation.paired import PairedTrainer

        if not pairs:
            self.progress.say("Training on unpaired frames, as too few could be aligned")
            return
        self.progress.say(f"Training on {len(pairs)} registered pairs")
        try:
            self._save(PAIRED, partial(PairedTrainer, pairs), steps, seed)
        except MissingWeights as error:
            self.progress.say(f"Training on unpaired frames, as gapkit {error.cause}")

    def _train_unpaired(
        self, rgb: Sequence[Sample], thermal: Sequence[Sample], steps: int, seed: int
    ) -> None:
        from gapkit.thermal.translation.cycle import CycleTrainer

        rgb_images = self.read(read_rgb, spaced(rgb, MAX_TRAINING_FRAMES))
        thermal_images = self.read(read_thermal, spaced(thermal, MAX_TRAINING_FRAMES))
        if not rgb_images or not thermal_images:
            raise GapkitError(f"one camera has no readable frame; {next(iter(self.skipped))}")
        self._save(CYCLE, partial(CycleTrainer, rgb_images, thermal_images), steps, seed)

    def train(
        self,
        rgb: Sequence[Sample],
        thermal: Sequence[Sample],
        find_pairs: Callable[[], Sequence[Registered]] | None,
        steps: int = STEPS,
        seed: int = 0,
    ) -> nn.Module:
        """Train and save one, unless an interrupted call did: on pairs if it can, or unpaired."""
        is_saved = (self.stage / MODEL).exists
        if find_pairs and not is_saved():
            self._train_paired(find_pairs(), steps, seed)
        if not is_saved():
            self._train_unpaired(rgb, thermal, steps, seed)
        shutil.rmtree(self.stage / WORK, ignore_errors=True)
        return load(self.stage)[0]

    def translate(self, generator: nn.Module, rgb: Sequence[Sample]) -> dict[Sample, Sample]:
        """Write each RGB frame's translation, and return the files by their RGB frames."""
        from gapkit.runs.devices import one_thread_per_worker, pick_device
        from gapkit.thermal.translation.training import translate_image

        def write(sample: Sample) -> Sample:
            if not (path := self.stage / "images" / f"{sample.name}.png").exists():
                image = translate_image(generator, read_rgb(sample, self.size))
                atomic_write(path, png_bytes(image))
            return Sample(path, sample.name, False)

        generator.to(device := pick_device(self.device))
        with one_thread_per_worker(device):
            written = parallel_map(catch_bad_file(write), rgb)
            results = list(self.progress.track("translating", written, len(rgb)))
        self._note_skipped(results)
        pairs = zip(rgb, results, strict=True)
        return {sample: result for sample, result in pairs if isinstance(result, Sample)}


def load(path: Path) -> tuple[nn.Module, int]:
    """Load a translator from its file or folder, with the size that it was trained at."""
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load_file

    from gapkit.thermal.translation.networks import Generator
    from gapkit.thermal.translation.paired import PairedGenerator

    path = path / MODEL if path.is_dir() else path
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["gapkit"])
        if header["version"] != VERSION:
            raise BadFile(path, f"version {header['version']}; this gapkit reads {VERSION}")
        generator = {PAIRED: PairedGenerator, CYCLE: Generator}[header["translator"]]()
        generator.load_state_dict(load_file(path))
        return generator.eval(), int(header["size"])
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise BadFile(path, "not a translator from `gapkit thermal translate`") from error


def translate_all(
    stage: Path,
    streams: Streams,
    device: str,
    progress: Progress,
    offset: float,
    scales: Sequence[float],
) -> dict[int, Path]:
    """Train with the defaults, and return each RGB frame's translation by its index."""
    job = Job(stage, SIZE, device, progress, {})
    find_pairs = partial(find_registered, streams, SIZE, stage / WORK, progress, offset, scales)
    written = job.translate(job.train(streams.rgb, streams.thermal, find_pairs), streams.rgb)
    return {n: written[rgb].path for n, rgb in enumerate(streams.rgb) if rgb in written}


def translate_rejected(
    stage: Path, streams: Streams, device: str, progress: Progress, records: Sequence[Record]
) -> dict[int, Path]:
    """Train on the matched frames, and translate the RGB frames of the rejected ones."""
    if not (pairs := registered(streams, records, SIZE)):
        progress.say("Too few frames matched to train a translator, so none is retried")
        return {}
    job = Job(stage, SIZE, device, progress, {})
    rejected = (record for record in records if record.get("status") == REJECTED)
    wanted = {streams.rgb[record["photograph"]]: record["photograph"] for record in rejected}
    written = job.translate(job.train(streams.rgb, streams.thermal, lambda: pairs), [*wanted])
    return {wanted[rgb]: translation.path for rgb, translation in written.items()}
