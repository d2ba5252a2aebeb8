import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, STORED, save, tree

import gapkit
from gapkit.features.feature_set import TERMS
from gapkit.searches.space import Space

PROGRAM = [sys.executable, "-m", "gapkit"]


def test_the_commands_follow_one_another(run, scenes, small):
    typed = f"{scenes[1]}/"
    status, out, _ = run("measure", scenes[0], typed, *small, "--json")
    assert status == 0
    assert set(TERMS) < json.loads(out)["domains"][typed].keys()

    status, out, err = run(
        "search", "--objective", "gap", "--stages", "--rounds", 2, "--trials", 1, "--json"
    )
    found = json.loads(out)
    assert f"Taking {scenes[0]} {typed}" in err
    assert "photographs: jpeg" in err
    assert found["after"]["gap"] < found["before"]["gap"]

    status, out, _ = run("search", "--rounds", 1, "--stages", "exposure", "blur", "--trials", 1)
    assert "Gap on held-out images" in out
    assert len(list(Path("gapkit-runs").glob("search-*/recipe.yaml"))) == 2

    status, out, _ = run("apply", found["recipe"], scenes[0], "--out", "set", "--copies", 2)
    assert out == "Wrote 80 images to set, 80 with labels.\n"
    status, out, _ = run("measure", "--recipe", found["recipe"])
    assert f"Gap to {typed}" in out


def test_folders_may_follow_stages(run, scenes, small):
    _, out, _ = run("search", "--stages", "exposure", *scenes, *small, "--rounds", 1, "--json")
    assert [row["stage"] for row in json.loads(out)["stages"]] == ["start", "fit", "exposure"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("measure", "name the folders"),
        ("measure gone real", "gone: no such folder"),
        ("measure real empty", "empty: no images"),
        ("measure real", "at least one folder of real images"),
        ("measure real real --size 0", "size must lie between"),
        ("measure real real --device tpu", "device 'tpu' is not available"),
        ("search real real --stages blurr", "did you mean 'blur'"),
        ("search real real --method grid", "unknown method"),
        ("search real real --out real/run", "inside the input folder"),
        ("search real real --test real real", "one test folder for each"),
        ("apply gone.yaml real --out out", "gone.yaml: No such file"),
        ("apply typo.yaml real --out out", "typo.yaml: unknown key 'sise'"),
    ],
)
def test_bad_input_is_one_line(run, words, cause):
    save("real/a.png")
    save("typo.yaml", "version: 1\nsise: 416")
    Path("empty").mkdir()
    message, out, _ = run(*words.split())
    assert cause in message
    assert ("\n" in message, out) == (False, "")


def test_a_class_name_that_the_terminal_cannot_encode_is_escaped(scenes):
    shutil.copytree(scenes[0], "set")
    save("set/classes.txt", "épi")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\xe9pi" in subprocess.check_output([*PROGRAM, "inspect", "set"], env=ascii_only)


def test_weights_that_cannot_be_fetched_are_one_line(scenes, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    ended = subprocess.run([*PROGRAM, "measure", *scenes], env=offline, capture_output=True)
    assert ended.returncode == 1
    *summaries, error = ended.stderr.decode().splitlines()
    assert all(line.startswith((*map(str, scenes), " ", "[")) for line in summaries)
    assert error.startswith("gapkit: cannot fetch the weights")


def test_nothing_is_written_when_run_from_inside_an_input(
    run, scenes, small, monkeypatch, tmp_path
):
    monkeypatch.chdir(shutil.copytree(scenes[0], tmp_path / "renders"))
    assert run("measure", ".", scenes[1], *small)[0] == 0
    assert tree(".") == tree(scenes[0])


def test_help_and_a_cached_measure_do_not_import_torch(run, scenes, small):
    run("measure", *scenes, *small)
    for words in (["--help"], ["search", "--help"], ["measure"]):
        command = [sys.executable, "-X", "importtime", "-m", "gapkit", *words]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert " typer\n" in imports
        assert " torch\n" not in imports


def test_the_demo_closes_most_of_the_gap(run, tiny):
    assert run("demo", "--backbone", tiny["backbone"], "--weights", tiny["weights"])[0] == 0
    result = json.loads(Path("gapkit-demo/run/result.json").read_text())
    assert result["after"]["gap"] < result["before"]["gap"] / 3
    assert len(list(Path("gapkit-demo/training-set/labels").iterdir())) == 64


def test_the_examples_in_the_docs_run(scenes, tiny, blobs, monkeypatch):
    for folder in scenes:
        Path(folder.name).symlink_to(folder)
    quick = {"size": 48, "rounds": 1, "trials": 0, "objective": "gap"} | tiny
    monkeypatch.setattr(gapkit, "measure", partial(gapkit.measure, size=48, **tiny))
    monkeypatch.setattr(gapkit, "search", partial(gapkit.search, **quick))
    Path("test").symlink_to(STORED / "test")
    shutil.copy(scenes[1] / "images/000.jpg", "photograph.jpg")
    for name in ("evaluate", "train", "predict", "score", "load_model"):
        monkeypatch.setattr(gapkit, name, partial(getattr(gapkit, name), evaluator=blobs))

    def blocks(page, language):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        return "\n".join(re.findall(f"(?s)```{language}\n(.*?)```", text))

    exec(blocks("python.md", "python"), names := {})
    assert (names["applied"].images, names["recipe"].size) == (80, 640)
    assert "day" in gapkit.Recipe.load(save("r.yaml", blocks("recipes.md", "yaml"))).cameras
    assert "light" in Space.load(save("s.yaml", blocks("searching.md", "yaml"))).families
