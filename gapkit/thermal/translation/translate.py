"""Translating RGB frames to thermal ones, and scoring translations against real frames."""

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
from gapkit.thermal.io.files import by_name, pair_translations
from gapkit.thermal.io.values import as_grey, read_view
from gapkit.thermal.registration.streams import find_both, read_photograph
from gapkit.thermal.results import VERSION, Translation

if TYPE_CHECKING:
    from gapkit.thermal.translation.networks import Generator

SIZE, STEPS, MODEL = 256, 2000, "translator.safetensors"
MOST_TRAINED_ON, MOST_SCORED, FEWEST_TO_HOLD_OUT = 1000, 200, 12
RUNS = 6  # of neighbouring frames, of which every third is held out
EVERY_FRAME = "all"


def _shrunk(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    smaller = size[0] < grey.shape[1]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_CUBIC)


def _thermal(sample: Sample, size: int) -> np.ndarray:
    grey = as_grey(read_view(sample.path))
    return _shrunk(grey, working_size(size_of(grey), size))


def _rgb(sample: Sample, size: int) -> np.ndarray:
    return read_photograph(sample.path, size)


def _grey(sample: Sample, size: int) -> np.ndarray:
    return cv2.cvtColor(_rgb(sample, size), cv2.COLOR_RGB2GRAY)


def _held_out(samples: Sequence[Sample]) -> set[Sample]:
    if len(samples) < FEWEST_TO_HOLD_OUT:
        return set()
    return {one for n, one in enumerate(samples) if n * RUNS // len(samples) % 3 == 1}


@dataclass(frozen=True)
class _Job:
    stage: Path
    size: int
    device: str
    progress: Progress
    skipped: dict[str, None]

    def read(self, reader: Callable, samples: Sequence[Sample]) -> list[np.ndarray]:
        read = list(parallel_map(catch_bad_file(partial(reader, size=self.size)), samples))
        self.skipped.update({str(one): None for one in read if isinstance(one, BadFile)})
        return [one for one in read if not isinstance(one, BadFile)]

    def train(
        self, rgb: Sequence[Sample], thermal: Sequence[Sample], steps: int, seed: int
    ) -> Path:
        from safetensors.torch import save

        from gapkit.runs.devices import pick_device
        from gapkit.thermal.translation import training

        if not (path := self.stage / MODEL).exists():
            sides = (_rgb, rgb), (_thermal, thermal)
            colour, warm = (
                self.read(reader, spaced(own, MOST_TRAINED_ON)) for reader, own in sides
            )
            if not colour or not warm:
                raise GapkitError(f"one camera has no readable frame; {next(iter(self.skipped))}")
            saved, device = self.stage / ".training.pt", pick_device(self.device)
            model = training.train(colour, warm, steps, seed, device, saved, self.progress)
            state = {name: one.cpu().contiguous() for name, one in model.state_dict().items()}
            header = json.dumps({"version": VERSION, "translator": "cycle", "size": self.size})
            atomic_write(path, save(state, {"gapkit": header}))
        (self.stage / ".training.pt").unlink(missing_ok=True)
        return path

    def run(self, generator: "Generator", rgb: Sequence[Sample]) -> dict[Sample, Sample]:
        from gapkit.runs.devices import one_thread_a_worker, pick_device
        from gapkit.thermal.translation.training import run

        def write(sample: Sample) -> Sample:
            if not (path := self.stage / "images" / f"{sample.name}.png").exists():
                atomic_write(path, png_bytes(run(generator, _rgb(sample, self.size))))
            return Sample(path, sample.name, False)

        generator.to(pick_device(self.device))
        with one_thread_a_worker(pick_device(self.device)):
            made = list(
                self.progress.track(
                    "translating", parallel_map(catch_bad_file(write), rgb), len(rgb)
                )
            )
        self.skipped.update({str(one): None for one in made if isinstance(one, BadFile)})
        return {one: own for one, own in zip(rgb, made, strict=True) if isinstance(own, Sample)}


def _load(path: Path) -> tuple["Generator", int]:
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
    job.run(_load(job.train(rgb, thermal, STEPS, 0))[0], rgb)


def _groups(
    rgb: Sequence[Sample], thermal: Sequence[Sample], metadata: PathLike | None, by: Sequence[str]
) -> dict[str, tuple[list[Sample], list[Sample]]]:
    """By a table's columns, or else by the subfolders that both cameras have."""
    if metadata:
        table = Metadata(metadata, [*rgb, *thermal], every=False)
        keys = table.keys([one for one in (*rgb, *thermal) if table.rows(one)], by)
        names = {one: " ".join(key) for one, key in keys.items()}
        for ours, theirs in ((rgb, thermal), (thermal, rgb)):
            names = {a: names[b] for a, b in by_name(ours, theirs).items() if b in names} | names
    else:
        names = {one: one.name.partition("/")[0] for one in (*rgb, *thermal) if "/" in one.name}
    groups: dict[str, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
    for side, samples in enumerate((rgb, thermal)):
        for sample in (one for one in samples if one in names):
            groups[names[sample]][side].append(sample)
    return {name: own for name, own in groups.items() if all(own)} or {
        EVERY_FRAME: ([*rgb], [*thermal])
    }


def _score(
    job: _Job,
    scorer: Any,
    sides: Sequence[Sequence[Sample]],
    fakes: Mapping[Sample, Sample],
    held: set[Sample],
) -> list[dict[str, Any]]:
    """Three sets of one size against the same real frames, as a FID falls with the size."""
    from gapkit.thermal.translation.fid import frechet

    def fake(sample: Sample, size: int) -> np.ndarray:
        # Other translators make squares.
        return _shrunk(
            _thermal(fakes[sample], 4 * size), working_size(upright_size(sample.path), size)
        )

    rgb, thermal = [one for one in sides[0] if one in fakes], sides[1]
    reference = [one for one in thermal if one in held] or thermal[: len(thermal) // 2]
    compared = set(reference)
    others = [one for one in thermal if one not in compared]
    rgb = [one for one in rgb if one in held] or rgb
    count = min(len(reference), len(others), len(rgb), MOST_SCORED)

    def some(samples: Sequence[Sample]) -> list[Sample]:
        return [samples[n * len(samples) // count] for n in range(count)]

    sets = {"fid": (fake, rgb), "grey_fid": (_grey, rgb), "floor": (_thermal, others)}
    pictures = {name: job.read(reader, some(own)) for name, (reader, own) in sets.items()}
    real = job.read(_thermal, some(reference))
    if min(map(len, [real, *pictures.values()])) < 2:
        return []
    features = {name: scorer.features(own) for name, own in pictures.items()}
    return [
        {"frames": count, "features": wanted.shape[1]}
        | {name: round(frechet(own[level], wanted), 2) for name, own in features.items()}
        for level, wanted in enumerate(scorer.features(real))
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
    """Train a translator, or take a `model` or frames `translated` elsewhere, and score it.

    `out` must be new or empty, and appears only when it is whole. An interrupted call resumes.
    """
    check_between("steps", steps, 1, 10**7)
    check_between("size", size, 64, 2048)
    check_between("seed", seed, 0, 2**63)
    if model and translated:
        raise GapkitError("give --model or --translated, not both")
    if bool(metadata) != bool(by):
        raise GapkitError("--metadata and --by go together: a table, and its columns to group by")
    check_outside(out := as_path(out), [as_path(one) for one in (rgb, thermal, translated) if one])
    photographs, frames = find_both(rgb, thermal, [translated, metadata])
    groups = _groups(photographs, frames, metadata, by)
    fakes = pair_translations(translated, photographs) if translated else {}
    paths = [one.path for one in (*photographs, *frames, *fakes.values())]
    paths += [as_path(one) for one in (model, weights) if one]
    identity = fingerprint(__version__, file_states(paths), groups, steps, size, seed, backbone)

    def write(stage: Path) -> dict:
        from gapkit.runs.devices import one_thread_a_worker, pick_device
        from gapkit.thermal.translation.fid import INCEPTION, Scorer

        # Missing weights are better found before the training than after it.
        scorer = Scorer(
            backbone or INCEPTION, as_path(weights) if weights else None, pick_device(device)
        )
        generator, side_px = _load(as_path(model)) if model else (None, size)
        spared = [_held_out(side) for sides in groups.values() for side in sides]
        held = set[Sample]().union(*spared)
        job, frames_made = _Job(stage, side_px, device, progress, {}), fakes
        if not translated:
            seen = (
                [sample for sample in side if sample not in held] for side in (photographs, frames)
            )
            generator = generator or _load(job.train(next(seen), next(seen), steps, seed))[0]
            frames_made = job.run(generator, photographs)
        with one_thread_a_worker(scorer.device):
            rows = [
                {"group": name} | row
                for name, sides in progress.track("scoring", groups.items(), len(groups))
                for row in _score(job, scorer, sides, frames_made, held)
            ]
        atomic_write(stage / "fid.csv", csv_text(rows))
        unseen = all(spared) and not (model or translated)
        return {
            "frames": len(frames_made),
            "held_out": unseen,
            "groups": rows,
            "skipped": [*job.skipped],
        }

    return Translation(out, **write_output(out, identity, write))
