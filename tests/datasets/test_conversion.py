import json
from pathlib import Path

import numpy as np
import pytest
from helpers import pixels, save, texture, tree
from hypothesis import given
from hypothesis import strategies as st
from label_samples import CLASSES, COLOURS, NAMED, SIZE, coco, corners, palette, runs, write
from PIL import Image

import gapkit
from gapkit import GapkitError, Recipe
from gapkit.datasets.dataset import Dataset
from gapkit.formats.text import read_yaml

NAMES = st.lists(
    st.sampled_from(["zebra", "Apple", "apple", "007", "no", "épi", "1 x 2 plate", "a,b", "<&>"]),
    min_size=1,
    max_size=5,
    unique=True,
)
OBJECT = st.tuples(st.integers(0, 4), *(st.integers(0, top) for top in (40, 20, 20, 9)))


def objects(folder, name="a"):
    labels = Dataset.open(folder).read_labels().of_kind("instances")
    found = labels.annotations[name].instances
    boxes = [(str(i.category), np.multiply(i.box, SIZE * 2).round(2).tolist()) for i in found]
    return list(map(str, labels.categories)), boxes, found


@pytest.mark.parametrize("outlined", [False, True])
@given(NAMES, st.lists(OBJECT, max_size=4), st.permutations(["yolo", "coco", "voc"]))
def test_a_round_trip_keeps_objects_names_and_order(
    tmp_path_factory, outlined, names, drawn, formats
):
    source, annotations, expected = tmp_path_factory.mktemp("set") / "0", [], []
    for number, left, top, width, height in drawn:
        right, bottom, index = left + width + 2, top + height + 2, number % len(names)
        outline = [[left, top, right, top, left, bottom]] if outlined else []
        box = [left, top, right - left, bottom - top]
        annotations.append(
            {"image_id": 1, "category_id": 3 * index, "bbox": box, "segmentation": outline}
        )
        expected.append((names[index], [left, top, right, bottom]))
    categories = [{"id": 3 * index, "name": name} for index, name in enumerate(names)]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}
    write(
        source,
        {"set.json": json.dumps(document | {"categories": categories}), "images/b.jpg": None},
    )
    areas = [found.outline.area() for found in objects(source)[2] if outlined]
    for name in formats:
        converted = gapkit.convert(source, source := source.with_name(name), labels=name)
        classes, boxes, found = objects(source)
        assert (classes, boxes, converted.losses) == (names, expected, [])
        assert [i.outline.area() for i in found if i.outline] == pytest.approx(areas, abs=1e-5)
        assert Dataset.open(source).labelled() == {"a"}


@pytest.mark.parametrize("through", ["yolo", "coco", "voc", "masks"])
@given(st.integers(0, 999))
def test_masks_come_back_pixel_for_pixel(tmp_path_factory, through, seed):
    root = tmp_path_factory.mktemp("set")
    mask = (
        np.random.default_rng(seed)
        .integers(3, size=(4, 8), dtype=np.uint8)
        .repeat(8, 0)
        .repeat(8, 1)
    )
    write(root / "in", {"masks/a.png": mask, "classes.txt": "background\nweed\ncrop"})
    gapkit.convert(root / "in", root / "between", labels=through, task="masks")
    gapkit.convert(root / "between", root / "back", labels="masks")
    assert (pixels(root / "back/masks/a.png") == mask).mean() > 0.995
    assert (root / "back/classes.txt").read_text() == "background\nweed\ncrop\n"


def test_keypoints_go_to_coco_and_back():
    row = "0 0.5 0.5 0.25 0.25 0.5 0.5 2 0 0 0\n"
    write("in", {"labels/a.txt": row, "data.yaml": "names: [pod]\nkpt_shape: [2, 3]"})
    gapkit.convert("in", "coco", labels="coco")
    gapkit.convert("coco", "back", labels="yolo")
    assert Path("back/labels/a.txt").read_text() == row
    assert read_yaml(Path("back/data.yaml"))["kpt_shape"] == [2, 3]
    assert gapkit.convert("in", "voc", labels="voc").losses == [
        "the keypoints of 1 objects are left out"
    ]


def test_bitmaps_become_yolo_boxes_unless_polygons_are_asked_for():
    write("in", {"set.json": coco(outline=runs)})
    assert gapkit.convert("in", "boxes", labels="yolo").losses == [
        "the outlines of 2 objects are left out"
    ]
    assert Path("boxes/labels/a.txt").read_text() == NAMED["labels/a.txt"]
    gapkit.convert("in", "polygons", labels="yolo", task="masks")
    assert len(Path("polygons/labels/a.txt").read_text().split()) == 18


def test_boxes_make_no_masks(run):
    code, *_ = run("convert", write("in", NAMED), "--labels", "masks", "--out", "out")
    assert "these labels have boxes" in code and not Path("out").exists()


@pytest.mark.parametrize("name", ["yolo", "coco", "voc"])
def test_declared_splits_and_backgrounds_survive(name):
    for stem in "abcd":
        save(f"in/images/{stem}.jpg", texture(*SIZE))
    write("in", {f"labels/{stem}.txt": NAMED["labels/a.txt"] for stem in "abd"})
    write(
        "in",
        {"train.txt": "./images/a.jpg\n./images/b.jpg\n./images/c.jpg", "val.txt": "images\\D.JPG"},
    )
    save("in/data.yaml", "train: train.txt\nval: val.txt\nnames: [pod, flower]")
    before = tree("in")
    gapkit.convert("in", "out", labels=name)
    found = gapkit.inspect("out")
    assert (found.splits, found.labelled, found.unread) == ({"train": 3, "val": 1}, 4, [])
    assert (tree("in"), tree("out/images")) == (before, tree("in/images"))


def test_apply_writes_the_format_that_is_asked_for(run):
    write("in", {"set.json": coco(outline=corners)})
    Recipe(size=32).save("recipe.yaml")
    assert run("apply", "recipe.yaml", "in", "--out", "out", "--labels", "masks")[0] == 0
    assert (pixels("out/masks/a.png") == CLASSES[::2, ::2]).all()
    with pytest.raises(GapkitError, match="unknown label format 'yolov8'; did you mean 'yolo'"):
        gapkit.apply("recipe.yaml", "in", "other", labels="yolov8")


def test_a_users_numbers_reach_the_predictions(scenes, blobs):
    for folder, source, index in (("renders", scenes[0], "0"), ("real", scenes[1], "2")):
        for number in range(4):
            image = next((source / "images").glob(f"00{number}.*"))
            save(f"{folder}/images/{image.name}", image.read_bytes())
            rows = (source / f"labels/00{number}.txt").read_text().splitlines()
            save(f"{folder}/labels/00{number}.txt", "".join(f"{index}{row[1:]}\n" for row in rows))
    save("renders/classes.txt", "fruit\n")
    save("real/classes.txt", "stem\nbud\nFruit\n")
    model = gapkit.train("renders", "real", evaluator=blobs, size=96).model
    gapkit.predict(model, "real", "found", evaluator=blobs)
    assert Path("found/classes.txt").read_text() == "stem\nbud\nFruit\n"
    assert {row[0] for row in Path("found/labels/000.txt").read_text().splitlines()} == {"2"}
    written = json.loads(Path("found/detections.json").read_text())
    assert {found["category_id"] for found in written["annotations"]} == {3}
    assert written["images"][0]["file_name"] == "000.jpg"


@pytest.mark.parametrize(
    ("files", "indices"),
    [
        (
            {
                "masks/a.png": CLASSES * 4,
                "classes.csv": "id,name,hex\n4,pod,#00ff00\n8,flower,#ff0000",
            },
            [0, 4, 8],
        ),
        (
            {"masks/a.png": COLOURS[CLASSES], "labelmap.txt": "pod:0,255,0::\nflower:255,0,0::"},
            [0, 1, 2],
        ),
        ({"masks/a.png": palette(CLASSES)}, [0, 1, 2]),
    ],
)
def test_a_users_mask_values_and_colours_reach_the_predictions(files, indices):
    class Oracle(gapkit.Evaluator):
        task = "masks"

        def fit(self, course):
            yield self

        def predict(self, picture):
            return CLASSES

        def state(self, model):
            return {}, {"nothing": np.zeros(1)}

        def restore(self, state, classes, device):
            return self

    model = gapkit.train(write("in", files), evaluator=Oracle(), size=64).model
    gapkit.predict(model, "in", "found", evaluator=Oracle())
    mask = Image.open("found/masks/a.png")
    assert (np.asarray(mask) == np.array(indices)[CLASSES]).all()
    assert (np.asarray(mask.convert("RGB")) == COLOURS[CLASSES]).all()


def test_the_simulators_samples_convert_with_every_box_and_name(shared):
    cones = {"blue_cone": 16, "orange_cone": 11, "yellow_cone": 14, "yellow_cone_damaged": 3}
    unity = {"Crate": 4, "Cube": 0, "Box": 0, "Terrain": 0, "Character": 2}
    found = {}
    for name in ("blenderproc_cones", "replicator", "unity_solo"):
        gapkit.convert(shared / "data/simulators" / name, name, labels="yolo")
        found[name] = gapkit.inspect(name).objects
    assert found["blenderproc_cones"] == cones | {"yellow_cone_knocked_over": 4}
    assert list(found["unity_solo"].items()) == list(unity.items())
    arrays = (shared / "data/simulators/replicator").rglob("*.npy")
    assert sum(found["replicator"].values()) == sum(len(np.load(path)) for path in arrays)
    assert list(found["replicator"])[:4] == ["forklift", "person", "obstacle", "cone,obstacle"]
