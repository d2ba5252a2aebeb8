"""Mask images and text label maps: one for each image, or one for each class or instance."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import (
    IGNORE_INDEX,
    MAX_CLASSES,
    NO_OBJECT,
    Category,
    merge_categories,
    palette,
)
from gapkit.annotations.geometry import Size
from gapkit.annotations.masks import MaskLayer
from gapkit.annotations.placement import Placement
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import MASK_SUFFIXES, NamedFile
from gapkit.formats.images.reading import decoding, deep_values
from gapkit.formats.labels.base import (
    INSTANCES,
    MASK_LAYERS,
    AnnotationReader,
    AnnotationWriter,
    BadLabel,
    Encoded,
    Files,
    Images,
    LabelSet,
    check_frame,
    label_path,
)
from gapkit.formats.labels.class_lists import YAML_SUFFIXES, ClassList, ClassLists, class_list_text
from gapkit.formats.labels.mask_classes import (
    MAX_CLASS_NUMBER,
    InspectedMask,
    is_instance_mask,
    read_layers,
)
from gapkit.formats.labels.mask_values import (
    MaskFile,
    MaskValues,
    is_grid,
    is_label_map,
    read_label_map,
)
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import Progress

NOT_CLASSES = {*names.SPLITS, "old"}
Named = tuple[str | None, Path]  # a mask, after the class in its path


def _telling_words(file: NamedFile) -> tuple[str, ...]:
    return (*" ".join(file.place).split(), *file.loose[1].split())


def _as_written(words: Sequence[str], file: NamedFile) -> str:
    """`weed grass` as the path spells it, such as `Weed_Grass`."""
    path = "/".join([*file.folders, file.path.stem])
    found = re.search(r"(?i)(?<![^\W\d_])" + r"[\W_\d]*".join(map(re.escape, words)), path)
    return found[0] if found else " ".join(words)


def _class_masks(files: DatasetFiles, masks: Sequence[NamedFile]) -> dict[str, list[Named]]:
    """In `masks/`, `weed/0001.png`, `0001_weed.png` and `0001/weed_3.png` are all of `0001`."""
    images = (
        {_telling_words(file): sample.name for sample, file in files.images.items()}
        if masks
        else {}
    )
    found = defaultdict[str, list[Named]](list)
    for file in masks:
        if by_camera := files.pairing.by_camera.get(file.path):
            for sample in by_camera[0]:
                found[sample.name].append((by_camera[1], file.path))
            continue
        words = _telling_words(file)
        for start, end in ((a, b) for a in range(len(words)) for b in range(a + 1, len(words) + 1)):
            owner, extra = images.get(words[:start] + words[end:]), words[start:end]
            if owner and extra[0].isalpha() and not NOT_CLASSES.intersection(extra):
                name = _as_written(
                    [word for word in extra if word.isalpha() and word != "id"], file
                )
                found[owner].append((name or None, file.path))
                break
    return found


class MaskReader(AnnotationReader):
    """An image's source is the masks that give its classes, and others that are only copied."""

    format, kind = "masks", MASK_LAYERS

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        whole, unpaired = defaultdict[str, list[Path]](list), []
        for file in files.unclaimed(*MASK_SUFFIXES, ".txt"):
            if file.suffix == ".txt" and not is_grid(file.path):
                continue
            if file.suffix == ".txt" and not is_label_map(file.path):
                files.passed_over[file.path] = "a data pass, such as depth or normals"
            elif samples := files.pairing.owners.get(file.path):
                for sample in samples:
                    whole[sample.name].append(file.path)
            elif file.path not in files.pairing.reasons and file.path.is_relative_to(files.base):
                unpaired += [file] * (not file.roles & (names.PASS_WORDS | names.PREVIEW_WORDS))
        by_class, used = _class_masks(files, unpaired), dict[str, list[Named]]()
        for name in dict.fromkeys([*whole, *by_class]):
            plain = [(None, path) for path in sorted(whole[name], key=is_instance_mask)]
            classes = [mask for mask in by_class[name] if not is_instance_mask(mask[1])]
            semantic = [mask for mask in plain[:1] if not is_instance_mask(mask[1])]
            used[name] = [*(semantic or classes or by_class[name] or plain[:1])]
            self.sources[name] = (
                used[name],
                [m for m in plain + by_class[name] if m not in used[name]],
            )
            files.claimed.update(path for _, path in plain + by_class[name])
        # A word that every image's one mask bears, such as `type` or `L`, is no class.
        words = {word for masks in used.values() for word, _ in masks if word}
        self.has_classes = len(words) > 1 or any(len(masks) > 1 for masks in used.values())
        self.class_lists = ClassLists(files, tables=True) if self.sources else None
        for masks in used.values() if self.class_lists else []:
            self.class_lists.of(masks[0][1])  # type: ignore[union-attr]

    def _inspect(self, job: tuple[str, Size]) -> list[InspectedMask] | BadFile:
        try:
            masks = [
                InspectedMask(
                    path,
                    MaskValues.of(path, is_instance_mask(path)),
                    name if self.has_classes else None,
                )
                for name, path in self.sources[job[0]][0]
            ]
            for mask in masks:
                check_frame(job[1], mask.values.size, mask.path)
        except BadFile as error:
            return BadLabel(error.path, error.cause)
        return masks

    def _with_folders(self, name: str, layers: list[MaskLayer]) -> list[MaskLayer]:
        used, others = self.sources[name]
        layers += [MaskLayer(MaskFile(path), {}) for _, path in others]
        taken, placed = Counter[tuple[str, bool]](), []
        for layer, (word, path) in zip(layers, [*used, *others], strict=True):
            folder = f"masks/{word}" if word else "instances" if layer.per_instance else "masks"
            taken[slot := (folder, path.suffix.lower() == ".txt")] += 1
            placed.append(replace(layer, folder=folder + f"_{taken[slot]}" * (taken[slot] > 1)))
        return placed

    def read(self, images: Images, progress: Progress) -> LabelSet:
        assert self.class_lists
        jobs = [(name, size) for name, (_, size) in images.items()]
        results = progress.track_if_slow(
            "reading masks", parallel_map(self._inspect, jobs), len(jobs)
        )
        groups, errors = defaultdict[ClassList | None, dict](dict), {}
        for name, result in zip(images, results, strict=True):
            if isinstance(result, BadFile):
                errors[name] = result
            else:
                groups[self.class_lists.of(result[0].path)][name] = result
        annotations, categories = {}, list[Category]()
        for legend, masks in groups.items():
            every = [mask for group in masks.values() for mask in group]
            layers, listed = read_layers(every, legend.entries if legend else ())
            remaining, categories = iter(layers), categories + listed
            for name, group in masks.items():
                annotations[name] = Annotation(
                    masks=self._with_folders(name, [next(remaining) for _ in group])
                )
        objects = [category for category in categories if not category.background]
        ordered = any(groups) or all(category.index is not None for category in objects)
        # Under several legends a value has several meanings, so the values cannot be copied.
        agree = len({legend and legend.entries for legend in groups}) == 1
        header = {"legend": next(iter(groups))} if agree else None
        categories = list(dict.fromkeys(categories))
        return LabelSet(
            self.format, MASK_LAYERS, categories, annotations, errors, ordered, header=header
        )


def mask_categories(categories: Sequence[Category]) -> dict[Category, Category]:
    """Each class with its index in a palette mask: its own, unless that is a grey level."""

    def usable(category: Category) -> Category:
        index = category.index or 0
        keeps = 0 < index < IGNORE_INDEX and (index <= MAX_CLASS_NUMBER or bool(category.name))
        name = category.name if keeps or category.background else str(category)
        return replace(category, name=name, index=index if keeps else None)

    listed = {category: usable(category) for category in categories}
    grounds = [c for c in listed.values() if c.background and c.name] or [NO_OBJECT]
    objects = sorted(listed.values(), key=lambda category: category.index is None)
    merged = merge_categories([replace(grounds[0], index=0), *objects], first=1)
    if max(category.index or 0 for category in merged.values()) >= IGNORE_INDEX:
        raise GapkitError(f"a mask holds at most {MAX_CLASSES} classes")
    return {NO_OBJECT: next(iter(merged.values()))} | {c: merged[new] for c, new in listed.items()}


def mask_png(
    mask: np.ndarray, classes: Mapping[int, str], colours: Mapping[int, int] | None = None
) -> bytes:
    """A palette image whose indices are the classes."""
    image = Image.fromarray(mask)
    image.putpalette(palette(classes, colours)[: max(*classes, int(mask.max())) + 1].tobytes())
    image.save(content := io.BytesIO(), "PNG", compress_level=1, bits=8)
    return content.getvalue()


def categories_png(mask: np.ndarray, categories: Sequence[Category]) -> bytes:
    colours = {c.index or 0: c.colour for c in categories if c.colour is not None}
    return mask_png(mask, {category.index or 0: str(category) for category in categories}, colours)


def _opened(path: Path) -> np.ndarray | Image.Image:
    with decoding(path):
        if path.suffix.lower() == ".txt":
            return read_label_map(path)
        if (values := deep_values(path)) is not None:
            return values
        with Image.open(path) as mask:
            return ImageOps.exif_transpose(mask)


def _copied(layers: Sequence[MaskLayer], size: Size) -> tuple[str, bytes | str]:
    """A suffix and a file's content. Indices, palette, colours and bit depth stay as they were."""
    opened = list(map(cache(_opened), (layer.raster.path for layer in layers)))
    images = [mask for mask in opened if isinstance(mask, Image.Image)]
    if len({(image.mode, bytes(image.getpalette() or [])) for image in images}) > 1 and len(
        images
    ) == len(opened):
        opened = [*(images := [image.convert("RGB") for image in images])]
    arrays = [np.asarray(mask) for mask in opened]
    values = np.zeros((*size[::-1], *arrays[0].shape[2:]), np.result_type(*arrays))
    for array, layer in zip(arrays, layers, strict=True):
        placement = layer.placement or Placement.whole(size)
        placement.paste(array, values)
    if layers[0].raster.path.suffix.lower() == ".txt":
        np.savetxt(text := io.StringIO(), values, "%.9g")
        return ".txt", text.getvalue()
    if len(images) < len(opened):
        if values.dtype == np.uint16:
            return ".png", bytes(imagecodecs.png_encode(values))
        return ".tif", bytes(imagecodecs.tiff_encode(values))
    mask = Image.fromarray(values)
    if images[0].mode == "P":
        mask.putpalette(images[0].getpalette() or [])
    kept = {key: images[0].info[key] for key in ["transparency"] if key in images[0].info}
    mask.save(content := io.BytesIO(), "PNG", compress_level=3, **kept)
    return ".png", content.getvalue()


class MaskWriter(AnnotationWriter):
    """Masks that were read as files keep their values. Any others become palette images."""

    kind = MASK_LAYERS

    def __init__(self, labels: LabelSet, task: str | None = None) -> None:
        super().__init__(labels, task)
        self.as_read = labels.format == "masks" and labels.header is not None
        shift = labels.kind == INSTANCES  # A mask keeps 0 for the background.
        shifted = {
            c: replace(c, index=(c.index or 0) + 1) if shift else c for c in labels.categories
        }
        numbered = {} if self.as_read else mask_categories(list(shifted.values()))
        self.index = {c: numbered[new].index or 0 for c, new in shifted.items() if new in numbered}
        self.categories = list(dict.fromkeys(numbered.values()))

    def encode(self, annotation: Annotation, image: str, size: Size) -> Encoded:
        if not self.as_read:
            content = categories_png(
                annotation.segmentation(self.index).draw(size), self.categories
            )
            return Encoded({label_path("masks", image, ".png"): content})
        slots, files = defaultdict(list), Files()
        for layer in annotation.masks:
            slots[layer.folder, layer.raster.path.suffix.lower() == ".txt"].append(layer)
        for (folder, _), layers in slots.items():
            suffix, copy = _copied(layers, size)
            files[label_path(folder, image, suffix)] = copy
        return Encoded(files)

    def finish(self, records: Sequence[Any]) -> Files:
        if not self.as_read:
            named = any(category.name for category in self.categories)
            return {"classes.txt": class_list_text(self.categories)} if named else {}
        if not (legend := self.header["legend"]):
            return {}
        if legend.path.suffix.lower() not in YAML_SUFFIXES:
            return {legend.path.name: legend.path.read_bytes()}
        if any(entry.numbered for entry in legend.entries):
            return {"classes.txt": "".join(f"{e.number} {e.name}\n" for e in legend.entries)}
        return {"classes.txt": class_list_text(list(legend.categories().values()))}
