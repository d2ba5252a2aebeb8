"""A folder of masks on its own: as `predict` or `thermal align` wrote it, or from another tool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gapkit.annotations.boxes import UNLABELLED, MaskFile
from gapkit.annotations.geometry import Size
from gapkit.datasets.classes import BACKGROUND, MOST_CLASSES, Category
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.files import IMAGE_SUFFIXES, ImageFolder, Sample
from gapkit.formats.labels.class_lists import Entry, read_legend
from gapkit.formats.labels.mask_classes import read_layers
from gapkit.formats.labels.mask_values import Decoding, MaskValues
from gapkit.formats.labels.pairing import is_instances
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import Progress
from gapkit.thermal.io.files import by_name, listed
from gapkit.thermal.results import Alignment

ONLY_CLASS = "plant"  # what the one class of masks without names is called


@dataclass(frozen=True)
class Masks:
    classes: dict[int, str]  # by the number that `read` gives them; 0 is the background
    files: dict[Sample, MaskFile]
    sizes: dict[Sample, Size] = field(default_factory=dict)  # where they have been read
    missing: dict[Sample, str] = field(default_factory=dict)  # why a frame has none

    def read(self, sample: Sample, size: Size) -> np.ndarray:
        return self.files[sample].draw(size)


def _inner(root: Path) -> Path:
    return root / "masks" if (root / "masks").is_dir() else root


def _outer(root: Path) -> Path:
    return root.parent if not names.without_roles(root.name) else root


def pair_masks(typed: PathLike, samples: Sequence[Sample]) -> dict[Sample, Sample]:
    root = as_path(typed)
    own = {sample.path for sample in samples}
    offered = [
        one for one in listed(_inner(root), IMAGE_SUFFIXES - {".exr"}) if one.path not in own
    ]
    if root.is_file():  # One mask serves a camera that does not move.
        return dict.fromkeys(samples, offered[0]) if offered else {}
    if not (paired := by_name(samples, offered)):
        found = f"none is named like {samples[0].path.name}" if offered else "it holds no image"
        raise GapkitError(f"{typed}: no masks for these frames, as {found}")
    return paired


def legend_of(typed: PathLike) -> list[Entry]:
    root = as_path(typed).resolve()
    places = [] if root.is_file() else [_inner(root), root, _outer(root)]
    files = [path for place in dict.fromkeys(places) for path in sorted(place.glob("*.*"))]
    return read_legend(ImageFolder(root, [], files, [], [], root, []), tables=True)


def _numbered(kinds: Sequence[Category]) -> dict[Category, int]:
    """Classes keep the numbers that they were stored under, where those are class numbers."""
    objects = [kind for kind in kinds if not kind.background and kind.keys]
    if len(objects) > MOST_CLASSES:
        raise GapkitError(f"{len(objects)} classes are past the limit of {MOST_CLASSES}")
    own = [int(kind.keys[0]) if kind.keys[0].isdecimal() else 0 for kind in objects]
    if len(set(own)) < len(own) or not all(0 < number < UNLABELLED for number in own):
        own = list(range(1, len(objects) + 1))
    return dict(zip(objects, own, strict=True))


def read_masks(typed: PathLike, paired: Mapping[Sample, Sample], progress: Progress) -> Masks:
    """Every file is looked at, as what a value means depends on the whole set."""
    paths = list(dict.fromkeys(mask.path for mask in paired.values()))
    counted = parallel_map(
        catch_bad_file(lambda path: MaskValues.of(path, is_instances(path))), paths
    )
    censuses = dict(zip(paths, progress.track("masks", counted, len(paths)), strict=True))
    good = {path: one for path, one in censuses.items() if isinstance(one, MaskValues)}
    if not good:
        raise GapkitError(f"no mask could be read; {censuses[paths[0]]}")
    files = [(path, census.size, None) for path, census in good.items()]
    layers, kinds, decoding = read_layers(files, legend_of(typed), list(good.values()))
    numbers = _numbered(kinds)
    classes = {0: next((k.name for k in kinds if k.background and k.name), BACKGROUND)}
    for kind, number in sorted(numbers.items(), key=lambda entry: entry[1]):
        classes[number] = kind.name or (ONLY_CLASS if len(numbers) == 1 else str(kind))
    drawn = {}
    for layer in layers:
        table = {v: numbers.get(kind, 0) if kind else UNLABELLED for v, kind in layer.kinds.items()}
        drawn[layer.path] = MaskFile(layer.path, decoding, table)
    usable = {sample: mask.path for sample, mask in paired.items() if mask.path in good}
    return Masks(
        classes,
        {sample: drawn[path] for sample, path in usable.items()},
        {sample: good[path].size for sample, path in usable.items()},
        {s: f"its mask {censuses[m.path]}" for s, m in paired.items() if s not in usable},
    )


def aligned_masks(typed: PathLike, samples: Sequence[Sample]) -> Masks | None:
    """What `thermal align` wrote, whose classes are known, if that is what the folder is."""
    root = as_path(typed).resolve()
    folder = next((up for up in (root, _outer(root)) if (up / Alignment.FILE).is_file()), None)
    if not folder:
        return None
    alignment = Alignment.load(folder)
    if not alignment.classes:
        raise BadFile(folder / Alignment.FILE, "it was aligned without --masks")
    entries = {Sample(Path(pair["thermal"]), pair["name"], False): pair for pair in alignment.pairs}
    paired, files, missing = by_name(samples, list(entries)), {}, {}
    table = {number: number for number in (*alignment.classes, UNLABELLED)}
    for sample in samples:
        pair = entries[paired[sample]] if sample in paired else {"note": "it was not aligned"}
        if pair.get("mask"):
            files[sample] = MaskFile(folder / pair["mask"], Decoding(), table)
        else:
            missing[sample] = pair["note"]
    sizes = {sample: tuple(entries[paired[sample]]["thermal_size"]) for sample in files}
    return Masks(alignment.classes, files, sizes, missing)
