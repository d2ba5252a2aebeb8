"""The same two objects, as each renderer and labelling tool writes them."""

import base64
import io
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import orientation, save, texture
from label_samples import (
    CLASSES,
    COLOURS,
    OBJECTS,
    SIZE,
    coco,
    drawn,
    label_map,
    named_boxes,
    read,
    runs,
    write,
)
from PIL import Image

import gapkit
from gapkit import GapkitError, Recipe

WIDTH, HEIGHT = SIZE
PICTURE = texture(*SIZE)


def replicator(annotator_folders=False):
    def path(annotator, name):
        return f"set/{f'Camera/{annotator}/' * annotator_folders}{annotator}_{name}"

    save(path("rgb", "0000.png"), PICTURE)
    columns = [(name, "<i4") for name in ("semanticId", "x_min", "y_min", "x_max", "y_max")]
    rows = [(n, x, y, right - 1, low - 1) for n, (_, (x, y, right, low)) in enumerate(OBJECTS)]
    names = {n: {"class": name} for n, (name, _) in enumerate(OBJECTS)}
    save(path("bounding_box_2d_tight", "labels_0000.json"), json.dumps(names))
    np.save(path("bounding_box_2d_tight", "0000.npy"), np.array(rows, columns))
    legend = {
        "(0, 0, 0, 255)": "UNLABELLED",
        "(0, 255, 0, 255)": "pod",
        "(255, 0, 0, 255)": "flower",
    }
    save(
        path("semantic_segmentation", "labels_0000.json"),
        json.dumps({k: {"class": v} for k, v in legend.items()}),
    )
    save(
        path("semantic_segmentation", "0000.png"), Image.fromarray(COLOURS[CLASSES]).convert("RGBA")
    )


def solo():
    labels = [
        {"instanceId": n, "labelId": n, "labelName": name} for n, (name, _) in enumerate(OBJECTS, 1)
    ]
    boxes = [
        {"origin": box[:2], "dimension": [box[2] - box[0], box[3] - box[1]]} for _, box in OBJECTS
    ]
    colours = [{"color": [*colour.tolist(), 255]} for colour in COLOURS[1:]]
    annotations = [
        {
            "@type": "unity.solo.BoundingBox2DAnnotation",
            "values": list(map(dict.__or__, labels, boxes)),
        },
        {
            "@type": "unity.solo.InstanceSegmentationAnnotation",
            "filename": "step0.camera.instance segmentation.png",
        }
        | {"instances": list(map(dict.__or__, labels, colours))},
    ]
    capture = {"filename": "step0.camera.png", "annotations": annotations}
    save("set/sequence.0/step0.frame_data.json", json.dumps({"captures": [capture]}))
    save("set/sequence.0/step0.camera.png", PICTURE)
    save("set/sequence.0/step0.camera.instance segmentation.png", COLOURS[CLASSES])


def blenderproc():
    Path("set").mkdir()
    attributes = [(0, 0, "World"), (5, 3, "pod.001"), (10, 7, "flower.012")]
    records = [dict(zip(("idx", "category_id", "name"), row, strict=True)) for row in attributes]
    with h5py.File("set/0.hdf5", "w") as file:
        file["colors"], file["instance_segmaps"] = PICTURE, CLASSES * np.int64(5)
        file["instance_attribute_maps"] = np.bytes_(json.dumps(records))


def helios(upwards=True, boxes=True, semantic=True):
    save("set/view00000/RGB_rendering.jpeg", PICTURE)
    for number, (name, (left, top, right, bottom)) in enumerate(OBJECTS, 1):
        y = (top + bottom) / 2 / HEIGHT
        row = (
            (left + right) / 2 / WIDTH,
            1 - y if upwards else y,
            (right - left) / WIDTH,
            (bottom - top) / HEIGHT,
        )
        if boxes:
            save(f"set/view00000/rectangular_labels_{name}.txt", f"0 {' '.join(map(str, row))}")
        header = f"{left} {right - 1} {HEIGHT - bottom} {HEIGHT - 1 - top}\n"
        save(
            f"set/view00000/instance_segmentation_{name}_000.txt",
            header + label_map(np.full((bottom - top, right - left), number)),
        )
    if semantic:
        ids = np.where(CLASSES, CLASSES, np.int64(16777215))
        save(
            "set/view00000/semantic_segmentation.txt",
            "\n".join(" ".join(map(str, row)) for row in ids),
        )
        save(
            "set/view00000/semantic_segmentation_ID_mapping.txt", "Element Label\npod 1\nflower 2\n"
        )


def labelme():
    Image.fromarray(np.ones((20, 24), bool)).save(patch := io.BytesIO(), "PNG")
    shapes = [
        {"label": "pod", "shape_type": "Polygon", "points": [[8, 4], [24, 4], [24, 20], [8, 20]]},
        {"label": "flower", "shape_type": "mask", "points": [[32, 8], [55, 27]]}
        | {"mask": base64.b64encode(patch.getvalue()).decode()},
        {"label": "pod", "shape_type": "point", "points": [[1, 1]]},
    ]
    write(
        "set",
        {
            "images/a.json": json.dumps(
                {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}
            )
        },
    )


CVAT_SHAPES = (
    '<box label="pod" frame="0" xtl="8" ytl="4" xbr="24" ybr="20" rotation="90"/>',
    '<mask label="flower" frame="0" rle="0, 480" left="32" top="8" width="24" height="20"/>',
)


def cvat():
    image = f'<image id="0" name="a.jpg" width="64" height="32">{"".join(CVAT_SHAPES)}</image>'
    write("set", {"annotations.xml": f"<annotations>{image}</annotations>"})


def cvat_video():
    tracks = (
        f'<track label="{n}">{s}</track>' for (n, _), s in zip(OBJECTS, CVAT_SHAPES, strict=True)
    )
    save("set/annotations.xml", f"<annotations>{''.join(tracks)}</annotations>")
    save("set/images/frame_000000.PNG", PICTURE)


def cvat_coco():
    document = json.loads(coco(outline=runs))
    for annotation in document["annotations"]:
        annotation |= {"iscrowd": 1, "attributes": {"occluded": False}}
    write("set", {"annotations/instances_default.json": json.dumps(document)})


def brush(mask):
    """Each run as a flag, the index of its length's width, its length less one, and its value."""
    values = np.repeat(mask.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for run in np.split(values, np.flatnonzero(np.diff(values)) + 1):
        bits += f"111{len(run) - 1:016b}{run[0]:08b}"
    return np.packbits(np.array(list(bits), np.uint8)).tolist()


def label_studio(minimal=False):
    frame = {"original_width": WIDTH, "original_height": HEIGHT}
    values = [
        {
            "x": 37.5,
            "y": 12.5,
            "width": 25,
            "height": 50,
            "rotation": 90,
            "rectanglelabels": ["pod"],
        },
        {"rle": brush(CLASSES == 2), "brushlabels": ["flower"]},
    ]
    image = {"image": "/data/upload/3/0a1b2c3d-a.jpg"}
    done = {"annotations": [{"result": [frame | {"value": value} for value in values]}]}
    task = (
        image | {"label": [frame | value for value in values]}
        if minimal
        else {"data": image} | done
    )
    waiting = {"data": {"image": "/data/local-files/?d=images/b.jpg"}, "annotations": []}
    write("set", {"project-3.json": json.dumps([task, waiting]), "images/b.jpg": None})


WRITERS = {
    "replicator": replicator,
    "replicator in folders": lambda: replicator(annotator_folders=True),
    "solo": solo,
    "blenderproc": blenderproc,
    "helios": helios,
    "helios with flipped boxes": lambda: helios(upwards=False),
    "helios instances": lambda: helios(boxes=False, semantic=False),
    "labelme": labelme,
    "cvat": cvat,
    "cvat video": cvat_video,
    "cvat coco": cvat_coco,
    "label studio": label_studio,
    "label studio min": lambda: label_studio(minimal=True),
}


@pytest.mark.parametrize("tool", WRITERS)
def test_each_tool_gives_the_same_boxes_and_masks_also_after_apply(tool):
    WRITERS[tool]()
    gapkit.apply(Recipe(size=64), "set", "out")
    for folder in ("set", "out"):
        found = read(folder, task="boxes")
        assert sorted(named_boxes(found)) == sorted(OBJECTS)
        assert [example.truth.scores.tolist() for example in found.examples[0][0]] == [[1, 1]]
        found = read(folder, task="masks")
        expected = np.array(["background", "pod", "flower"])[CLASSES]
        assert (np.array(found.classes)[drawn(found)] == expected).all()


def test_helios_boxes_count_upwards_where_nothing_says_otherwise():
    helios(semantic=False)
    assert sorted(named_boxes(read("set"))) == sorted(OBJECTS)


def test_shapes_that_are_not_read_are_counted():
    labelme()
    assert gapkit.inspect("set").notes == ["1 labelme shapes of the type point are not read"]


NAN = np.where(CLASSES, CLASSES, np.nan)


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"cam_1_organ_00000.txt": NAN, "cam_1_plantID_00000.txt": NAN * 7}, ["1", "2"]),
        (
            {"cam_1_organ_00000.txt": np.where(np.eye(32, 64) * (CLASSES == 0), np.nan, CLASSES)},
            ["1", "2"],
        ),
        (
            {
                "cam_1_A_pod_00000.txt": np.where(CLASSES == 1, 1, np.nan),
                "cam_1_flower_00000.txt": np.where(CLASSES == 2, 1, np.nan),
            },
            ["A_pod", "flower"],
        ),
    ],
)
def test_helios_label_maps_find_their_camera_and_frame(files, classes):
    for name in ("cam_1_scene_00000", "cam_1_scene_00001", "cam_2_scene_00000"):
        save(f"set/{name}.jpeg", PICTURE)
    for name, values in (files | {"cam_1_range_00000.txt": CLASSES + 0.25}).items():
        save(f"set/{name}", label_map(values))
    found = read("set")
    assert [example.sample.name for example in found.examples[0][0]] == ["cam_1_scene_00000"]
    assert (found.classes[1:], drawn(found).tolist()) == (classes, CLASSES.tolist())


@pytest.mark.parametrize("name", ["result.json", "other.json"])
def test_a_turned_photograph_with_its_stored_size(name):
    save("set/images/a.jpg", np.rot90(PICTURE).copy(), exif=orientation(6))
    save(f"set/{name}", coco().replace('"width": 64, "height": 32', '"width": 32, "height": 64'))
    if name == "result.json":
        assert named_boxes(read("set")) == OBJECTS
    else:
        with pytest.raises(GapkitError, match=r"a\.jpg has an EXIF rotation"):
            read("set")


@pytest.mark.parametrize("tool", WRITERS)
def test_a_damaged_label_file_is_named_and_never_a_traceback(tool):
    WRITERS[tool]()
    for path in sorted(Path("set").rglob("*.*")):
        if path.is_file():
            content = path.read_bytes()
            for damaged in (
                b"",
                content[: len(content) // 2],
                content.replace(b"1", b'"x"').replace(b"a", b"b"),
            ):
                path.write_bytes(damaged)
                try:
                    assert gapkit.inspect("set").images <= 2
                except GapkitError as error:
                    assert "set" in str(error)
            path.write_bytes(content)
