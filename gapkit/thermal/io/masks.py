"""A folder of masks on its own: as `predict` or `thermal align` wrote it, or from another tool."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gapkit.annotations.categories import BACKGROUND, IGNORE_INDEX, MAX_CLASSES, Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.masks import IndexedRaster
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import IMAGE_SUFFIXES, Sample
from gapkit.formats.labels.class_lists import Entry, files_above, read_class_lists
from gapkit.formats.labels.mask_classes import InspectedMask, is_instance_mask, read_layers
from gapkit.formats.labels.mask_values import MaskFile, MaskValues
from gapkit.runs.files import PathLike, as_path
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import Progress
from gapkit.thermal.io.files import by_name, listed
from gapkit.thermal.results import Alignment

ONLY_CLASS = "plant"  # what the one class of masks without names is called


@dataclass(frozen=True)
class Masks:
    classes: dict[int, str]  # by the number that `read` gives them; 0 is the background
    files: dict[Sample, IndexedRaster]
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
    found = read_class_lists([*files, *files_above(root)], tables=True)
    return list(found[0].entries) if found else []


def _numbered(kinds: Sequence[Category], used: Collection[Category | None]) -> dict[Category, int]:
    """Classes keep the numbers that they were stored under, where those are class numbers."""
    objects = [kind for kind in kinds if not kind.background and kind.keys and kind in used]
    if len(objects) > MAX_CLASSES:
        raise GapkitError(f"{len(objects)} classes are past the limit of {MAX_CLASSES}")
    own = [kind.index or 0 for kind in objects]
    if len(set(own)) < len(own) or not all(0 < number < IGNORE_INDEX for number in own):
        own = list(range(1, len(objects) + 1))
    return dict(zip(objects, own, strict=True))


def read_masks(typed: PathLike, paired: Mapping[Sample, Sample], progress: Progress) -> Masks:
    """Every file is looked at, as what a value means depends on the whole set."""
    paths = list(dict.fromkeys(mask.path for mask in paired.values()))
    counted = parallel_map(
        catch_bad_file(lambda path: MaskValues.of(path, is_instance_mask(path))), paths
    )
    censuses = dict(zip(paths, progress.track("masks", counted, len(paths)), strict=True))
    good = {path: one for path, one in censuses.items() if isinstance(one, MaskValues)}
    if not good:
        raise GapkitError(f"no mask could be read; {censuses[paths[0]]}")
    layers, kinds = read_layers([InspectedMask(*pair) for pair in good.items()], legend_of(typed))
    numbers = _numbered(kinds, {kind for layer in layers for kind in layer.categories.values()})
    classes = {0: next((k.name for k in kinds if k.background and k.name), BACKGROUND)}
    for kind, number in sorted(numbers.items(), key=lambda entry: entry[1]):
        classes[number] = kind.name or (ONLY_CLASS if len(numbers) == 1 else str(kind))
    drawn = {layer.raster.path: layer.indexed(numbers) for layer in layers}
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
    table = {number: number for number in (*alignment.classes, IGNORE_INDEX)}
    for sample in samples:
        pair = entries[paired[sample]] if sample in paired else {"note": "it was not aligned"}
        if pair.get("mask"):
            files[sample] = IndexedRaster(MaskFile(folder / pair["mask"]), table)
        else:
            missing[sample] = pair["note"]
    sizes = {sample: tuple(entries[paired[sample]]["thermal_size"]) for sample in files}
    return Masks(alignment.classes, files, sizes, missing)
