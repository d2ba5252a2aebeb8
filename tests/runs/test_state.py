"""State that one command leaves behind must never make the next one wrong."""

import json
import os
import shutil
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import STORED, save
from PIL import Image

import gapkit
from gapkit import GapkitError
from gapkit.runs.files import fingerprint

QUICK = {"rounds": 1, "trials": 0, "stages": ["exposure"], "size": 64}


@pytest.fixture
def sets():
    for name in ("renders", "photos", "test"):
        shutil.copytree(STORED / name, name)
    save("other/a.png")


@pytest.mark.parametrize("measured", ["test", "other", "photos"])
def test_measure_changes_nothing_for_a_bare_train(sets, run, small, blobs, measured):
    search = ["--stages", "exposure", "--rounds", 1, "--trials", 0]
    run("search", "renders", "photos", "--test", "test", *search, *small)
    assert run("measure", "renders", measured, *small)[0] == 0
    _, stdout, stderr = run("train", "--evaluator", blobs, "--json")
    assert "Taking renders photos --test test" in stderr and "Taking the recipe" in stderr
    assert json.loads(stdout)["settings"]["real_images"] == 4
    taken = "other" if measured == "other" else "photos --test test"
    assert f"Taking renders {taken} from" in run("search", *search)[2]


def test_a_recipe_carries_the_record_of_its_search(sets, tiny, blobs, run):
    found = gapkit.search("renders", "photos", **QUICK | {"stages": ["scale"]}, **tiny)
    gapkit.Recipe.load(found.recipe_path).save("copy.yaml")
    Image.open("photos/images/2.png").resize((80, 80)).save("test/images/9.jpg", quality=95)
    save("test/labels/9.txt", "")
    for gone in (found.run, "photos", os.environ["GAPKIT_CACHE"]):
        shutil.rmtree(gone)
    options = {"test": "test", "evaluator": blobs}
    with pytest.raises(GapkitError, match=r"searched on the test image .*9\.jpg as 2\.png"):
        gapkit.train("renders", "other", recipe="copy.yaml", **options)
    words = ["renders", "other", "--test", "test", "--evaluator", blobs]
    assert "cannot be checked" in run("train", *words, "--recipe", STORED / "recipes/1.yaml")[2]


def test_a_copied_recipe_is_evaluated_on_what_its_search_held_out(scenes, tiny, blobs):
    shutil.copytree(scenes[1], "real", ignore=shutil.ignore_patterns("0[23]?.*"))
    found = gapkit.search(scenes[0], "real", **QUICK, **tiny)
    held = json.loads((found.run / "split.json").read_text())["folders"][1]["held_out"]
    result = gapkit.evaluate(
        scenes[0], "real", recipe=found.recipe, evaluator=blobs, shots=1, episodes=1
    )
    assert result.settings["test_images"]["real"] == [sorted(Path(name).stem for name in held)]

    stored = json.loads(gapkit.report(found).with_name("report.json").read_text())
    rows = [s["data"]["rows"] for s in stored["sections"] if s["kind"] == "pictures"]
    shown = {picture["caption"] for row in (rows[0]["real"], rows[1][""]) for picture in row}
    assert len(shown) >= 6 and not shown & {Path(name).name for name in held}


def test_measure_advises_on_no_test_image(sets, tiny):
    shutil.move("test", "photos/valid")
    for folder, advised in (("photos", 4), ("photos/valid/images", 0)):
        page = gapkit.report(gapkit.measure("renders", folder, size=48, **tiny))
        sections = json.loads(page.with_name("report.json").read_text())["sections"]
        assert sum(len(s["data"]["rows"][""]) for s in sections if "worst" in s["title"]) == advised


def test_predict_takes_the_model_that_train_last_wrote(sets, blobs):
    old = gapkit.train("renders", evaluator=blobs, size=64, out="model").model.read_bytes()
    shutil.rmtree("model/studies")
    save("renders/classes.txt", "new\n")
    gapkit.train("renders", evaluator=blobs, size=64, out="model")
    assert gapkit.predict("model", "photos", "found", evaluator=blobs).classes == ["new"]
    assert json.loads(Path("model/result.json").read_text())["classes"] == ["new"]
    assert Path("model/model-old-1.safetensors").read_bytes() == old

    script = Path(blobs.partition(":")[0]).read_text().replace("0.6", "0.9")
    with pytest.raises(GapkitError, match="already holds files"):
        gapkit.predict("model", "photos", "found", evaluator=f"{save('own.py', script)}:Blobs")


def test_the_seed_reaches_the_automatic_search(sets, monkeypatch, blobs):
    def search(*_, seed, **options):
        raise GapkitError(f"seed {seed}")

    monkeypatch.setattr("gapkit.episodes.recipes.search", search)
    with pytest.raises(GapkitError, match="seed 7"):
        gapkit.evaluate("renders", "photos", test="test", evaluator=blobs, shots=1, seed=7)


def test_job_keys_hash_values_and_not_names():
    first, second = (make_dataclass(name, [name.lower()]) for name in ("Old", "New"))
    long = np.zeros(5000)
    assert fingerprint(first(long)) == fingerprint(second(long))
    assert fingerprint(long) != fingerprint(np.eye(5000)[2500])
    with pytest.raises(TypeError):
        fingerprint(object())
