import json

import cv2
import numpy as np
import pytest
from helpers import save, texture
from hypothesis import given
from hypothesis import strategies as st
from label_samples import (
    CLASSES,
    COLOURS,
    NAMED,
    OBJECTS,
    POLYGONS,
    SIZE,
    YOLO,
    coco,
    corners,
    drawn,
    label_map,
    named_boxes,
    palette,
    read,
    runs,
    voc,
    write,
)

import gapkit
from gapkit import GapkitError
from gapkit.datasets.dataset import Dataset


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": YOLO},
        {"labels/a.txt": POLYGONS, "data.yaml": "names: [Pod, Flower]"},
        {"labels/a.txt": YOLO.replace("0 0.25", "3 0.25"), "classes.txt": "3 pod\n1 flower"},
        *({"set.json": coco(ids)} for ids in [(0, 1), (1, 2), (7, 3)]),
        {"set.json": coco(extra=[{"id": 0, "name": "never drawn"}])},
        {"Annotations/a.xml": voc()},
    ],
)
def test_boxes_in_any_format_are_the_same_named_boxes(files):
    found = read(write("renders", NAMED), write("real", files))
    assert (found.task.name, len(found.classes)) == ("boxes", 2)
    assert named_boxes(found, 0) == named_boxes(found, 1)
    assert [(name.lower(), box) for name, box in named_boxes(found)] == OBJECTS


def test_a_split_takes_its_names_from_the_data_set():
    save("set/data.yaml", "names: {0: pod, 1: flower}")
    assert named_boxes(read(write("set/train", {"labels/a.txt": YOLO}))) == OBJECTS


def test_an_empty_label_means_no_objects_and_a_missing_one_unlabelled():
    files = NAMED | {"images/b.jpg": None, "labels/b.txt": "", "images/c.jpg": None}
    [[examples]] = read(write("real", files)).examples
    assert [(one.sample.name, len(one.truth)) for one in examples] == [("a", 2), ("b", 0)]


def test_images_that_only_a_coco_file_describes_count_as_labelled():
    folder = write("real", {"set.json": coco(), "images/b.jpg": None})
    assert Dataset.open(folder).labelled() == {"a"}


def test_a_mismatch_lists_both_and_can_be_mapped():
    renders = write("renders", NAMED)
    real = write("real", NAMED | {"classes.txt": "pod\nblossom"})
    with pytest.raises(GapkitError, match=r"renders has pod, flower, but .*real has pod, blossom"):
        read(renders, real)
    assert named_boxes(read(renders, real, classes=["pod", "flower=blossom"]), 1) == OBJECTS
    assert named_boxes(read(renders, real, classes=["pod"]), 1) == OBJECTS[:1]


def test_bare_numbers_between_two_orders_are_refused():
    other = write("night", NAMED | {"classes.txt": "flower\npod"})
    with pytest.raises(GapkitError, match=r"renders needs a classes\.txt"):
        read(write("renders", {"labels/a.txt": YOLO}), write("day", NAMED), other)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (NAMED | {"labels/a.txt": YOLO + "2 .5 .5 .1 .1"}, r"a\.txt: line 3: class 2 is not in"),
        ({"labels/a.txt": "\n0 320 240 50 50"}, r"a\.txt: line 2: it looks like pixels"),
        ({"labels/a.xml": voc([*OBJECTS, ("pod", [9, 9, 3, 12])])}, r"a\.xml: line 4: a box"),
        ({"set.json": coco().replace('"category_id": 2', '"category_id": 9')}, "annotation 1 of"),
        ({"masks/a.png": CLASSES.T.copy()}, r"a\.png: drawn on a frame of 32x64"),
        ({"masks/a.jpg": CLASSES}, "save it as PNG"),
        ({"masks/a.txt": label_map(CLASSES) + " 1"}, r"a\.txt: line 32"),
        ({}, "no labels found"),
    ],
)
def test_a_bad_label_is_named(files, cause):
    with pytest.raises(GapkitError, match=cause):
        read(write("real", files))


def test_boxes_and_masks_do_not_mix():
    with pytest.raises(GapkitError, match=r"renders has boxes, .*real has masks"):
        read(write("renders", NAMED), write("real", {"masks/a.png": CLASSES}))


ONE = (CLASSES > 0).astype(np.uint8)


@pytest.mark.parametrize(
    "files",
    [
        {"masks/a.png": ONE * 255},
        {"masks/a.png": np.dstack([ONE * 255] * 3)},
        {"masks/a.png": COLOURS[ONE]},
        {"masks/a.png": palette(ONE)},
        {"masks/a.png": ONE.astype(bool)},
        {"masks/a.png": ONE.astype(np.uint16) * 65535},
        {"masks/a.png": np.dstack([ONE * 0] * 3 + [ONE * 255])},
        {"masks/a.jpg": ONE * 255},
        {"masks/a.txt": label_map(np.where(ONE, 0, np.nan))},
        {"instances/a.png": CLASSES * 7},
        {"masks/a_plantID.txt": label_map(np.where(ONE, CLASSES - 1.0, np.nan))},
    ],
)
def test_one_class_is_the_same_however_it_is_saved(files):
    found = read(write("renders", {"masks/a.png": ONE}), write("real", files))
    assert len(found.classes) == 2
    assert (drawn(found, 1) == ONE).all()


LEGEND = {"masks/a.png": CLASSES, "classes.txt": "background\npod\nflower"}


@pytest.mark.parametrize(
    "files",
    [
        {"masks/a.png": CLASSES},
        {"masks/a.png": palette(CLASSES)},
        {"masks/a_L.png": CLASSES},
        {"masks/a.png": CLASSES, "classes.txt": "pod\nflower"},
        {"masks/a.png": (3 - CLASSES) % 3, "_classes.csv": "Pixel Value, Class\n2, pod\n1, flower"},
        {"masks/a.png": COLOURS[CLASSES], "labelmap.txt": "flower:255,0,0::\npod:0,255,0::"},
        {"masks/a.png": COLOURS[CLASSES], "classes.csv": "name;hex\npod;#00FF00\nflower;#ff0000"},
        {"masks/a.png": COLOURS[CLASSES]}
        | {"classes.csv": "Legend\nB,G,R,Name,Remarks\n0,255.0,0,pod,seen\n0,0,2.55E2,flower,"},
        {"masks/a.png": (3 - CLASSES) % 3, "classes.csv": "2.0,pod\n1.0,flower"},
        {"masks/a.png": (3 - CLASSES) % 3}
        | {"classes.csv": "count;id;name;note\n70;2;pod;a\n9;1;flower;b"},
        {"masks/a.png": (3 - CLASSES) % 3}
        | {"classes.csv": "class,label,colour\n2,pod,#123456\n1,flower,"},
        {"masks/a.txt": label_map(np.where(ONE, CLASSES - 1.0, np.nan))}
        | {"classes.txt": "0 pod\n1 flower"},
        {"masks/pod/a.png": (CLASSES == 1) * np.uint8(5), "masks/flower/a.png": CLASSES == 2},
        {"masks/a/pod_1.png": CLASSES == 1, "masks/a/flower_1.png": CLASSES == 2},
        {"instances/a.png": CLASSES * np.uint16(1001)},
        {"labels/a.txt": POLYGONS, "classes.txt": "pod\nflower"},
        {"set.json": coco(outline=corners)},
        {"set.json": coco(outline=runs)},
    ],
)
def test_masks_in_any_format_are_the_same_named_masks(files):
    found = read(write("renders", LEGEND), write("real", files))
    assert found.task.name == "masks" and len(found.classes) == 3
    order = np.array([found.classes.index(name) for name in ("background", "pod", "flower")])
    assert (drawn(found, 0) == order[CLASSES]).all()
    assert (drawn(found, 1) == drawn(found, 0)).all()


def test_palettes_match_colours_and_colours_can_be_named():
    folders = write("renders", {"masks/a.png": palette(CLASSES)})
    folders = folders, write("real", {"masks/a.png": COLOURS[CLASSES]})
    assert (drawn(found := read(*folders), 0) == drawn(found, 1)).all()
    found = read(*folders, classes=["crop=green", "weed=#FF0000"])
    assert found.classes == ["background", "crop", "weed"]
    assert (drawn(found, 1) == CLASSES).all()


def test_palettes_that_differ_between_files_go_by_colour():
    files = {"masks/a.png": palette(CLASSES), "images/b.jpg": texture(*SIZE)}
    files["masks/b.png"] = palette((CLASSES + 1) % 3, np.roll(COLOURS, 1, 0))
    [[examples]] = read(write("real", files)).examples
    assert [(one.truth.draw(SIZE) == CLASSES).all() for one in examples] == [True, True]


def test_blended_edges_are_no_classes():
    soft = cv2.GaussianBlur(COLOURS[CLASSES], (0, 0), 0.7)
    found = read(write("real", {"masks/a.png": soft}))
    assert found.classes == ["background", "green", "red"]
    assert (drawn(found) == CLASSES).mean() > 0.99


def test_the_void_of_an_index_mask_is_not_a_class():
    voided = np.where(np.eye(32, 64, dtype=bool), 255, CLASSES)
    found = read(write("real", {"masks/a.png": voided}))
    assert len(found.classes) == 3
    assert (drawn(found) == voided).all()


def test_apply_carries_masks_that_are_split_by_class():
    files = {"masks/a_pod.png": CLASSES == 1, "masks/a_flower.png": CLASSES == 2}
    gapkit.apply(gapkit.Recipe(size=64), write("renders", files), "out")
    assert (drawn(read("out")) == (3 - CLASSES) % 3).all()


@given(st.permutations(range(3)), st.integers(0, 2**16))
def test_the_numbers_in_a_legend_change_nothing(tmp_path_factory, order, seed):
    classes = np.random.default_rng(seed).integers(3, size=SIZE[::-1])
    legend = "".join(f"{n},{name}\n" for n, name in zip(order, ["bg", "a", "b"], strict=True))
    files = {"masks/a.png": np.array(order, np.uint8)[classes], "classes.csv": legend}
    found = read(write(tmp_path_factory.mktemp("set"), files))
    assert (np.array(found.classes)[drawn(found)] == np.array(["bg", "a", "b"])[classes]).all()


def test_the_reference_sets_are_read(shared):
    grapes, peanut = shared / "data/grapes", shared / "data/peanut_weed"
    found = read(grapes / "synthetic", grapes / "day/train", grapes / "night/valid")
    assert (found.classes, [len(group[0]) for group in found.examples]) == (
        ["grapes"],
        [492, 60, 28],
    )
    assert read(peanut / "synthetic", peanut / "valid").classes == ["background", "green", "red"]


def test_coco_with_its_numbers_as_text_and_its_accents_apart_is_the_same():
    def document(text, name):
        annotations = [
            {"image_id": text(1), "category_id": text(1), "iscrowd": text(crowd)}
            | {
                "bbox": [*map(text, (1, 2, 5, 4))],
                "segmentation": [[*map(text, (1, 2, 6, 2, 6, 6))]],
            }
            for crowd in (0, 1)
        ]
        images, categories = (
            [{"id": text(1), "file_name": "a.jpg"}],
            [{"id": text(1), "name": name}],
        )
        return json.dumps({"images": images, "annotations": annotations, "categories": categories})

    typed = write("typed", {"set.json": document(str, " e\u0301pi ")})
    found = read(write("clean", {"set.json": document(int, "\u00e9pi")}), typed)
    [[clean]], [[other]] = found.examples
    assert len(found.classes) == 1 and other.truth.scores.tolist() == [1, 0]
    assert other.truth.corners.tolist() == clean.truth.corners.tolist()
