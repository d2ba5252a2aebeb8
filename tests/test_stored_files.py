"""What release 0.1.0 wrote must open, and give what it gave then. Never regenerate `stored/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
import timm
from helpers import STORED, pixels, save
from optuna.storages.journal import JournalFileBackend, JournalStorage
from ruamel.yaml import YAML
from safetensors.torch import save_file

import gapkit
from gapkit.episodes.runner import finished


@pytest.fixture(autouse=True)
def a_copy_to_work_in(own_cache_and_working_folder, monkeypatch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    monkeypatch.setenv("GAPKIT_PRECISION", "float32")


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def rows(path):
    return np.array(Path(path).read_text().split(), float)


def assert_same_images(folder, expected, levels):
    assert names(folder) == names(expected)
    for name in names(expected):
        difference = pixels(f"{folder}/{name}").astype(int) - pixels(f"{expected}/{name}")
        assert np.abs(difference).max() <= levels


def assert_same_labels(folder, expected, tolerance):
    assert names(folder) == names(expected)
    for name in names(expected):
        assert rows(f"{folder}/{name}") == pytest.approx(rows(f"{expected}/{name}"), abs=tolerance)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_recipe_gives_the_same_images_and_labels(version):
    path = Path(f"recipes/{version}.yaml")
    assert gapkit.Recipe.load(path).to_dict() == YAML().load(path)
    gapkit.apply(path, "renders", "out", device="cpu")
    # One level, for processors that round differently.
    assert_same_images("out/images", f"expected/applied/{version}/images", 1)
    assert_same_labels("out/labels", f"expected/applied/{version}/labels", 1e-5)


def test_a_detector_gives_the_same_boxes():
    gapkit.predict("detector", "renders", "out", device="cpu")
    assert_same_labels("out/labels", "expected/predicted/detector/labels", 1e-3)


def test_a_segmenter_gives_the_same_masks():
    gapkit.predict("segmenter", "renders", "out", device="cpu")
    for name in names("expected/predicted/segmenter/masks"):
        expected = pixels(f"expected/predicted/segmenter/masks/{name}")
        assert (pixels(f"out/masks/{name}") != expected).sum() <= 1 < expected.sum()


def test_a_translator_gives_the_same_frames():
    for name in names("renders/images"):
        degrees = pixels(f"renders/images/{name}")[..., 0].astype("f") / 10 + 15
        save(Path("thermal", name).with_suffix(".tif"), degrees)
    save_file(timm.create_model("test_resnet").state_dict(), "fid.safetensors")
    options = {"backbone": "test_resnet", "weights": "fid.safetensors", "device": "cpu"}
    gapkit.translate("renders/images", "thermal", "out", model="translator", **options)
    assert_same_images("out/images", "expected/translated/images", 2)


@pytest.mark.parametrize("folder", ["search", "evaluation"])
def test_a_report_is_drawn_again_whole(folder):
    stored = json.loads(Path(folder, "report.json").read_text())
    page = gapkit.report(folder).read_text()
    assert json.loads(Path(folder, "report.json").read_text()).items() >= stored.items()
    assert all(section["title"] in page for section in stored["sections"])


def test_episodes_hold_the_scores_of_their_results():
    keys = [path.stem for path in Path("evaluation/episodes").iterdir()]
    read = finished(keys, Path("evaluation/episodes")).values()
    rows = json.loads(Path("evaluation/results.json").read_text())["episodes"]
    assert sorted((one.facts["seconds"], one.scores[""].headline) for one in read) == sorted(
        (row["seconds"], row["map50"]) for row in rows
    )


def test_a_search_folder_serves_the_next_commands(run, blobs, tiny):
    save("gapkit-runs/manifest.json", Path("manifest.json").read_text())
    trained = json.loads(run("train", "--evaluator", blobs, "--json")[1])
    assert (trained["settings"]["real_images"], [*trained["scores"]]) == (4, ["photos"])
    with pytest.raises(gapkit.GapkitError, match="searched on the test image"):
        gapkit.train("renders", "test", test="photos", recipe="search", evaluator=blobs)

    [journal] = Path("search/studies").glob("*/optuna.log")
    options = {"size": 64, "rounds": 1, "trials": 0, "stages": ["exposure"]}
    found = gapkit.search("renders", "photos", test="test", out="search", **options, **tiny)
    assert found.recipe_path == Path("search/recipe.yaml")
    storage = JournalStorage(JournalFileBackend(str(journal)))
    assert len(optuna.load_study(study_name=None, storage=storage).trials) == 4
