"""Labels, from the user's files through `apply`."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import orientation, pixels, save, texture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

import gapkit
from gapkit import GapkitError, Recipe
from gapkit.datasets.dataset import Dataset
from gapkit.formats.labels.yolo import rows_text
from gapkit.formats.text import read_yaml

HALF = Recipe(size=24)  # of the 48x32 test images
BOXES = [(0, [0.5, 0.25, 0.1, 0.2]), (1, [0.75, 0.5, 0.25, 0.125])]
CLEAN = "0 0.5 0.25 0.1 0.2\n1 0.75 0.5 0.25 0.125\n"
SHAPE = np.zeros((32, 48), np.uint8)
SHAPE[8:20, 12:36] = 1


def read_rows(path):
    """The boxes that a label file gives, as YOLO rows."""
    folder = path.parents[path.parent.name == "labels"]
    if folder == path.parent:
        save(folder / "a.png")
    [labels] = Dataset.open(folder).read_labels().sets
    corners = [
        (found.category.index, np.array(found.box)) for found in labels.annotations["a"].instances
    ]
    return [(n, np.round([*(c[:2] + c[2:]) / 2, *c[2:] - c[:2]], 9).tolist()) for n, c in corners]


@pytest.fixture
def source(tmp_path):
    save(tmp_path / "in/images/a.png")
    return tmp_path / "in"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(".", ","),
        CLEAN.replace(".", ",").replace(" ", ";"),
        CLEAN.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " 0.93\n"),
        CLEAN.replace("1 0.75", "1.0 7.5e-01"),
        f"My boxes\nclass x y w h\n# checked\n{CLEAN};;;;\n",
    ],
)
def test_yolo_as_people_save_it(tmp_path, content):
    assert read_rows(save(tmp_path / "a.txt", content)) == BOXES


def test_a_box_over_the_edge_is_clipped_and_kept(tmp_path):
    [(_, box)] = read_rows(save(tmp_path / "a.txt", "0 0.95 0.5 0.1004 0.2"))
    assert box == pytest.approx([0.9499, 0.5, 0.1002, 0.2])


@pytest.mark.parametrize(
    ("line", "cause"),
    [("0 320 240 50 50", "looks like pixels"), ("0 0.5 0.5", "expected `class"),
     ("grape 0.5 0.5 0.1 0.1", "expected a number"), ("0 0.5 nan 0.1 0.1", "expected a number"),
     ("-1 0.5 0.5 0.1 0.1", "whole number"), ("0 0.5 0.5 -0.1 0.1", "negative")],
)  # fmt: skip
def test_a_bad_yolo_line_stops_apply_before_it_writes(source, tmp_path, line, cause):
    save(source / "labels/a.txt", f"{CLEAN}{line}\n")
    with pytest.raises(GapkitError, match=f"a.txt: line 3: .*{cause}"):
        gapkit.apply(HALF, source, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_boxes_end_inside_the_frame(tmp_path, box):
    for _, (x, y, width, height) in read_rows(save(tmp_path / "a.txt", rows_text([(0, box)]))):
        assert min(x - width / 2, y - height / 2) > -1e-9
        assert max(x + width / 2, y + height / 2) < 1 + 1e-9


def test_polygons_keypoints_and_empty_labels_carry_over(source, tmp_path):
    texts = {"a": "0 0.1 0.1 0.9 0.1 0.5 0.8\n", "b": "0 0.5 0.5 0.2 0.2 0.4 0.4 2\n", "c": ""}
    for name in "abcd":
        save(source / f"images/{name}.png")
    for name, text in texts.items():
        save(source / f"labels/{name}.txt", text)
    assert gapkit.apply(HALF, source, tmp_path / "out").labelled == 3
    assert {p.stem: p.read_text() for p in (tmp_path / "out/labels").iterdir()} == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [("labels/classes.txt", "pod\r\nno: 1\r\n\r\n"), ("classes.txt", "1 no: 1\n0 pod\n"),
     ("data.yaml", "names: [pod, 'no: 1']"), ("set.yml", "names:\n  1: 'no: 1'\n  0: pod")],
)  # fmt: skip
def test_class_names_carry_over(source, tmp_path, name, content):
    save(source / "labels/a.txt", CLEAN)
    save(source / name, content)
    gapkit.apply(HALF, source / "images", tmp_path / "out")
    assert read_yaml(tmp_path / "out/data.yaml")["names"] == ["pod", "no: 1"]


def test_a_box_on_a_turned_jpeg_still_covers_its_object(tmp_path):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[8:24, 8:16] = 255
    save(tmp_path / "in/a.jpg", np.rot90(upright).copy(), exif=orientation(6), quality=95)
    save(tmp_path / "in/a.txt", "0 0.375 0.25 0.25 0.25")
    gapkit.apply(Recipe(size=64), tmp_path / "in", tmp_path / "out", format="jpg")
    with Image.open(tmp_path / "out/images/a.jpg") as image:
        assert not image.getexif()
        assert image.convert("L").point(lambda level: level > 128).getbbox() == (8, 8, 16, 24)
        assert image.size == (32, 64)
    assert read_rows(tmp_path / "out/labels/a.txt") == [(0, [0.375, 0.25, 0.25, 0.25])]


@pytest.mark.parametrize("kind", ["0/1", "0/255", "rgb", "palette", "16-bit"])
def test_a_mask_keeps_its_values(source, tmp_path, kind):
    values = {"0/255": SHAPE * 255, "rgb": np.dstack([SHAPE * 255] * 3)}
    values = (values | {"16-bit": SHAPE.astype(np.uint16) * 1001}).get(kind, SHAPE)
    mask = Image.fromarray(values)
    if kind == "palette":
        mask.putpalette([0, 0, 0, 0, 128, 0])
    save(source / "masks/a.png", mask)
    gapkit.apply(HALF, source, tmp_path / "out")
    assert np.array_equal(pixels(tmp_path / "out/masks/a.png"), values[1::2, 1::2])
    assert Image.open(tmp_path / "out/masks/a.png").mode == mask.mode


def test_a_mask_of_another_shape_is_named_with_its_image(source, tmp_path):
    save(source / "images/b.png")
    save(source / "masks/b.png", SHAPE.T.copy())
    applied = gapkit.apply(HALF, source, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out/images").iterdir()] == ["a.png"]
    assert "masks/b.png: drawn on a frame of 32x48" in applied.skipped[0]


def test_the_plant_in_a_text_label_map_survives(source, tmp_path):
    np.savetxt(source / "images/a.txt", np.where(SHAPE, 0, np.nan), fmt="%g")
    gapkit.apply(HALF, source, tmp_path / "out")
    assert np.array_equal(np.loadtxt(tmp_path / "out/masks/a.txt") == 0, SHAPE[::2, ::2])


def coco(file_name, **annotation):
    return json.dumps(
        {
            "images": [{"id": 9, "file_name": file_name, "width": 48, "height": 32}],
            "annotations": [{"id": 4, "image_id": 9, "category_id": 7} | annotation],
            "categories": [{"id": 3, "name": "pod"}, {"id": 7, "name": "flower"}],
        }
    )


@pytest.mark.parametrize("file_name", ["a.png", "images/a.png", "C:\\set\\images\\A.JPG"])
@pytest.mark.parametrize("outline", ["polygon", "runs"])
def test_coco_is_rescaled_for_every_copy(source, tmp_path, file_name, outline):
    runs = rle.encode(np.asfortranarray(SHAPE))
    outlines = {"polygon": [[12, 8, 36, 8, 36, 20, 12, 20]]}
    outlines["runs"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    fields = {"bbox": [12, 8, 24, 12], "area": 288, "keypoints": [20, 10, 2]}
    save(source / "annotations/all.json", coco(file_name, segmentation=outlines[outline], **fields))
    gapkit.apply(HALF, source / "images", tmp_path / "out", copies=2)
    written = COCO(tmp_path / "out/labels/all.json")
    assert [image["file_name"] for image in written.imgs.values()] == ["a_0.png", "a_1.png"]
    assert [one["image_id"] for one in written.anns.values()] == list(written.imgs)
    for one in written.anns.values():
        assert (one["bbox"], one["area"], one["keypoints"]) == ([6, 4, 12, 6], 72, [10, 5, 2])
        assert written.cats[one["category_id"]]["name"] == "flower"
        assert np.array_equal(written.annToMask(one), SHAPE[::2, ::2])


def test_coco_files_keep_to_their_own_split(tmp_path):
    for split, left in (("train", 2), ("val", 20)):
        save(tmp_path / f"in/images/{split}/a.png", texture())
        save(tmp_path / f"in/annotations/{split}.json", coco("a.png", bbox=[left, 0, 4, 4]))
    gapkit.apply(HALF, tmp_path / "in", tmp_path / "out")
    for split, left in (("train", 1), ("val", 10)):
        written = json.loads((tmp_path / f"out/labels/{split}.json").read_text())
        assert [image["file_name"] for image in written["images"]] == [f"{split}/a.png"]
        assert written["annotations"][0]["bbox"][0] == left


def test_a_broken_coco_file_is_named(source, tmp_path):
    save(source / "all.json", coco("a.png")[:-9])
    with pytest.raises(GapkitError, match=r"all\.json: line 1"):
        gapkit.apply(HALF, source, tmp_path / "out")


def test_voc_is_rescaled(source, tmp_path):
    box = "<bndbox><xmin>12</xmin><ymin>8</ymin><xmax>36</xmax><ymax>20</ymax></bndbox>"
    size = "<size><width>48</width><height>32</height></size>"
    save(source / "Annotations/a.xml", f"<annotation>{size}<object>{box}</object></annotation>")
    gapkit.apply(HALF, source, tmp_path / "out")
    root = ElementTree.parse(tmp_path / "out/labels/a.xml")
    assert [corner.text for corner in root.find("object/bndbox")] == ["6", "4", "18", "10"]
    assert root.findtext("size/width") == "24"
