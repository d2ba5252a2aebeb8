"""Which labels an image has, beyond the files that bear its name."""

import re
from collections import defaultdict
from pathlib import Path

from gapkit.errors import BadFile
from gapkit.formats import names
from gapkit.formats.files import ImageFolder
from gapkit.formats.labels.coco import CocoFile
from gapkit.formats.labels.masks import is_label_map

INSTANCE_WORDS = {"instance", "instances", "object"}
PREVIEW_WORDS = {"vis", "visualization", "visualisation", "overlay", "overlays", "preview", "old"}


def is_instances(path: Path) -> bool:
    # `plantID` is how Helios names a map of instances.
    named = f"{path.parent.name} {path.stem}"
    return bool(INSTANCE_WORDS.intersection(names.words(named)) or re.search("[a-z]ID", named))


def is_mask(path: Path) -> bool:
    suffix = path.suffix.lower()
    return is_label_map(path) if suffix == ".txt" else suffix != ".xml"


def coco_files(folder: ImageFolder) -> list[CocoFile]:
    jsons = [path for path in folder.other_files if path.suffix.lower() == ".json"]
    read = (CocoFile.read(path, folder.samples) for path in jsons)
    return [coco for coco in read if coco and coco.records]


def class_masks(folder: ImageFolder) -> dict[str, list[tuple[str, Path]]]:
    """For each image, the masks that are named after it and after a class.

    `masks/weed/0001.png`, `masks/0001_weed.png` and `masks/0001/weed_3.png` are all of `0001`.
    """

    def telling(path: Path) -> tuple[str, ...]:
        parts = [*path.parts[len(folder.base.parts) : -1], path.stem]
        return tuple(word for part in parts for word in names.without_roles(part).split())

    images, found = {telling(s.path): s.name for s in folder.samples}, defaultdict(list)
    for path in folder.unpaired:
        words = telling(path)
        if not path.is_relative_to(folder.base) or names.PASS_WORDS & {*names.words(path.stem)}:
            continue
        spans = ((a, b) for a in range(len(words)) for b in range(a + 1, len(words) + 1))
        for start, end in spans:
            owner, extra = images.get(words[:start] + words[end:]), words[start:end]
            other = {*extra} & {*names.SPLITS, *PREVIEW_WORDS}
            passes = names.PASS_WORDS & {*names.words(path.parent.name)}
            if owner and extra[0].isalpha() and not other and not passes and is_mask(path):
                found[owner].append((" ".join(w for w in extra if w.isalpha() and w != "id"), path))
                break
    return dict(found)


def labelled(folder: ImageFolder) -> set[str]:
    """The names of the images that have labels of any kind. None is read in full."""
    found = {sample.name for sample in folder.samples if sample.labels}
    try:
        found |= class_masks(folder).keys()
        return found | {name for coco in coco_files(folder) for name in coco.records}
    except BadFile:  # Any image may be meant, and whatever reads the labels names the fault.
        return {sample.name for sample in folder.samples}
