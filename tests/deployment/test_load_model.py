import shutil

import numpy as np
import pytest
import torch
from helpers import STORED, orientation, pixels, save
from painted import BLUE, FAINT_RED, RED, Rectangles, Regions, painted, stored
from PIL import Image

import gapkit

PICTURE = painted((RED, (10, 10, 30, 20)), (BLUE, (40, 30, 60, 50)), (FAINT_RED, (0, 50, 9, 59)))


def test_every_kind_of_image_gives_the_same_boxes():
    model = gapkit.load_model(**stored(Rectangles()))
    turned = save("turned.png", np.rot90(PICTURE), exif=orientation(6))
    with_alpha = np.dstack([PICTURE, np.full((60, 80), 255, np.uint8)])
    reversed_view = PICTURE[..., ::-1].copy()[..., ::-1]
    images = [PICTURE, Image.fromarray(PICTURE), turned, str(turned), Image.open(turned)]
    images += [with_alpha, PICTURE.astype(np.uint16) * 257, torch.tensor(PICTURE), reversed_view]
    for boxes in [*map(model.predict, images), *model(images), *model(np.stack([PICTURE] * 2))]:
        assert boxes.corners.tolist() == [[10, 10, 30, 20], [40, 30, 60, 50]]
        assert [model.classes[number] for number in boxes.classes] == ["crop", "weed"]
    assert (len(model.predict(PICTURE, confidence=0)), model.predict([])) == (3, [])


def test_predictions_have_the_images_size_and_the_users_class_numbers():
    large = PICTURE.repeat(3, 0).repeat(3, 1)
    detector = gapkit.load_model(**stored(Rectangles(), [3, 1]))
    assert detector.predict(large).corners[0] == pytest.approx([30, 30, 90, 60], abs=3)
    assert (detector.predict(large).classes.tolist(), detector.classes[3]) == ([3, 1], "crop")
    mask = gapkit.load_model(**stored(Regions(), [4, 2])).predict(large)
    assert (mask.shape, mask[45, 60], mask[120, 150], mask[0, 0]) == ((180, 240), 4, 2, 0)


@pytest.mark.parametrize("tile", [False, True])
def test_it_gives_what_predict_writes(tile):
    image = STORED / "renders/images/0.png"
    options = {"tile": tile, "size": 32}
    gapkit.predict(STORED / "segmenter", image, "out", **options)
    mask = gapkit.load_model(STORED / "segmenter", **options).predict(pixels(image))
    assert mask.any() and (mask == pixels("out/masks/0.png")).all()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (PICTURE / 255, "expected uint8 RGB from 0 to 255, got float64"),
        (PICTURE.transpose(2, 0, 1), r"channels last; got shape \(3, 60, 80\)"),
        (PICTURE[:0], r"got shape \(0, 80, 3\)"),
        (None, "got NoneType"),
        ([PICTURE, [1, 2]], "got list"),
        (b"bytes", "got bytes"),
        ("missing.png", "missing.png: no such file"),
        (".", "not a folder"),
        ("model.safetensors", "model.safetensors: not an image"),
    ],
)
def test_wrong_input_is_named(image, cause):
    with pytest.raises(gapkit.GapkitError, match=cause):
        gapkit.load_model(**stored(Rectangles())).predict(image)


@pytest.mark.parametrize("kept", [0, 5, 2000, -1])
def test_a_truncated_model_is_named_in_one_line(run, kept):
    shutil.copytree(STORED / "test", "test")
    save("cut.safetensors", (STORED / "detector/model.safetensors").read_bytes()[:kept])
    for command, *words in (
        ["predict", "test", "--out", "out"],
        ["score", "test"],
        ["export", "--out", "m.onnx"],
    ):
        message = run(command, "cut.safetensors", *words)[0]
        assert message.startswith("gapkit: cut.safetensors: truncated") and "\n" not in message
