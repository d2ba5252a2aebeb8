import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import STORED, save
from hypothesis import given
from hypothesis import strategies as st
from painted import BLUE, FAINT_RED, RED, Rectangles, Regions, as_option, painted, stored

import gapkit
from gapkit.tasks.error_analysis import THRESHOLDS, BoxErrors
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD, score_boxes

SMALL, MEDIUM, LARGE = (2, 2, 6, 6), (10, 10, 20, 20), (30, 20, 70, 50)


def write(name, labels, *rectangles):
    """`labels` are class numbers in the list weed, crop, with their corners."""
    rows = [
        f"{number} {(a + c) / 160} {(b + d) / 120} {(c - a) / 80} {(d - b) / 60}\n"
        for number, (a, b, c, d) in labels
    ]
    save(f"test/images/{name}.png", painted(*rectangles))
    save(f"test/labels/{name}.txt", "".join(rows))
    save("test/classes.txt", "Weed\nCrop\n")


@pytest.fixture
def field():
    """By day all crops are found. At night the small one is faint, and the medium one blue."""
    crops = [(1, box) for box in (SMALL, MEDIUM, LARGE)]
    for number in range(3):
        write(f"day{number}", crops, (RED, SMALL), (RED, MEDIUM), (RED, LARGE))
        write(f"night{number}", crops, (FAINT_RED, SMALL), (BLUE, MEDIUM), (RED, LARGE))
    rows = [
        f"{light}{n}.png,{light},{n}{light},same\n" for light in ("day", "night") for n in range(3)
    ]
    save("images.csv", "file,light,id,camera\n" + "".join(rows))
    return stored(Rectangles())


def test_errors_are_traced_to_classes_sizes_and_conditions(field):
    scored = gapkit.score(test="test", metadata="images.csv", **field)
    assert scored.confusion["classes"] == ["background", "Weed", "Crop"]
    assert scored.confusion["counts"] == [[0, 0, 0], [0, 0, 0], [3, 3, 12]]
    assert scored.scores["map50"] == pytest.approx(84 / 101) and scored.scores["recall"] == 12 / 18
    assert scored.interval[0] < scored.scores["map50"] < scored.interval[1]
    assert [(row["side_px"][0], row["recall"]) for row in scored.sizes] == [
        (4, 0.5),
        (10, 0.5),
        (34.6, 1),
    ]
    groups = [(row["value"], row["images"], row["map50"], row["errors"]) for row in scored.groups]
    assert groups == [("day", 3, 1, 0), ("night", 3, pytest.approx(67 / 101), 2)]
    assert [Path(row["image"]).stem for row in scored.worst] == ["night0", "night1", "night2"]
    assert scored.threshold["confidence"] <= 0.2 and scored.threshold["f1"] == pytest.approx(
        10 / 11
    )
    starts = ["17% of Crop objects are called Weed.", "AP50 is 50 on medium objects"]
    starts += ["AP50 is low where light is night (66)", "For counts, try --confidence 0.1"]
    assert all(map(str.startswith, scored.advice, starts)) and len(scored.advice) == 4


def test_crop_pixels_that_are_called_weed_are_shown():
    save("test/images/a.png", painted((RED, (0, 0, 72, 10)), (BLUE, (0, 10, 28, 20))))
    save(
        "test/masks/a.png",
        np.uint8(painted((RED, (0, 0, 72, 10)), (RED, (0, 10, 28, 20)))[..., 0] > 0),
    )
    scored = gapkit.score(test="test", **stored(Regions()))
    assert scored.advice[0].startswith("28% of crop pixels are called weed.")
    assert (scored.classes["crop"]["recall"], scored.sizes[0]["recall"]) == (0.72, 0.72)
    assert scored.scores["miou"] == pytest.approx((1 + 0.72 + 0) / 3)
    assert "Confusion matrix" in gapkit.report(scored).read_text("utf-8")


def test_the_command_prints_json_and_leaves_a_page(run, field):
    words = "score", "model.safetensors", "test", *as_option(Rectangles())
    status, out, _ = run(*words, "--json", "--out", "run", "--classes", "plant=crop,weed")
    assert not status and json.loads(out)["scores"]["map50"] == 1
    assert "Worst images" in Path("run/report.html").read_text("utf-8")
    assert "night" in run(*words, "--metadata", "images.csv", "--by", "Light")[1]
    assert "lies inside the input folder" in run(*words, "--out", "test/run")[0]


def test_only_the_test_split_is_scored_and_unreadable_images_are_named(field):
    for split in ("train", "val"):
        shutil.copytree("test", f"set/{split}")
    save("set/val/images/day0.png", Path("test/images/day0.png").read_bytes()[:60])
    scored = gapkit.score(test="set", **field)
    assert scored.images == 5 and "day0.png" in scored.skipped[0]


def test_labels_that_do_not_suit_the_model_are_refused(field):
    save("test/classes.txt", "weed\nmaize\n")
    with pytest.raises(gapkit.GapkitError, match=r"the class 'maize' of .*test is not in model"):
        gapkit.score(test="test", **field)
    with pytest.raises(gapkit.GapkitError, match="this needs masks"):
        gapkit.score(test="test", **stored(Regions()))


def test_it_equals_train_and_evaluate_and_refuses_training_images():
    folders = STORED / "renders", STORED / "photos"
    options = {"test": STORED / "test", "pretrained": STORED / "detector"}
    trained = gapkit.train(*folders, steps=2, **options)
    scored, [own] = gapkit.score(trained.model, STORED / "test"), trained.analyses.values()
    assert scored.scores["map50"] > 0 and scored.to_dict() == own.to_dict()
    assert gapkit.report(trained) == trained.model.with_name("report.html")
    [episode] = gapkit.evaluate(
        *folders, arms=["pretrained"], shots=0, episodes=1, **options
    ).episodes
    scores = gapkit.score(STORED / "detector", STORED / "test").scores
    assert scores == {name: episode[name] for name in scores}
    with pytest.raises(gapkit.GapkitError, match="is also in the training of"):
        gapkit.score(trained.model, STORED / "photos")


def boxes(scores):
    box = st.tuples(*[st.integers(0, 6)] * 2, *[st.floats(8, 12)] * 2, st.integers(0, 1), scores)
    rows = st.lists(box, max_size=6, unique_by=(lambda row: row[2], lambda row: row[3]))
    tables = rows.map(lambda found: np.reshape(found, (-1, 6)))
    return tables.map(lambda table: gapkit.Boxes.of(table[:, :4], table[:, 4], table[:, 5]))


@given(boxes(st.sampled_from([0, 1, 1])), boxes(st.floats(0.02, 1)))
def test_the_confusion_matrix_and_the_curves_agree_with_pycocotools(truth, predicted):
    errors, score = BoxErrors(2), score_boxes([(truth, predicted)], 2)
    matrix, at = errors.add(truth, predicted), THRESHOLDS.searchsorted(CONFIDENCE_THRESHOLD)
    [objects] = score.evidence["objects"]
    assert matrix[1:].sum(1).tolist() == objects.tolist()
    assert matrix.diagonal()[1:] == pytest.approx(np.nan_to_num(score.by_class["recall"]) * objects)
    curves = errors.curves()
    assert curves.recall[at] == pytest.approx(score.by_class["recall"], nan_ok=True)
    precision = np.nan_to_num(curves.precision[at])[objects > 0]
    assert precision == pytest.approx(score.by_class["precision"][objects > 0])
