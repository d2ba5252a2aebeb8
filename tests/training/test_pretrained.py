import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import STORED, examples, pixels, save
from safetensors.torch import save_file

import gapkit
from gapkit import Course, GapkitError
from gapkit.models.checkpoint import StoredModel
from gapkit.models.evaluator import find_evaluator


def test_fine_tuning_keeps_the_models_network_size_and_accuracy(run):
    words = ["--pretrained", STORED / "detector", "--steps", 1, "--lr", 1e-6, "--json"]
    shutil.copytree(STORED / "renders", "test")
    trained = json.loads(
        run("train", STORED / "photos", STORED / "test", "--test", "test", *words)[1]
    )
    assert trained["settings"]["size"] == 64
    # The stored model scores 0.70.
    assert [scores["map50"] > 0.68 for scores in trained["scores"].values()] == [True]


@pytest.mark.parametrize("name", ["detector", "segmenter"])
def test_classes_are_matched_by_name(name, monkeypatch):
    monkeypatch.setenv("GAPKIT_PRECISION", "float32")
    stored = StoredModel.read(STORED / name / "model.safetensors")
    evaluator, first = find_evaluator(name, stored.path), int(name == "segmenter")
    classes = ["soil"] * first + ["apple", "FRUIT", "weed"]
    old = evaluator.restore(stored.state(), stored.classes, "cpu")
    [new] = evaluator.fit(Course(classes, [], [], None, 64, 0, 2, 1e-3))
    images = old.images([pixels(STORED / "renders/images/0.png")])
    before, after = (network(images)[0].squeeze(0) for network in (old, new))
    assert len(after) == len(classes)
    assert torch.allclose(after[first + 1], before[first], atol=1e-3)
    assert after[first].max() < 0 < after[first + 1].max()


def test_another_network_is_refused():
    with pytest.raises(
        GapkitError, match="it is a detector:test_efficientnet model, not detector:res"
    ):
        gapkit.train(
            STORED / "renders", evaluator="detector:resnet18", pretrained=STORED / "detector"
        )


def test_a_model_is_never_tested_on_its_training_images(blobs):
    first = gapkit.train(STORED / "renders", STORED / "photos", evaluator=blobs, size=64).model
    assert b"0.png" not in first.read_bytes()
    options = {"evaluator": blobs, "pretrained": first, "test": STORED / "photos"}
    for command in (gapkit.train, gapkit.evaluate):
        with pytest.raises(GapkitError, match=r"\.png is also in the training of .*model"):
            command(STORED / "renders", STORED / "test", **options)


@pytest.mark.parametrize(
    ("backbone", "lacking"),
    [
        ("test_efficientnet", "conv_stem.weight"),
        ("test_resnet", "bn1.running_var"),
        ("test_vit", "cls_token"),
        ("test_vit", "blocks.2.norm1.bias"),
    ],
)
def test_weights_that_leave_part_of_a_backbone_unloaded_are_refused(backbone, lacking):
    state = timm.create_model(backbone).state_dict()
    del state[lacking]
    save_file(state, path := Path("part.safetensors"))
    refusal = pytest.raises(GapkitError, match=r"part\.safetensors: not weights for")
    with refusal:
        gapkit.select(STORED / "photos", shots=1, backbone=backbone, weights=path)
    for name in ["detector"] + ["fpn"] * (backbone != "test_vit"):
        with refusal:
            list(find_evaluator(f"{name}:{backbone}", path).fit(zero_step_course()))


def zero_step_course():
    return Course(["a", "b"], examples(STORED / "renders")[0], [], None, 64, 0, 2, 1e-3)


def test_a_gapkit_model_is_no_embedding_backbone():
    weights = STORED / "detector/model.safetensors"
    with pytest.raises(GapkitError, match="not weights for test_efficientnet"):
        gapkit.select(STORED / "photos", shots=1, backbone="test_efficientnet", weights=weights)


@pytest.mark.parametrize(
    "backbone", ["swin_tiny_patch4_window7_224", "deit_tiny_patch16_224", "eva02_tiny_patch14_224"]
)
def test_transformers_detect_at_any_size(backbone):
    save_file(timm.create_model(backbone).state_dict(), path := Path("all.safetensors"))
    evaluator = find_evaluator(f"detector:{backbone}", path)
    [model] = evaluator.fit(replace(zero_step_course(), steps=1))
    restored = evaluator.restore(evaluator.state(model), ["a", "b"], "cpu")
    assert len(restored.predict(np.zeros((37, 70, 3), np.uint8)))


@pytest.mark.parametrize("name", ["detector:maxvit_pico_rw_256", "fpn:test_vit"])
def test_a_backbone_of_one_size_is_refused_in_one_line(name):
    with pytest.raises(
        GapkitError, match=r"^\w+ cannot take images of any size .* another backbone$"
    ):
        list(find_evaluator(name).fit(zero_step_course()))


@pytest.mark.parametrize(
    ("version", "settings", "cause"),
    [
        ("8.3.220", None, "8.3.220 may run code"),
        ("9.0.0", "ONLINE = SAFE_LOAD = True", "not offline"),
    ],
)
def test_an_ultralytics_that_is_not_safe_is_never_used(version, settings, cause):
    on_import = "" if settings else "open('imported', 'w')"
    save("ultralytics/__init__.py", f'__version__ = "{version}"\n{on_import}')
    save("ultralytics/utils.py", settings or "")
    torch.save({"ultralytics": 1}, "best.pt")
    words = ["predict", "best.pt", STORED / "photos", "--out", "out"]
    ended = subprocess.run([sys.executable, "-m", "gapkit", *words], capture_output=True, text=True)
    assert ended.returncode == 1
    assert cause in ended.stderr.splitlines()[-1]
    assert not Path("imported").exists()
