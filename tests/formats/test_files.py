from pathlib import Path

import numpy as np
import pytest
from helpers import save, texture
from hypothesis import given
from hypothesis import strategies as st

from gapkit import GapkitError
from gapkit.datasets import duplicates, splits
from gapkit.datasets.dataset import Dataset
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import resize
from gapkit.formats.names import domain_names

MASK = np.pad(np.ones((16, 24), np.uint8), ((8, 8), (12, 12)))
DEPTH = texture()[..., 0]


def found(root, files, at=""):
    """Each image that is found, with its labels. `name=mask` makes a file a mask."""
    for entry in files.split():
        name, _, kind = entry.partition("=")
        content = {"mask": MASK, "grey": DEPTH, "z": {"Z": DEPTH.astype("f")}, "junk": b"x"}
        save(root / name, "0 .5 .5 .1 .1" if name.endswith(".txt") else content.get(kind))
    dataset = Dataset.open(root / at, prefer_linear=True)
    owners = dataset.files.pairing.owners
    return {
        sample.path.relative_to(root).as_posix(): [
            label.relative_to(root).as_posix()
            for label in owners
            if sample.name in [s.name for s in owners[label]]
        ]
        for sample in dataset.samples
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a.jpg b.JPG c.JPEG d.jpeg e.Png", "a.jpg b.JPG c.JPEG d.jpeg e.Png"),
        ("x/a.jpg y/z/a.jpg", "x/a.jpg y/z/a.jpg"),
        ("a.jpg ._a.jpg=junk .cache/b.jpg __MACOSX/a.jpg Thumbs.db=junk", "a.jpg"),
        ("a.jpg a_mask.png=mask a_depth.png=grey a_normal.png a-seg.png=mask", "a.jpg"),
        ("cam_RGB_01.jpeg cam_depth_01.exr cam_normdepth_01.jpeg=grey", "cam_RGB_01.jpeg"),
        ("cam_run_01.jpeg cam_normdepth_01.jpeg=grey cam_d_01.exr=z", "cam_run_01.jpeg"),
        ("Image0001.png Depth0001.exr Normal0001.exr", "Image0001.png"),
        ("rgb/1.png normal/1.png depth/1.png masks/1.png=mask masks/2.png=mask", "rgb/1.png"),
        ("a.jpg a.png=mask", "a.jpg"),
        ("a.jpg a.png", "a.jpg a.png"),
        ("a.jpg a.exr", "a.exr"),
        ("jpg/a.jpg exr/a.exr masks/a.png=mask", "exr/a.exr"),
        ("normal/1.jpg blight/1.jpg", "blight/1.jpg normal/1.jpg"),
        ("sowing_depth_1.jpg control_1.jpg", "control_1.jpg sowing_depth_1.jpg"),
        ("face_mask_1.jpg face_mask_2.jpg", "face_mask_1.jpg face_mask_2.jpg"),
        ("class_1/a.jpg class_2/a.jpg", "class_1/a.jpg class_2/a.jpg"),
    ],
)
def test_what_counts_as_an_image(tmp_path, files, expected):
    assert list(found(tmp_path, files)) == expected.split()


@pytest.mark.parametrize(
    ("image", "label", "at"),
    [
        ("a.jpg", "a.txt", ""),
        ("a.JPG", "A.txt", ""),
        ("a.jpg", "a.jpg.txt", ""),
        ("1.5.jpg", "labels/1.5.txt", ""),
        ("images/a.jpg", "labels/a.txt", ""),
        ("Images/a.jpg", "Labels/a.txt", "Images"),
        ("images/train/a.jpg", "labels/train/a.txt", "images/train"),
        ("train/images/a.jpg", "train/labels/a.txt", ""),
        ("exr/a.exr", "masks/a.png", "exr"),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png", ""),
        ("train_images/a.jpg", "train_masks/a.png", ""),
        ("images/rgb_01.png", "masks/mask_01.png", ""),
    ],
)
def test_labels_find_their_image(tmp_path, image, label, at):
    assert found(tmp_path, f"{image} {label}=mask".replace("txt=mask", "txt"), at) == {
        image: [label]
    }


def test_labels_never_cross_to_another_image(tmp_path):
    files = "images/train/a.jpg images/val/a.jpg labels/val/a.txt images/val/b.jpg"
    assert found(tmp_path, f"{files} labels/val/b_depth.txt labels/val/orphan.txt") == {
        "images/train/a.jpg": [],
        "images/val/a.jpg": ["labels/val/a.txt"],
        "images/val/b.jpg": [],
    }


def test_names_stay_distinct(tmp_path):
    found(tmp_path, "a.jpg a.png a_jpg.png train/images/a.jpg")
    names = [sample.name for sample in Dataset.open(tmp_path, prefer_linear=True).samples]
    assert len(set(names)) == 4
    assert "train/a" in names


def test_a_link_loop_ends(tmp_path):
    save(tmp_path / "x/a.jpg")
    (tmp_path / "x/loop").symlink_to(tmp_path)
    assert len(Dataset.open(tmp_path, prefer_linear=True).samples) == 1


def test_bad_folders_are_named(tmp_path):
    save(tmp_path / "notes/a.txt", "x")
    causes = {"gone": "no such folder", "notes": "no images", "notes/a.txt": "not a folder"}
    for name, cause in causes.items():
        with pytest.raises(GapkitError, match=f"{name}: {cause}"):
            Dataset.open(tmp_path / name, prefer_linear=True)


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        ("/d/day/train/images /d/night/train", "day night"),
        ("/d/day/train /d/day/valid", "day-train day-valid"),
        ("/davis/2022 /kearney/2022", "davis-2022 kearney-2022"),
    ],
)
def test_domain_names(folders, names):
    assert domain_names([Path(folder) for folder in folders.split()]) == names.split()


def test_the_reference_sets(shared):
    counts = {"grapes/synthetic": 492, "grapes/day/train": 60, "grapes/night/valid/images": 28}
    counts |= {"peanut_weed/synthetic": 100, "peanut_weed/synthetic/jpg": 100}
    for name, count in counts.items():
        dataset = Dataset.open(shared / "data" / name)
        assert len(dataset.samples) == len(dataset.labelled()) == count


def test_bursts_of_frames_and_copies_stay_on_one_side(tmp_path):
    times = [1_600_000_000 + 60 * burst + frame for burst in range(10) for frame in range(3)]
    pictures = [resize(texture(40, 40, seed), (200, 200)) for seed in range(30)]
    pictures[29] = read_image(save(tmp_path / "copy.jpg", pictures[0], quality=70))
    thumbnails = [duplicates.thumbnail(picture) for picture in pictures]
    hashes = [duplicates.perceptual_hash(thumbnail, "") for thumbnail in thumbnails]
    groups = splits.scene_groups([f"cam1-{time}" for time in times], hashes, thumbnails)
    assert groups.tolist() == np.repeat([0, 1, 2, 3, 4, 5, 6, 7, 8, 0], 3).tolist()


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), min_size=1, max_size=80))
def test_holding_out_keeps_groups_whole_and_most_images_in(rows):
    groups, labelled = map(np.array, zip(*rows, strict=True))
    held = splits.hold_out(groups, labelled)
    assert not set(groups[held]) & set(groups[~held])
    assert not held.all()
    if labelled.sum() < splits.MIN_TO_HOLD_OUT:
        assert not (held & labelled).any()
