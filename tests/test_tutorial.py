"""The tutorial's commands, as written but with a small backbone and short trainings."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
from helpers import pixels

import gapkit
from gapkit.demo import make_scenes

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def test_the_tutorial_leads_from_renders_to_counts_and_an_onnx_file(run, small, blobs):
    make_scenes(Path(), renders=24)
    evaluator = ["--evaluator", blobs]
    options = {"measure": small, "search": [*small, "--rounds", "1"]}
    options |= {"evaluate": evaluator, "train": ["--steps", "80"]}
    _demo, *blocks = re.findall(r"(?s)```console\n(.*?)```", TUTORIAL.read_text("utf-8"))
    printed = {}
    for program, *words in map(shlex.split, "".join(blocks).splitlines()):
        if program == "gapkit":
            code, printed[words[0]], errors = run(*words, *options.get(words[0], []))
            assert not code, errors
        else:
            subprocess.run(" ".join([program, *words]), shell=True, check=True)
    assert "mAP50" in printed["train"] and "95% interval" in printed["evaluate"]
    assert len(list(Path("predictions/labels").iterdir())) == 10
    counts = np.loadtxt("predictions/counts.csv", int, delimiter=",", skiprows=1, usecols=2)
    labelled = [
        len(path.read_text().splitlines()) for path in sorted(Path("test/labels").iterdir())
    ]
    assert np.abs(counts - labelled).mean() < 1 and Path("model/report.html").exists()
    image = {"image": pixels("test/images/040.jpg")}
    [scores] = onnxruntime.InferenceSession("model.onnx").run(["scores"], image)
    assert abs((scores >= 0.25).sum() - counts[0]) <= 1
    written = gapkit.inspect("coco-set")
    assert (written.labelled, written.formats, written.classes) == (96, ["coco"], ["fruit"])
