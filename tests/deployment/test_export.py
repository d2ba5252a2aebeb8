import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import ROOT, STORED, pixels, save
from painted import Rectangles, stored

import gapkit
from gapkit.annotations.categories import Category
from gapkit.deployment import onnx_graph
from gapkit.deployment.export import _export
from gapkit.deployment.export_check import agreement
from gapkit.models.builtin import Detector
from gapkit.models.checkpoint import Checkpoint, checkpoint_bytes
from gapkit.models.networks.two_stage import CropClassifier, TwoStageDetector
from gapkit.runs.progress import SILENT


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setenv("GAPKIT_PRECISION", "float32")


def compared(model, graph, picture):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    first, *rest = session.run(None, {"image": picture})
    return agreement(model.predict(picture), gapkit.Boxes.of(first, *rest[::-1]) if rest else first)


@pytest.mark.parametrize("name", ["detector", "segmenter"])
def test_the_graph_agrees_at_any_size_whole_and_in_tiles(name, scenes):
    picture, parts = pixels(scenes[0] / "images/000.png"), {}
    for tile in (False, True):
        model = gapkit.load_model(STORED / name, confidence=0, size=64, tile=tile)
        parts = parts or {"Network": onnx_graph.traced(model.loaded.model)}
        onnx.checker.check_model(graph := onnx_graph.whole_graph(model, parts), full_check=True)
        for height, width in [(192, 150), (40, 192), (30, 21)]:
            flags = compared(model, graph, picture[:height, :width].copy())
            assert len(flags) and flags.mean() > 0.97
        assert compared(model, graph, picture[:1, :1].copy()).all()


def test_a_second_stage_and_the_users_class_numbers_are_in_the_graph(scenes):
    torch.manual_seed(0)
    stored_model, names = Checkpoint(STORED / "detector", None).stored, ["a", "b", "c"]
    detector = Detector()._rebuild(stored_model.state(), ["fruit"], "cpu")
    detector.keep_classes([0, 0, 0])
    torch.nn.init.normal_((classifier := CropClassifier("test_vit", 3)).probe.weight, std=0.5)
    state = Detector().state(TwoStageDetector(detector, classifier))
    listed = list(map(Category, names, [4, 0, 2]))
    save(
        "two.safetensors",
        checkpoint_bytes(state, "detector", "boxes", names, 96, categories=listed),
    )
    exported = gapkit.export("two.safetensors", "two.onnx", check=scenes[0] / "images/000.png")
    assert exported.compared > 50 and exported.agreement > 0.97
    session = onnxruntime.InferenceSession("two.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[4] == "a"
    assert {*session.run(["classes"], {"image": pixels(scenes[0] / "images/000.png")})[0]} == {
        0,
        2,
        4,
    }


def test_the_manuals_script_runs_it_without_torch(run):
    status, out, _ = run("export", STORED / "detector", "--format", "onnx", "--out", "model.onnx")
    assert not status and "agrees with gapkit" in out
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    manual = (ROOT / "docs/deploying.md").read_text("utf-8")
    [script] = [s for s in re.findall(r"(?s)```python\n(.*?)```", manual) if "onnxruntime" in s]
    image = shutil.copy(STORED / "renders/images/0.png", "photograph.jpg")
    script += "import sys; assert 'torch' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.count("fruit") == len(gapkit.load_model(STORED / "detector").predict(image)) > 0


def test_an_export_that_disagrees_is_refused(monkeypatch):
    def shifted(model):
        return b"", lambda picture: model.predict(picture).moved(shift=3)

    monkeypatch.setattr("gapkit.deployment.export._to_onnx", shifted)
    monkeypatch.setattr("logging.disable", lambda level: None)
    with pytest.raises(gapkit.GapkitError, match=r"agrees with it on only .* nothing was written"):
        _export(Checkpoint(STORED / "detector", None), "onnx", [], SILENT)


def test_what_cannot_be_exported_is_named():
    for model, out, format, cause in [
        (STORED / "detector", "m.pt", None, "only a YOLO exports to ultralytics"),
        (STORED / "detector", "m.pt", "onnx", "suffix of another format"),
        (STORED / "detector", "m.tflite", None, "unknown format 'tflite'"),
        (STORED / "detector", ".", "onnx", "is a folder"),
        (stored(Rectangles())["model"], "m.onnx", None, "built-in evaluators"),
    ]:
        with pytest.raises(gapkit.GapkitError, match=cause):
            gapkit.export(model, out, format=format)


def test_boxes_agree_only_in_class_place_and_confidence():
    ours = gapkit.Boxes.of([[0, 0, 10, 10]], [0], [0.5])
    others = [ours, ours.moved(shift=1), ours[:0]]
    others += [gapkit.Boxes.of(ours.corners, *rest) for rest in ([1, 0.5], [0, 0.6])]
    assert [agreement(ours, theirs).all() for theirs in others] == [True] + [False] * 4
    assert agreement(np.eye(2), np.ones((2, 2))).mean() == 0.5
