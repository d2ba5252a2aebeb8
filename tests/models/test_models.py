import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import timm
import torch
from helpers import examples, orientation, pixels, save, texture, tree
from PIL import Image
from safetensors.torch import save_file

import gapkit
from gapkit import Course, GapkitError
from gapkit.models.checkpoint import checkpoint_bytes
from gapkit.models.evaluator import find_evaluator
from gapkit.models.networks.folding import folded
from gapkit.models.networks.network import Network
from gapkit.models.networks.segmenter import dice_loss
from gapkit.tasks.metrics import score_boxes
from gapkit.training import loop

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def random_weights(name):
    save_file(timm.create_model(name).state_dict(), path := Path(f"{name}.safetensors").resolve())
    return path


def test_the_detector_learns_and_predicts_at_the_images_own_size(run, scenes):
    words = ["train", scenes[0], "--steps", 60, "--batch-size", 4, "--size", 192, "--out", "run"]
    assert run(*words)[1].endswith("Model: run/model.safetensors\n")
    assert "Training" not in run(*words)[2]
    for path in sorted((scenes[1] / "images").iterdir())[:8]:
        turned = Image.open(path).resize((480, 384)).transpose(Image.Transpose.ROTATE_90)
        save(f"large/{path.name}", turned, exif=orientation(6))
    save("large/broken.jpg", b"junk")
    assert run("predict", "run", "large", "--out", "found")[1].endswith("found; skipped 1.\n")

    written, pairs = json.loads(Path("found/detections.json").read_text()), []
    for image, example in zip(written["images"], examples(scenes[1])[0], strict=False):
        boxes = [box for box in written["annotations"] if box["image_id"] == image["id"]]
        corners = [np.reshape(box["bbox"], (2, 2)).cumsum(0) for box in boxes]
        found = gapkit.Boxes.of(corners, [0] * len(boxes), [box["score"] for box in boxes])
        pairs.append((example.truth.moved((480, 384)), found))
        confident = Path("found/labels", image["file_name"]).with_suffix(".txt").read_text()
        assert len(confident.splitlines()) == (found.scores >= 0.25).sum()
    assert score_boxes(pairs, 1).headline > 0.5
    assert Path("found/classes.txt").read_text() == "fruit\n"


def test_the_segmenter_learns_and_its_masks_are_what_was_scored(masked):
    before = tree(masked[0].parent)
    options = {"steps": 50, "batch_size": 4, "size": 96}
    trained = gapkit.train(masked[0], masked[0], test=masked[1], **options)
    [scores] = trained.scores.values()
    assert scores["classes"]["1"]["miou"] > 0.5
    gapkit.predict(trained.model, masked[1], "found")
    names = [path.name for path in (masked[1] / "masks").iterdir()]
    predicted, truth = (
        np.array([pixels(Path(f, "masks", n)) for n in names]) for f in ("found", masked[1])
    )
    overlap = (predicted & truth).sum() / (predicted | truth).sum()
    assert overlap == pytest.approx(scores["classes"]["1"]["miou"], abs=0.01)
    assert tree(masked[0].parent) == before


@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        *((decoder, "test_efficientnet") for decoder in ("unet++", "fpn", "segformer")),
        *(("detector", name) for name in ("test_resnet", "test_vit", "test_convnext")),
    ],
)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_each_network_trains_and_is_restored(
    scenes, masked, monkeypatch, name, backbone, precision
):
    monkeypatch.setenv("GAPKIT_PRECISION", precision)
    evaluator = find_evaluator(f"{name}:{backbone}", random_weights(backbone))
    [renders] = examples(masked[1] if evaluator.task == "masks" else scenes[0])
    [model] = evaluator.fit(Course(["a", "b"], renders, renders[:1], None, 50, 2, 2, 1e-3))
    restored = evaluator.restore(evaluator.state(model), ["a", "b"], "cpu")
    images = model.images([texture(50, 37)], 32)
    with torch.no_grad(), model.autocast():
        assert torch.is_autocast_enabled("cpu") == (precision == "bfloat16")
        first, second = (network(images)[0] for network in (model, restored))
    # Folding the norms changes where bfloat16 rounds, by a few of its 256 steps.
    tolerance = {"float32": 1e-4, "bfloat16": 0.05}[precision]
    assert (first - second).abs().max() < tolerance * first.abs().max()
    assert len(restored.predict(texture(50, 37)))


def test_every_efficientnet_has_weights_in_timm():
    for number in range(9):
        name = find_evaluator(f"fpn:efficientnet-b{number}").encoder()
        assert f"b{number}" in timm.get_pretrained_cfg(name).hf_hub_id


def test_the_dice_loss_squares_its_denominator():
    logits = torch.tensor([[0.8, 0.4, 0.5], [0.2, 0.6, 0.5]]).log()[None, :, None]
    expected = 1 - (2 * 0.8 / (0.64 + 0.16 + 1) + 2 * 0.6 / (0.04 + 0.36 + 1)) / 2
    assert dice_loss(logits, torch.tensor([[[0, 1, 255]]])).item() == pytest.approx(expected)


def test_an_interrupted_training_ends_as_an_unbroken_one(scenes, monkeypatch):
    class Stop(gapkit.Progress):
        def advance(self, task, done, total):
            if done == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    evaluator = find_evaluator("detector:test_resnet", random_weights("test_resnet"))
    whole = Course(["a"], *examples(*scenes), None, 64, 6, 2, 1e-2)
    with pytest.raises(KeyboardInterrupt):
        list(evaluator.fit(replace(whole, saved_state=Path("state.pt"), progress=Stop())))
    assert torch.load("state.pt")[0] == 3
    [resumed] = evaluator.fit(replace(whole, saved_state=Path("state.pt")))
    [unbroken] = evaluator.fit(whole)
    np.testing.assert_equal(resumed.arrays(), unbroken.arrays())


def test_a_users_own_evaluator_trains_and_predicts(scenes, blobs):
    model = gapkit.train(*scenes, evaluator=blobs, size=96).model
    with pytest.raises(GapkitError, match="needs the evaluator 'Blobs'"):
        gapkit.predict(model, scenes[1], "found")
    assert gapkit.predict(model, scenes[1], "found", evaluator=blobs).images == 40
    with pytest.raises(GapkitError, match="inside the input folder"):
        gapkit.predict(model, scenes[1], scenes[1] / "found", evaluator=blobs)


@pytest.mark.parametrize("how", ["folder", "weights", "whole"])
def test_a_users_smp_checkpoint_gives_its_own_masks(how):
    torch.manual_seed(0)
    model = smp.FPN("resnet18", encoder_weights=None, classes=3).eval()
    if how == "folder":
        model.save_pretrained("model")
    else:
        wrapped = {"state_dict": {f"net.{k}": v for k, v in model.state_dict().items()}}
        torch.save(model if how == "whole" else wrapped, "model")
    image = save("images/a.png", texture(96, 64))
    gapkit.predict("model", image, "found", evaluator="fpn:resnet18" if how == "weights" else None)
    scaled = (pixels(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    expected = model(torch.tensor(scaled).float().permute(2, 0, 1)[None])[0].argmax(0).numpy()
    assert len(np.unique(expected)) > 1
    assert (pixels("found/masks/a.png") == expected).mean() > 0.97


class Trap:
    def __reduce__(self):
        return os.mkdir, (str(Path("sprung").resolve()),)


def test_no_model_file_runs_code():
    save("images/a.png")
    torch.save({"model": Trap()}, "zipped.pt")
    torch.save({"ultralytics": 1, "model": Trap()}, "yolo.pt")
    save("plain.pt", pickle.dumps(Trap()))
    script = save("script.py", "import os; os.mkdir('sprung')")
    layers = {"nc": 1, "backbone": [[-1, 1, "Conv", [8, 3, 2]]], "head": []}
    yaml = layers | {"activation": "__import__('os').mkdir('sprung')"}
    for name, evaluator in (("named", f"{script}:Any"), ("yaml", "yolo")):
        save(name, checkpoint_bytes(({"yaml": yaml}, {}), evaluator, "boxes", ["a"], 64))
    for name in ("zipped.pt", "yolo.pt", "plain.pt", "named", "yaml"):
        with pytest.raises(GapkitError, match=name):
            gapkit.predict(name, "images", "found")
    assert not Path("sprung").exists()


SMALL_YOLO = """
nc: 1
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, C3k2, [32, False, 0.5]]
head:
  - [[3], 1, Detect, [nc]]
"""


def test_yolo_learns_to_detect_in_a_process_of_its_own(scenes):
    evaluator = f"yolo:{save('small.yaml', SMALL_YOLO)}"
    shutil.copytree(scenes[1], "test", ignore=shutil.ignore_patterns("0[0-2]*"))
    shutil.copytree(scenes[1], "real", ignore=shutil.ignore_patterns("03*"))
    before = tree("real")
    options = {"steps": 150, "learning_rate": 0.01, "size": 128}
    trained = gapkit.train(scenes[0], "real", test="test", evaluator=evaluator, **options)
    assert trained.scores["real"]["map50"] > 0.6
    gapkit.predict(trained.model, "test", "found")
    assert len(Path("found/labels/030.txt").read_text().splitlines()) >= 2
    assert gapkit.score(trained.model, "test").scores["map50"] == trained.scores["real"]["map50"]
    for name in ("yolo.onnx", "yolo.pt"):
        exported = gapkit.export(trained.model, name, check="test")
        assert exported.compared > 20 and exported.agreement > 0.97
    assert gapkit.score("yolo.pt", "test").scores["map50"] > 0.6
    shutil.copytree("real", "more")
    save("more/classes.txt", "fruit\napple\n")
    save("more/labels/000.txt", "1 0.5 0.5 0.1 0.1\n")
    options = {"steps": 1, "learning_rate": 1e-6, "classes": ["apple", "fruit"]}
    again = gapkit.train(scenes[0], "more", test="test", pretrained=trained.model, **options)
    assert again.scores["more"]["classes"]["fruit"]["map50"] > 0.6
    assert gapkit.predict(again.model, "test", "again").classes == ["apple", "fruit"]
    assert ("ultralytics" in sys.modules, tree("real")) == (False, before)


USERS_YOLO = """
import json, torch, ultralytics
model = ultralytics.YOLO("yolo11n.yaml")
torch.manual_seed(0)
for branch in model.model.model[-1].cv3:
    branch[-1].bias.data[:2] = torch.tensor([1.0, 0.5])
model.model.names = {n: {0: "Fruit"}.get(n, f"thing {n}") for n in range(80)}
model.save("best.pt")
[found] = ultralytics.YOLO("best.pt").predict("images/a.png", imgsz=96, conf=0.005, verbose=False)
print(json.dumps(found.boxes.xyxy.tolist()))
"""


def test_a_users_ultralytics_checkpoint_is_run_and_trained_from(scenes, tmp_path):
    save("images/a.png", texture(96, 64))
    offline = os.environ | {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", USERS_YOLO], env=offline, text=True)
    expected = json.loads(printed.splitlines()[-1])
    gapkit.predict("best.pt", "images", "found", size=96)
    written = json.loads(Path("found/detections.json").read_text())["annotations"]
    predicted = [np.reshape(box["bbox"], (2, 2)).cumsum(0).ravel() for box in written]
    assert expected
    assert np.allclose(predicted, expected, atol=0.5)

    options = {"arms": ["pretrained", "real"], "shots": 1, "episodes": 1, "steps": 2, "size": 64}
    result = gapkit.evaluate(*scenes, evaluator="yolo:best.pt", **options)
    assert ([row["arm"] for row in result.episodes], result.failed) == (["real", "pretrained"], [])
    # Its class branches keep their width for 80 classes, which the YAML alone does not give.
    trained = gapkit.train(scenes[0], evaluator="yolo:best.pt", steps=1, size=64)
    assert gapkit.predict(trained.model, "images", "again").images == 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_norms_are_folded_only_where_they_follow_their_convolution(norm_first):
    class Pair(Network):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(3, 3, 3), torch.nn.BatchNorm2d(3)
            self.norm.running_mean += 0.5

        def forward(self, images):
            return self.conv(self.norm(images)) if norm_first else self.norm(self.conv(images))

    network, images = Pair().eval(), torch.rand(1, 3, 9, 9)
    fused = folded(network)
    assert isinstance(fused.norm, torch.nn.BatchNorm2d) == norm_first
    assert torch.allclose(fused(images), network(images), atol=1e-5)
