import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import examples, save, texture
from hypothesis import given
from hypothesis import strategies as st

import gapkit
from gapkit import Course
from gapkit.models import scaling
from gapkit.models.checkpoint import StoredModel
from gapkit.models.evaluator import find_evaluator
from gapkit.training.settings import TrainingSettings


def course_with(side, native_px, **options):
    """One real image, with an object of `side` pixels at the working size of 100."""
    save("real/0.png", texture(native_px, native_px))
    save("real/0.txt", f"0 .5 .5 {side / 100} {side / 100}")
    return Course(["a"], [], *examples("real"), None, 100, 0, 2, 1e-3, **options)


@given(st.floats(2, 100), st.sampled_from([50, 100, 170, 800]))
def test_objects_reach_the_backbone_at_one_size_and_detail_is_never_made_up(side, native_px):
    scale = scaling.DetectorScale.of(course_with(side, native_px), 64, 12)
    seen = scale.typical_px * scaling.STRIDE / scale.stride
    assert seen == pytest.approx(np.clip(64, side, 4 * side), rel=0.13)
    assert scale.detail == pytest.approx(max(min(64 / side, 4, native_px / 100), 1), rel=0.01)


def test_tiles_are_at_native_resolution_already():
    assert scaling.DetectorScale.of(course_with(2, 400, tile=True), 64, 12).detail == 1


def test_detail_comes_from_the_original_and_renders_are_enlarged_to_match():
    stripes = np.zeros((256, 256, 3), np.uint8)
    stripes[:, ::2] = 255
    for folder in ("renders", "real"):
        save(f"{folder}/0.png", stripes)
        save(f"{folder}/0.txt", "0 .5 .5 .25 .25")
    course = Course(["a"], *examples("renders", "real"), None, 64, 1, 2, 1, detail=4)
    [[real, render]] = course.batches(augment=lambda frame, *_: frame)
    assert np.array_equal(real.pixels, stripes) and render.pixels[9:-9, 9:-9].std() < 20
    assert render.boxes.corners == pytest.approx(real.boxes.corners)


def test_steps_grow_with_the_labels_only_for_built_in_evaluators(blobs):
    settings, detector = (
        TrainingSettings(64, False, None, None, None, 0),
        find_evaluator("detector"),
    )
    steps = [settings.for_evaluator(detector, count).steps for count in (0, 10, 40, 10**5)]
    assert [count / detector.steps for count in steps] == [1, 1, 2, 4]
    steps = [settings.for_evaluator(detector, n, final=True).steps for n in (0, 25, 400, 10**5)]
    assert [count / detector.final_steps for count in steps] == [0.4, 0.5, 2, 4]
    assert settings.for_evaluator(find_evaluator("fpn"), 0, final=True).steps == 3000
    assert settings.for_evaluator(find_evaluator(blobs), 400).steps == 4
    assert replace(settings, steps=7).for_evaluator(detector, 400).steps == 7


def shapes(folder, count, seed):
    """One white shape an image, of five classes that differ in outline alone."""
    rng = np.random.default_rng(seed)
    markers = [cv2.MARKER_CROSS, cv2.MARKER_TILTED_CROSS, cv2.MARKER_DIAMOND, cv2.MARKER_SQUARE]
    for number in range(count):
        picture, (x, y) = texture(192, 192, seed + number) // 4, rng.integers(40, 152, 2).tolist()
        marker = [*markers, cv2.MARKER_TRIANGLE_UP][number % 5]
        cv2.drawMarker(picture, (x, y), (255, 255, 255), marker, 44, 4)
        save(f"{folder}/images/{number}.png", picture)
        save(f"{folder}/labels/{number}.txt", f"{number % 5} {x / 192} {y / 192} .25 .25")
    return folder


def test_many_classes_get_a_second_stage_that_is_stored_and_trained_on():
    real, test = shapes("real", 10, 0), shapes("test", 5, 100)
    options = {"real_only": True, "test": test, "batch_size": 4}
    trained = gapkit.train(real, steps=120, size=96, **options)
    settings = StoredModel.read(trained.model).settings
    assert "dinov2" in settings["classifier"] and settings["detail"] == pytest.approx(2)
    assert settings["objectness"] and trained.scores["real"]["map50"] > 0.9

    gapkit.predict(trained.model, test, "found")
    boxes = json.loads(Path("found/detections.json").read_text())["annotations"]
    best = {box["image_id"]: box["category_id"] for box in sorted(boxes, key=lambda b: b["score"])}
    assert [best[image] - best[1] for image in range(1, 6)] == list(range(5))

    # Tiles of 192 pixels hold a whole image, which spares the second stage many crops.
    tiled = gapkit.train(real, pretrained=trained.model, steps=1, size=192, tile=True, **options)
    after = StoredModel.read(tiled.model).settings
    assert (after["detail"], after["zoom"]) == (1, 2 * settings["zoom"])
    assert after["classifier"] == settings["classifier"]


def test_a_named_backbone_gets_no_second_stage():
    [real] = examples(shapes("real", 5, 0))
    evaluator = find_evaluator("detector:mobilenetv4_conv_small.e2400_r224_in1k")
    [model] = evaluator.fit(Course(list("abcde"), [], real, None, 192, 0, 2, 1e-3))
    assert "classifier" not in model.settings


@pytest.mark.parametrize(("objects", "side"), [(2, 28.284271), (4, 20), (8, 10)])
def test_the_renders_make_up_for_few_labelled_objects(objects, side):
    save("renders/0.png", texture(100, 100))
    save("renders/0.txt", "0 .5 .5 .4 .4")
    save("real/0.png", texture(100, 100))
    save("real/0.txt", "".join(f"0 .{n + 1} .5 .1 .1\n" for n in range(objects)))
    course = Course(["a"], *examples("renders", "real"), None, 100, 0, 2, 1e-3)
    assert scaling.object_sides(course) == pytest.approx((side, side * 1.5 ** (1 - objects / 8)))


def test_long_rendered_objects_fit_in_a_crop_with_room_to_spare():
    save("renders/0.png", texture(400, 400))
    save("renders/0.txt", "0 .5 .5 .32 .02")
    course = Course(["a"], *examples("renders"), [], None, 400, 0, 2, 1e-3)
    assert scaling.DetectorScale.of(course, 64, 12).stride == 16  # 8 would suit its area alone
