"""The splits that a `data.yaml` declares, as folders or as lists of images."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from gapkit.errors import BadFile
from gapkit.formats import names
from gapkit.formats.files import DatasetFiles
from gapkit.formats.labels.base import Files
from gapkit.formats.labels.class_lists import YAML_SUFFIXES, files_above, read_data_yaml
from gapkit.formats.text import read_text


def _child(folder: Path | None, name: str) -> Path | None:
    """In any letter case, as the file may have been written on Windows or macOS."""
    if not folder or not folder.is_dir() or (folder / name).exists():
        return folder / name if folder and folder.is_dir() else None
    return next((e for e in folder.iterdir() if names.fold(e.name) == names.fold(name)), None)


def _located(written: str, yaml: Path) -> Path | None:
    """The longest ending of the path that exists here, as it may be another machine's."""
    parts = [part for part in PurePosixPath(written.replace("\\", "/")).parts if part not in "/.."]
    if Path(written).is_absolute() and Path(written).is_relative_to(yaml.parent):
        return Path(written) if Path(written).exists() else None
    # An ending must keep its split: `../valid/images` is not any folder named `images`.
    starts = range(max(len(parts), 1))
    for start in (s for s in starts if names.split_of(parts[s:]) == names.split_of(parts[-2:])):
        found: Path | None = yaml.parent
        for part in parts[start:]:
            found = _child(found, part)
        if found:
            return found
    return None


def _members(files: DatasetFiles, place: Path) -> Iterator[str]:
    if place.is_dir():
        depth = len(place.parts)
        return (sample.name for sample in files.images if sample.path.parts[:depth] == place.parts)
    files.claimed.add(place)
    lines = [line for line in read_text(place).splitlines() if line.strip()]
    return (sample.name for sample in files.pairing.resolve(lines, place))


def declared_splits(files: DatasetFiles) -> dict[str, str]:
    """By image name. An image that is listed for training too is no test image."""
    splits = defaultdict[str, set[str]](set)
    paths = dict.fromkeys([*files.others, *files_above(files.root)])
    for yaml in (path for path in paths if path.suffix.lower() in YAML_SUFFIXES):
        data = read_data_yaml(yaml)
        is_dataset = data.keys() & {"names", "nc"} or yaml.stem.lower() == "data"
        for key in (key for key in data if is_dataset and key in names.SPLITS and data[key]):
            for written in data[key] if isinstance(data[key], list) else [data[key]]:
                if not isinstance(written, str):
                    raise BadFile(yaml, f"`{key}` must name folders or lists of images")
                if written in ("null", "~"):
                    continue
                inner = (
                    written
                    if Path(written).is_absolute()
                    else f"{data.get('path') or '.'}/{written}"
                )
                if place := _located(inner, yaml):
                    files.claimed.add(yaml)
                    for name in _members(files, place):
                        splits[name].add(names.SPLITS[key])
                elif yaml.is_relative_to(files.root):
                    files.note(f"{yaml.name} has `{key}: {written}`, which is not there")
    return {name: min(found, key=["train", "test", "val"].index) for name, found in splits.items()}


def dataset_yaml(
    images: Mapping[str, str | None], labelled: Sequence[str], settings: Mapping[str, Any]
) -> Files:
    """`data.yaml` for an output. `images` holds the split of each path under `images/`.

    A split is a folder where that holds just its labelled images, and else a list of them, as
    ultralytics would take an image without labels for a background.
    """
    by_split, by_folder = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for image in labelled:
        by_split[images[image] or "train"].add(image)
    for image in images:
        by_folder["images"].add(image)
        if "/" in image:
            by_folder[f"images/{image.partition('/')[0]}"].add(image)
    files, places = Files(), {}
    for split, members in by_split.items():
        folders = ["images", f"images/{min(members).partition('/')[0]}"]
        places[split] = next((f for f in folders if by_folder[f] == members), f"{split}.txt")
        if places[split] not in folders:
            files[places[split]] = "".join(f"./images/{image}\n" for image in sorted(members))
    entries = {split: places[split] for split in ("train", "val", "test") if split in places}
    lines = [
        f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in (entries | dict(settings)).items()
    ]
    if "train" in places and "val" not in places:
        lines.insert(1, f"val: {json.dumps(places['train'])}  # point this at real images")
    return files | {"data.yaml": "\n".join(lines) + "\n"}
