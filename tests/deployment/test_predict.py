import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import STORED, pixels, save, tree
from painted import BLUE, FAINT_RED, RED, Rectangles, Regions, as_option, painted, stored
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gapkit
from gapkit.formats.images.video import Video

TWO_AND_ONE = painted(
    (RED, (10, 10, 30, 20)),
    (RED, (50, 0, 60, 10)),
    (BLUE, (40, 30, 60, 50)),
    (FAINT_RED, (0, 50, 9, 59)),
)


@pytest.fixture(autouse=True)
def images(own_cache_and_working_folder):
    save("set/images/a.png", TWO_AND_ONE)
    save("set/images/b.png", painted((RED, (0, 0, 8, 6))))
    save("set/images/=c.png", painted())


def table(path):
    return list(csv.reader(Path(path).read_text("utf-8").splitlines()))


def test_objects_are_counted_by_image_and_by_plot(run):
    stored(Rectangles())
    save("plots.csv", "Trial 1\n\nFile;Plot\nA.PNG;p1\nb;P1\n=c.png;p2\n")
    words = "--out", "out", "--metadata", "plots.csv", "--overlays", *as_option(Rectangles())
    assert not run("predict", "model.safetensors", "set", *words)[0]
    assert table("out/counts.csv")[:5] == [
        ["image", "Plot", "class", "count"],
        ["'=c.png", "p2", "crop", "0"],
        ["'=c.png", "p2", "weed", "0"],
        ["a.png", "p1", "crop", "2"],
        ["a.png", "p1", "weed", "1"],
    ]
    header, *rows = table("out/counts-plots.csv")
    assert header == ["Plot", "class", "images", "total", "mean", "std"]
    assert rows[2] == ["p1", "crop", "2", "3", "1.5", "0.707107"] and len(rows) == 4
    drawn, plain = (pixels(f"out/overlays/{name}.jpg") for name in ("a", "=c"))
    assert drawn[..., 1].max() > 200 and plain.max() < 5


def test_cover_is_a_fraction_of_the_image():
    gapkit.predict(images="set/images/a.png", out="out", **stored(Regions()))
    assert table("out/counts.csv") == [
        ["image", "class", "cover"],
        ["a.png", "crop", "0.0625"],
        ["a.png", "weed", "0.083333"],
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": ["plot"]}, "--by needs --metadata"),
        ({"metadata": "rows.csv"}, "no column 'plot'; give --by file or row"),
        ({"labels": "masks"}, "this model predicts boxes"),
        ({"images": "rows.csv"}, "expected a folder, an image or a video"),
    ],
)
def test_wrong_options_are_named(options, cause):
    save("rows.csv", "file,row\na,1\nb,1\n=c,2\n")
    with pytest.raises(gapkit.GapkitError, match=cause):
        gapkit.predict(**{"images": "set", "out": "out"} | options, **stored(Rectangles()))
    assert not Path("out").exists()


def coco_file(path, name, scale=1):
    boxes = {7: [[10, 10, 20, 10], [50, 0, 10, 10]], 3: [[40, 30, 20, 20]]}
    rows = [(category, [scale * v for v in box]) for category in boxes for box in boxes[category]]
    annotations = [
        {"id": n, "image_id": 41, "category_id": category, "bbox": box, "area": 1, "iscrowd": 0}
        for n, (category, box) in enumerate(rows, 1)
    ]
    images = [{"id": 41, "file_name": name, "width": 80 * scale, "height": 60 * scale}]
    categories = [{"id": 3, "name": "Weed"}, {"id": 7, "name": "crop"}]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return save(path, json.dumps(document))


def average_precision(truth, results):
    scorer = COCOeval(labels := COCO(truth), labels.loadRes(results), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[0]


@pytest.mark.parametrize(("folder", "scale"), [("set", 1), ("set/images", 2)])
def test_coco_results_have_the_ids_of_the_users_file(folder, scale):
    truth = coco_file("set/annotations/instances.json", "a.png", scale)
    gapkit.predict(images=folder, out="out", **stored(Rectangles()))
    assert average_precision(truth, "out/coco-results.json") == pytest.approx(1)


def test_each_coco_file_gets_its_own_results():
    save("set/images/b.png", TWO_AND_ONE)
    truths = [coco_file(f"set/{name}.json", f"{name}.png") for name in "ab"]
    gapkit.predict(images="set", out="out", **stored(Rectangles()))
    for truth in truths:
        assert average_precision(truth, f"out/coco-results/{truth.name}") == pytest.approx(1)
    assert len(COCO("out/detections.json").imgs) == 3


def video(path, frames=12, codec="mpeg4", rotation=0, **options):
    """Frame n shows n % 3 red squares."""
    with av.open(Path(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"qmax": "2"}, width=80, height=48)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(frames):
            squares = [(RED, (left, 16, left + 16, 32)) for left in (0, 48)[: number % 3]]
            picture = av.VideoFrame.from_ndarray(painted(*squares, size=(80, 48)), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return Path(path)


def crops_in(folder):
    return [int(row[-1]) for row in table(f"{folder}/counts.csv") if row[-2] == "crop"]


@pytest.mark.parametrize("name", ["clip.mp4", "10:30.MKV", "clip.avi", "clip.ts"])
def test_a_video_is_counted_frame_by_frame(name):
    result = gapkit.predict(images=video(name), out="out", overlays=True, **stored(Rectangles()))
    assert (result.images, result.skipped, crops_in("out")) == (12, [], [0, 1, 2] * 4)
    assert table("out/counts.csv")[-1][:3] == ["frame_000011.jpg", "11", "1.1"]
    with Video(next(Path("out/overlays").iterdir())) as drawn:
        assert (len(list(drawn)), drawn.rate) == (12, 10)


def test_a_phones_video_is_turned_upright():
    gapkit.predict(
        images=video("clip.mp4", rotation=-90), out="out", labels="yolo", **stored(Rectangles())
    )
    upright = pixels("out/images/frame_000001.jpg")
    assert upright.shape[:2] == (80, 48) and upright[8, 24, 0] > 200


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi"])
def test_a_truncated_video_is_named_and_its_frames_are_kept(name):
    content = video(name, 300, **({"movflags": "faststart"} if "mp4" in name else {})).read_bytes()
    save(name, content[: len(content) * 2 // 3])
    result = gapkit.predict(images=name, out="out", **stored(Rectangles()))
    assert result.skipped == [f"{name}: truncated or corrupt; read {result.images} of 300 frames"]
    assert result.images > 100 and crops_in("out") == ([0, 1, 2] * 100)[: result.images]


def test_a_video_without_its_index_is_named():
    save("clip.mp4", video("clip.mp4").read_bytes()[:-400])
    with pytest.raises(gapkit.GapkitError, match=r"^clip.mp4: .*truncated"):
        gapkit.predict(images="clip.mp4", out="out", **stored(Rectangles()))


def test_an_interrupted_video_resumes(monkeypatch):
    class Interrupt(gapkit.Progress):
        def advance(self, task, done, total):
            if (done, total) == (8, 12):
                raise KeyboardInterrupt

    options, calls = stored(Rectangles()) | {"images": video("clip.mp4"), "overlays": True}, []
    gapkit.predict(out="whole", **options)
    with pytest.raises(KeyboardInterrupt):
        gapkit.predict(out="out", progress=Interrupt(), **options)
    predict = Rectangles.predict
    monkeypatch.setattr(Rectangles, "predict", lambda *args: calls.append(1) or predict(*args))
    gapkit.predict(out="out", **options)
    assert len(calls) == 4 and tree("out") == tree("whole")


@pytest.mark.parametrize(
    ("evaluator", "format"),
    [(Rectangles(), name) for name in ("yolo", "coco", "voc")]
    + [(Regions(), name) for name in ("yolo", "coco", "masks")],
)
def test_predicted_labels_read_back_as_the_predictions(evaluator, format):
    options = stored(evaluator, [3, 1])
    gapkit.predict(images="set", out="out", labels=format, overlays=True, **options)
    written = gapkit.inspect("out")
    assert (written.images, written.labelled) == (3, 3)
    assert Path("out/images/a.png").read_bytes() == Path("set/images/a.png").read_bytes()
    scored = gapkit.score(test="out", **options)
    assert scored.scores[scored.metric] > 0.85 and {"crop", "weed"} <= scored.classes.keys()


def test_coco_labels_have_the_fields_that_cvat_requires():
    """As in `_load_annotations` of the COCO extractor in CVAT's Datumaro."""
    gapkit.predict(images="set", out="out", labels="coco", **stored(Rectangles()))
    document = json.loads(Path("out/annotations/instances_default.json").read_bytes())
    assert [image["file_name"] for image in document["images"]] == ["=c.png", "a.png", "b.png"]
    wanted = {"id": int, "image_id": int, "category_id": int, "iscrowd": int, "area": float}
    wanted |= {"bbox": list, "segmentation": list}
    kinds = [{key: type(value) for key, value in row.items()} for row in document["annotations"]]
    assert kinds == [wanted] * 4


def test_ultralytics_loads_yolo_labels_as_they_are(tmp_path, monkeypatch):
    gapkit.predict(images="set", out="out", labels="yolo", **stored(Rectangles()))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    script = """
from ultralytics.data import YOLODataset, utils
utils.check_font = lambda *_: None
data = utils.check_det_dataset("out/data.yaml", autodownload=False)
images = YOLODataset(data["train"], data=data).labels
print([[data["names"][n] for n in image["cls"].ravel()] for image in images])
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "[[], ['crop', 'crop', 'weed'], ['crop']]" in printed.stdout, printed.stderr


def test_a_corrected_export_trains_on():
    """CVAT exports its images under `images/default`, and numbers the classes in its own order."""
    gapkit.predict(STORED / "detector", STORED / "photos", "out", labels="coco", confidence=0.05)
    document = json.loads(Path("out/annotations/instances_default.json").read_bytes())
    document["categories"] = [{"id": 1, "name": "leaf"}, {"id": 2, "name": "fruit"}]
    for row in document["annotations"]:
        row |= {"category_id": 2, "attributes": {"occluded": False, "rotation": 0.0}}
    save("corrected/annotations/instances_default.json", json.dumps(document))
    shutil.copytree("out/images", "corrected/images/default")
    options = {"pretrained": STORED / "detector", "steps": 1, "learning_rate": 1e-7}
    trained = gapkit.train(STORED / "renders", "corrected", **options)
    before, after = (
        gapkit.load_model(m, confidence=0) for m in (STORED / "detector", trained.model)
    )
    ours, theirs = (model.predict(STORED / "test/images/0.png")[:1] for model in (after, before))
    assert (trained.settings["real_images"], after.classes[ours.classes[0]]) == (4, "fruit")
    assert np.allclose(ours.corners, theirs.corners, atol=0.5)
