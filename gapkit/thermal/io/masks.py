"""Reading a folder of masks: from `predict`, from `thermal align`, or from another tool."""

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
from gapkit.thermal.io.files import list_files, pair_by_name
from gapkit.thermal.results import Alignment

DEFAULT_CLASS = "plant"  # the name of a single unnamed class


@dataclass(frozen=True)
class Masks:
    classes: dict[int, str]  # names by mask value; 0 is the background
    files: dict[Sample, IndexedRaster]
    sizes: dict[Sample, Size] = field(default_factory=dict)
    missing: dict[Sample, str] = field(default_factory=dict)  # why a frame has no mask
    status: dict[Sample, str] = field(default_factory=dict)  # of its alignment

    def raster(self, sample: Sample) -> IndexedRaster:
        """The frame's mask. If it has none, raise `BadFile` with the reason."""
        if not (mask := self.files.get(sample)):
            raise BadFile(sample.path, self.missing.get(sample, "it has no mask"))
        return mask

    def read(self, sample: Sample, size: Size) -> np.ndarray:
        return self.files[sample].draw(size)


def _mask_folder(root: Path) -> Path:
    return root / "masks" if (root / "masks").is_dir() else root


def _dataset_folder(root: Path) -> Path:
    """The parent, if `root` has only a name such as `masks`."""
    return root.parent if not names.without_roles(root.name) else root


def pair_masks(source: PathLike, samples: Sequence[Sample]) -> dict[Sample, Sample]:
    """Find each frame's mask file by its name."""
    root, frame_paths = as_path(source), {sample.path for sample in samples}
    images = list_files(_mask_folder(root), IMAGE_SUFFIXES - {".exr"})
    masks = [image for image in images if image.path not in frame_paths]
    if root.is_file():  # One mask serves a camera that does not move.
        return dict.fromkeys(samples, masks[0]) if masks else {}
    if not (paired := pair_by_name(samples, masks)):
        reason = f"none is named like {samples[0].path.name}" if masks else "it holds no image"
        raise GapkitError(f"{source}: no masks for these frames, as {reason}")
    return paired


def find_class_list(source: PathLike) -> list[Entry]:
    """The entries of the first class list in or above the folder of masks."""
    root = as_path(source).resolve()
    folders = [] if root.is_file() else [_mask_folder(root), root, _dataset_folder(root)]
    files = [path for folder in dict.fromkeys(folders) for path in sorted(folder.glob("*.*"))]
    class_lists = read_class_lists([*files, *files_above(root)], tables=True)
    return list(class_lists[0].entries) if class_lists else []


def _class_numbers(
    categories: Sequence[Category], used: Collection[Category | None]
) -> dict[Category, int]:
    """Keep the stored class numbers if they are valid and distinct, or else count from 1."""
    foreground = [c for c in categories if not c.background and c.keys and c in used]
    if len(foreground) > MAX_CLASSES:
        raise GapkitError(f"{len(foreground)} classes are past the limit of {MAX_CLASSES}")
    numbers = [category.index or 0 for category in foreground]
    if len(set(numbers)) < len(numbers) or not all(0 < number < IGNORE_INDEX for number in numbers):
        numbers = list(range(1, len(foreground) + 1))
    return dict(zip(foreground, numbers, strict=True))


def _scan(path: Path) -> MaskValues:
    return MaskValues.of(path, is_instance_mask(path))


def read_masks(source: PathLike, paired: Mapping[Sample, Sample], progress: Progress) -> Masks:
    """Scan every mask file, as the meaning of a pixel value depends on the whole set."""
    paths = list(dict.fromkeys(mask.path for mask in paired.values()))
    results = progress.track("masks", parallel_map(catch_bad_file(_scan), paths), len(paths))
    scanned = dict(zip(paths, results, strict=True))
    readable = {path: values for path, values in scanned.items() if isinstance(values, MaskValues)}
    if not readable:
        raise GapkitError(f"no mask could be read; {scanned[paths[0]]}")
    inspected = [InspectedMask(path, values) for path, values in readable.items()]
    layers, categories = read_layers(inspected, find_class_list(source))
    used = {category for layer in layers for category in layer.categories.values()}
    numbers = _class_numbers(categories, used)
    classes = {0: next((c.name for c in categories if c.background and c.name), BACKGROUND)}
    for category, number in sorted(numbers.items(), key=lambda entry: entry[1]):
        classes[number] = category.name or (DEFAULT_CLASS if len(numbers) == 1 else str(category))
    rasters = {layer.raster.path: layer.indexed(numbers) for layer in layers}
    usable = {sample: mask.path for sample, mask in paired.items() if mask.path in readable}
    return Masks(
        classes,
        {sample: rasters[path] for sample, path in usable.items()},
        {sample: readable[path].size for sample, path in usable.items()},
        {s: f"its mask {scanned[mask.path]}" for s, mask in paired.items() if s not in usable},
    )


def aligned_masks(source: PathLike, samples: Sequence[Sample]) -> Masks | None:
    """The masks and classes that `thermal align` wrote, or None for any other folder."""
    root = as_path(source).resolve()
    folders = root, _dataset_folder(root)
    if not (folder := next((path for path in folders if (path / Alignment.FILE).is_file()), None)):
        return None
    alignment = Alignment.load(folder)
    if not alignment.classes:
        raise BadFile(folder / Alignment.FILE, "it was aligned without --masks")
    entries = {Sample(Path(pair["thermal"]), pair["name"], False): pair for pair in alignment.pairs}
    paired, files, missing = pair_by_name(samples, list(entries)), {}, {}
    identity = {number: number for number in (*alignment.classes, IGNORE_INDEX)}
    for sample in samples:
        pair = entries[paired[sample]] if sample in paired else {"note": "it was not aligned"}
        if pair.get("mask"):
            files[sample] = IndexedRaster(MaskFile(folder / pair["mask"]), identity)
        else:
            missing[sample] = pair["note"]
    sizes = {sample: tuple(entries[paired[sample]]["thermal_size"]) for sample in files}
    status = {sample: entries[paired[sample]]["status"] for sample in files}
    return Masks(alignment.classes, files, sizes, missing, status)
