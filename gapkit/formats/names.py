"""What the words in file and folder names say about their content."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


IMAGE_WORDS = _set(
    "image images img imgs rgb rgba color colour render renders beauty combined frames photos "
    "jpg jpeg jpegimages png exr hdr ldr tif tiff webp linear"
)
LABEL_WORDS = _set(
    "label labels lbl annotation annotations ann anns mask masks seg segm segmentation "
    "segmentations semantic instance instances gt ids class object labelmap yolo coco voc xml txt "
    "json npy"
)
PASS_WORDS = _set(
    "depth depths zdepth normdepth disparity normal normals albedo mist flow position "
    "cryptomatte index indexob indexma ao diffcol"
)
PREVIEW_WORDS = _set("vis viz visualization visualisation overlay overlays preview previews")
# Renderers' names of several words for one pass or one kind of mask.
PHRASES = {
    r"(forward|backward|optical) flow|motion vectors?": "flow",
    r"(object|pixel) (coordinates|position)|distance to (camera|image plane)": "position",
    r"instance id segmentation|mask visib": "instance mask",
}
# Words that a photograph's name rarely holds. `normal` is often a class, and `label` a plant tag.
SURE_WORDS = _set(
    "mask masks segmentation segmentations labelmap depth depths zdepth normdepth disparity "
    "albedo cryptomatte"
)
SURE_FOLDER_WORDS = SURE_WORDS | _set("labels annotations normals")
ROLE_WORDS = IMAGE_WORDS | LABEL_WORDS | PASS_WORDS | PREVIEW_WORDS
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(["val", "valid", "validation"], "val")


def fold(name: str) -> str:
    """The same however Linux, macOS or Windows spells a file's name."""
    return normalize("NFC", name).casefold()


def words(name: str) -> list[str]:
    """`camA_Depth0001` is cam, a, depth, 0001."""
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


@lru_cache(4096)
def role_words(name: str) -> tuple[str, ...]:
    """A name's words, with each of `PHRASES` replaced."""
    text = " ".join(words(name))
    for phrase, word in PHRASES.items() if " " in text else ():
        text = re.sub(phrase, word, text)
    return tuple(text.split())


def natural_order(name: str) -> tuple[str, str]:
    """Sorts `frame9` before `frame10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(24), name), name


def without_roles(name: str) -> str:
    return " ".join(word for word in role_words(name) if word not in ROLE_WORDS)


def only_images(name: str) -> bool:
    """Whether a folder's name says no more than that it holds images."""
    return bool(words(name)) and IMAGE_WORDS.issuperset(words(name))


def splits_in(names: Iterable[str]) -> set[str]:
    return {SPLITS[word] for name in names for word in words(name) if word in SPLITS}


def split_of(folders: Sequence[str]) -> str | None:
    """`valid` and `test2017` name a split, and `test_plot_3` does not. A test split comes first."""
    telling = ([word for word in without_roles(name).split() if word.isalpha()] for name in folders)
    found = {SPLITS.get(left[0]) for left in telling if len(left) == 1}
    return next((split for split in ("test", "val", "train") if split in found), None)


def domain_names(folders: Sequence[Path]) -> list[str]:
    """A short, distinct name for each folder: `grapes/day/train/images` is `day`."""
    trails = []
    for folder in folders:
        parts = folder.resolve().parts[1:]
        telling = [part for part in parts if not only_images(part) and part.lower() not in SPLITS]
        trails.append((telling or ["real"], [part for part in parts if not only_images(part)]))
    for pick, depth in ((0, 1), (1, 2), (0, 2), (1, 3)):
        names = ["-".join(trail[pick][-depth:]) for trail in trails]
        if len(set(names)) == len(names):
            return names
    return [f"{trail[0][-1]}-{number}" for number, trail in enumerate(trails, 1)]
