"""The tutorial's commands, as written but with a small backbone and a quick evaluator."""

import re
import shlex
import subprocess
from pathlib import Path

import gapkit
from gapkit.demo import make_scenes

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def test_the_tutorial_leads_from_renders_to_a_scored_model(run, small, blobs):
    make_scenes(Path(), renders=24)
    evaluator = ["--evaluator", blobs]
    options = {"measure": small, "search": [*small, "--rounds", "1"]}
    options |= {"evaluate": evaluator, "train": evaluator, "predict": evaluator}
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
    written = gapkit.inspect("coco-set")
    assert (written.labelled, written.formats, written.classes) == (96, ["coco"], ["fruit"])
