"""What a folder holds: which labels are whose, what they mean, and what is left out."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import orientation, pixels, save, texture
from hypothesis import given
from hypothesis import strategies as st
from label_samples import CLASSES, NAMED, SIZE, YOLO, coco, named_boxes, read, write
from PIL import Image

import gapkit
from gapkit import GapkitError, Recipe
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import read_examples
from gapkit.datasets.images import load_image

BOX = "0 .5 .5 .25 .25\n"


def touch(*names):
    for name in names:
        save(name, BOX if name.endswith(".txt") else None)


def naming(*file_names):
    """A COCO file in which each image has one object, of a class named after its row."""
    rows = range(len(file_names))
    return json.dumps(
        {
            "images": [{"id": n, "file_name": name} for n, name in enumerate(file_names)],
            "annotations": [{"image_id": n, "category_id": n, "bbox": [1, 1, 5, 5]} for n in rows],
            "categories": [{"id": n, "name": str(n)} for n in rows],
        }
    )


def rows_taken(folder):
    labels = Dataset.open(folder).read_labels().of_kind("instances")
    return (
        {name: int(str(a.instances[0].category)) for name, a in labels.annotations.items()}
        if labels
        else {}
    )


@pytest.mark.parametrize(
    ("images", "named", "expected"),
    [
        (
            "day1/a.png day2/a.png",
            ["day2/a.png", "C:\\shots\\DAY1\\a.PNG"],
            {"day1/a": 1, "day2/a": 0},
        ),
        ("day2/a.png", ["day1/a.png"], {}),
        ("day2/a.png day2/b.png", ["/old/day2/a.png", "/old/day1/b.png"], {"day2/a": 0}),
        ("plot/a.png", ["/home/me/shots/a.png"], {"plot/a": 0}),
        ("a.png", ["batch/a.jpg"], {"a": 0}),
        ("a.png a.jpg", ["a.jpg", "a.png"], {"a_jpg": 0, "a_png": 1}),
        ("a.png A.png", ["A.png", "a.png"], {"A_png": 0, "a_png_": 1}),
        ("plot/a.png", ["images/1/0a1b2c3d-a.png"], {"plot/a": 0}),
        ("photos/a.png", ["renders/a.png"], {}),
        (
            unicodedata.normalize("NFD", "épi.png"),
            ["épi.png"],
            {unicodedata.normalize("NFD", "épi"): 0},
        ),
    ],
)
def test_a_written_name_finds_its_image_and_no_other(images, named, expected):
    touch(*(f"set/{name}" for name in images.split()))
    save("set/coco.json", naming(*named))
    assert rows_taken("set") == expected


@pytest.mark.parametrize(
    ("images", "named"), [("x/a.png y/a.png", ["a.png"]), ("a.png", ["x/a.png", "y/a.png"])]
)
def test_a_name_with_two_readings_is_refused(images, named):
    touch(*(f"set/{name}" for name in images.split()))
    save("set/coco.json", naming(*named))
    with pytest.raises(GapkitError, match=r"coco\.json: .* could be "):
        read("set")


@given(
    st.lists(
        st.lists(st.sampled_from("xyz"), max_size=3).map(tuple), min_size=1, max_size=6, unique=True
    )
)
def test_images_of_one_name_each_take_their_own_record(tmp_path_factory, folders):
    root, names = tmp_path_factory.mktemp("set"), ["/".join([*parts, "a"]) for parts in folders]
    touch(*(f"{root}/{name}.png" for name in names))
    save(root / "coco.json", naming(*(f"{name}.png" for name in names)))
    assert rows_taken(root) == {name: row for row, name in enumerate(names)}


def test_photographs_never_take_the_labels_of_renders_beside_them():
    touch("p/renders/0.png", "p/photos/0.png", "p/labels/0.txt")
    assert [gapkit.inspect(folder).labelled for folder in ("p/renders", "p/photos", "p")] == [
        1,
        0,
        1,
    ]
    assert gapkit.inspect("p/photos").unread[0].endswith("p/renders")


@pytest.mark.parametrize("receipt", [False, True])
def test_predictions_never_replace_labels(receipt):
    write("set", NAMED | {"yolo/labels/a.txt": "1 .5 .5 .1 .1 0.9"})
    if receipt:
        save("set/yolo/gapkit.json", "{}")
    document = json.loads(coco())
    document["annotations"] = [
        found | {"score": 0.3, "bbox": [1, 1, 2, 2]} for found in document["annotations"]
    ] * 2
    save("set/detections.json", json.dumps(document))
    for folder in ("set", "set/images"):
        assert named_boxes(read(folder))[0] == ("pod", [8, 4, 24, 20])


def test_two_label_files_that_disagree_are_refused():
    with pytest.raises(GapkitError, match="labels the same image otherwise"):
        read(write("set", NAMED | {"images/a.txt": BOX}))


def test_a_class_list_applies_only_beneath_it():
    write("set/june", {"labels/a.txt": BOX, "data.yaml": "names: [crop, weed]"})
    write("set/july", {"labels/a.txt": BOX, "classes.txt": "weed\ncrop"})
    found = read("set")
    assert {e.sample.name: found.classes[e.truth.classes[0]] for e in found.examples[0][0]} == {
        "june/a": "crop",
        "july/a": "weed",
    }
    write("set/august", {"labels/a.txt": BOX})
    with pytest.raises(GapkitError, match=r"august.* need a class list of their own"):
        read("set")


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("data.yaml", "names: [007, 1.10]", ["007", "1.10"]),
        ("data.yaml", "Names: {0: no, 1: null}", ["no", "null"]),
        ("classes.txt", "3001 brick\n3003 plate", ["3001 brick", "3003 plate"]),
        ("classes.txt", "a\nA", ["a", "A"]),
    ],
)
def test_names_stay_as_written_and_in_order(name, text, classes):
    assert read(write("set", {"labels/a.txt": YOLO, name: text})).classes == classes


def test_a_mismatch_names_the_class_and_its_folder():
    folders = [
        Dataset.open(write(name, {"labels/a.txt": BOX, "classes.txt": "crop"})) for name in "ab"
    ]
    test = Dataset.open(write("held", NAMED | {"classes.txt": "crop\nthistle"}))
    with pytest.raises(GapkitError, match=r"the class 'thistle' of \S*held is not in \S*/a:"):
        read_examples([folders[:1], [folders[1], test]])


@pytest.mark.parametrize(
    ("row", "declared", "box"),
    [
        ("0 .75 .75 .25 .25 .7 .7 .8 .8", "kpt_shape: [2, 2]", [40, 20, 56, 28]),
        ("0 .75 .75 .25 .25 .7 .7 .9 .8 .8 .1 .6", "kpt_shape: [2, 3]", [40, 20, 56, 28]),
        ("0 .75 .75 .25 .25 .7 .7 2 .8 .8 1", "", [40, 20, 56, 28]),
        ("0 .75 .75 .25 .25 17", "", [40, 20, 56, 28]),
        ("0 .75 .75 .875 .5 .9 .65 1 .8 .8 1", "", [48, 16, 64, 32]),
        ("0 .25 .5 .5 .25 .75 .5 .5 .75 .93", "", [16, 8, 48, 24]),
    ],
)
def test_the_meaning_of_a_row(row, declared, box):
    found = read(write("set", {"labels/a.txt": row, "data.yaml": f"names: [pod]\n{declared}"}))
    assert named_boxes(found) == [("pod", box)]


def test_a_sixth_column_that_may_be_an_angle_is_refused():
    with pytest.raises(GapkitError, match=r"a\.txt: line 1: .* a confidence or an angle"):
        read(write("set", {"labels/a.txt": "0 .5 .5 .2 .2 -0.7"}))


@pytest.mark.parametrize(
    ("images", "options", "yaml", "backgrounds"),
    [
        (3, {}, "", 0),
        (3, {"is_test": True}, "", 1),
        (5, {"is_test": True}, "", 3),
        (9, {"is_test": True}, "", 0),
        (3, {}, "train: images", 1),
        (5, {}, "train: images", 0),
    ],
)
def test_an_image_without_a_label_file(images, options, yaml, backgrounds):
    touch(*(f"set/images/{n}.png" for n in range(images)), "set/labels/0.txt", "set/labels/1.txt")
    save("set/data.yaml", f"names: [pod]\n{yaml}")
    dataset = Dataset.open("set", **options)
    [[examples]] = read_examples([[dataset]]).examples
    assert [len(example.truth) for example in examples] == [1, 1] + [0] * backgrounds
    assert (
        f"{backgrounds} backgrounds" if backgrounds else f"{images - 2} unlabelled"
    ) in dataset.summary()[0]


@pytest.mark.parametrize(
    "yaml",
    [
        "train: fit/images\nval: check/images",
        "train: ../fit/images\nvalid: ../check/images\ntest:",
        "path: /content/datasets/set\ntrain: [fit]\nval: 'Check\\images'",
        "train: fit\nval: lists/held.txt",
    ],
)
def test_a_declared_validation_image_is_tested_on_and_not_trained_on(yaml, scenes, blobs):
    for seed, split in enumerate(["fit", "check"]):
        save(f"set/{split}/images/a.png", texture(seed=seed))
        touch(f"set/{split}/labels/a.txt")
    save("set/lists/held.txt", "/elsewhere/set/check/images/a.png\n")
    save("set/data.yaml", f"{yaml}\nnames: [fruit]")
    assert {sample.name: sample.split for sample in Dataset.open("set").samples} == {
        "fit/a": "train",
        "check/a": "val",
    }
    if "lists" in yaml:
        trained = gapkit.train(scenes[0], "set", evaluator=blobs, size=48)
        assert (trained.settings["real_images"], [*trained.scores]) == (1, ["set"])


def test_passes_and_previews_are_no_pictures():
    touch(
        *(
            f"set/{name}_01.png"
            for name in ("rgba", "forward_flow", "object_coordinates", "overlay")
        )
    )
    touch(
        "set/SegmentationClassVisualization/01.jpg",
        "set/runs/train/results.png",
        "set/runs/train/weights/notes.txt",
    )
    save("set/runs/train/args.yaml", "task: detect")
    assert [sample.name for sample in Dataset.open("set").samples] == ["rgba_01"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("photometric", "extra"), [("minisblack", [0, 0, 0]), ("rgb", [0])])
def test_a_fourth_band_is_not_alpha_unless_tagged_so(dtype, photometric, extra):
    bands = np.dstack([texture(), texture()[..., 0]]).astype(dtype) * (np.iinfo(dtype).max // 255)
    Path("set").mkdir()
    tifffile.imwrite(
        "set/a.tif", bands, photometric=photometric, extrasamples=extra, planarconfig="contig"
    )
    assert (load_image(Dataset.open("set").samples[0]) == bands[..., :3]).all()


def test_the_bit_depth_is_settled_once_for_a_set():
    grey = texture()[..., 0]
    for name, gain in (("bright", 16), ("dark", 2)):
        save(f"set/{name}.png", grey.astype(np.uint16) * gain)
    gapkit.apply(Recipe(size=48), "set", "out")
    assert pixels("out/images/bright.png").mean() == pytest.approx(grey.mean(), abs=1)
    assert pixels("out/images/dark.png").mean() == pytest.approx(grey.mean() / 8, abs=1)
    assert "12-bit" in gapkit.inspect("set").notes[0]


def test_a_heic_photograph_is_read_upright():
    pillow_heif.register_heif_opener()
    upright = np.dstack([CLASSES * 100] * 3)
    stored = Image.fromarray(np.rot90(upright).copy())
    save("set/IMG_1.HEIC", stored, exif=orientation(6).tobytes(), quality=95)
    touch("set/IMG_1.txt")
    assert gapkit.convert("set", "out", labels="yolo").labelled == 1
    assert np.abs(pixels("out/images/IMG_1.png") - upright.astype(int)).mean() < 2


def test_inspect_accounts_for_every_file(run):
    unread = {
        "labels/gone.txt": BOX,
        "labels/b.txt": "0 320 240 5 5",
        "images/c.png": b"junk",
        "clip.mp4": b"",
        "notes.json": b"K\xf6ln",
    }
    write("set", NAMED | unread | {"images/b.jpg": texture(*SIZE), "classes.txt": "pod\n<b>flower"})
    _, printed, said = run("inspect", "set", "--json")
    found = json.loads(printed)
    assert (found["images"], found["labelled"], found["objects"]) == (
        2,
        1,
        {"pod": 1, "<b>flower": 1},
    )
    assert sorted(line.split("set/")[-1].split(":")[0] for line in found["unread"]) == sorted(
        unread
    )
    page = Path(said.split("Report: ")[1].strip()).read_text()
    assert "data:image/jpeg" in page and "&lt;b&gt;flower" in page
    assert "gone.txt" in Dataset.open("set").summary()[1]
