import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import pixels, save, tree
from optuna import load_study
from PIL import Image

import gapkit
from gapkit import GapkitError, Progress, Recipe
from gapkit.augment.camera.camera import Camera
from gapkit.formats.images.encoding import through_jpeg
from gapkit.searches.compression import jpeg_quality
from gapkit.searches.patch_grid import PatchGrid, whole_statistics
from gapkit.searches.study import open_journal


@pytest.fixture
def quick(tiny):
    return tiny | {
        "objective": "gap",
        "size": 48,
        "rounds": 2,
        "trials": 2,
        "stages": ["exposure", "noise"],
    }


class Interrupt(Progress):
    def __init__(self, task, done):
        self.at = task, done

    def advance(self, task, done, total):
        if (task, done) == self.at:
            raise KeyboardInterrupt


def searched_names(result):
    real = json.loads((result.run / "split.json").read_text())["folders"][1]
    return [{Path(path).name for path in real[side]} for side in ("searched", "held_out")]


def test_a_known_camera_is_found_again(scenes, tiny, tmp_path):
    stages = {"exposure": {"stops": [0.6, 1.2]}, "blur": {"sigma_px": [0.7, 1]}}
    stages |= {"saturation": {"gain": [0.5, 0.7]}, "noise": {"shot": [0.02, 0.04]}}
    known = Recipe({"known": Camera.from_dict({"stages": stages})}, 96)
    gapkit.apply(known, scenes[0], tmp_path / "real", seed=1)
    options = tiny | {"objective": "gap", "size": 96, "rounds": 14, "trials": 1}
    found = gapkit.search(scenes[0], tmp_path / "real", **options)
    assert found.held_out
    assert found.before.gap > 3 * found.after.gap
    result = gapkit.measure(scenes[0], tmp_path / "real", recipe=found.recipe_path, **tiny)
    assert result.gap < 1.5 * result.floor


def test_patch_grids_track_the_statistics_of_whole_images(scenes):
    cpu = torch.device("cpu")
    paths = sorted((scenes[0] / "images").iterdir())[: PatchGrid.BATCH]
    renders = [(pixels(path), path.stem) for path in paths]
    near, moved = (
        Camera.from_dict({"stages": {"blur": {"sigma_px": v}, "exposure": {"stops": v}}})
        for v in (0.5, 0.6)
    )
    [grids] = PatchGrid.batches(renders, near, whole_statistics(renders, near, cpu), cpu)
    ratios = grids.apply_camera_batch(moved)[1].numpy() / whole_statistics(renders, moved, cpu)
    assert np.abs(ratios - 1).mean(0).max() < 0.02


def test_named_stages_alone_are_searched_and_the_loss_never_rises(scenes, quick):
    found = gapkit.search(*scenes, **quick)
    assert set(found.recipe.cameras["photographs"].stages) == {"auto_exposure", "exposure", "noise"}
    assert [step.stage for step in found.stages] == ["start", "fit", "exposure", "noise"]
    losses = [step.loss for step in found.stages]
    assert losses == sorted(losses, reverse=True)
    assert Recipe.load(found.recipe_path) == found.recipe


def test_each_domain_gets_the_camera_it_would_get_alone(scenes, quick, tmp_path):
    dark = Recipe({"dark": Camera.from_dict({"stages": {"exposure": {"stops": -2}}})}, 48)
    night = gapkit.apply(dark, scenes[0], tmp_path / "night").out
    both = gapkit.search(scenes[0], night, scenes[1], **quick).recipe.cameras
    assert both["photographs"] == gapkit.search(*scenes, **quick).recipe.cameras["photographs"]
    assert both["night"] != both["photographs"]


def test_the_random_method_shares_one_camera(scenes, quick):
    found = gapkit.search(*scenes, scenes[1] / "images", method="random", **quick | {"trials": 8})
    assert list(found.recipe.cameras) == ["shared"]
    assert found.stages[-1].loss < found.stages[0].loss


@pytest.mark.parametrize(
    ("method", "task", "done"),
    [("random", "trials", 5), ("gradient", "fitting", 1), ("gradient", "trials", 3)],
)
def test_a_resumed_search_ends_as_an_unbroken_one(scenes, quick, monkeypatch, method, task, done):
    options = quick | {"method": method, "trials": 5}
    unbroken = gapkit.search(*scenes, out="unbroken", **options)
    monkeypatch.setenv("GAPKIT_WORKERS", "3")
    with pytest.raises(KeyboardInterrupt):
        gapkit.search(*scenes, out="run", progress=Interrupt(task, done), **options)
    [journal] = Path("run").glob("studies/*/optuna.log")
    journal.write_bytes(journal.read_bytes() + b'{"op_code":4,"wor')
    resumed = gapkit.search(*scenes, out="run", **options)
    assert (resumed.recipe, resumed.stages) == (unbroken.recipe, unbroken.stages)
    trials = load_study(study_name=None, storage=open_journal(journal)).trials
    drawn = [str(trial.params) for trial in trials if trial.params]
    assert len(set(drawn)) == len(drawn) == 10


def test_held_out_images_do_not_shape_the_recipe(scenes, quick, tmp_path):
    first = gapkit.search(*scenes, **quick)
    searched, held_out = searched_names(first)
    assert (len(searched | held_out), searched & held_out) == (40, set())
    assert 8 <= len(held_out) <= 10
    rest = tmp_path / "photographs"
    shutil.copytree(scenes[1] / "images", rest, ignore=lambda *_: held_out)
    second = gapkit.search(scenes[0], rest, test=scenes[0], out="second", **quick)
    assert second.recipe == first.recipe
    assert second.after.gap != first.after.gap


def test_a_test_image_is_held_out_under_another_name_and_size(scenes, quick, tmp_path):
    save(tmp_path / "test/x.webp", Image.open(scenes[1] / "images/007.jpg").resize((150, 150)))
    searched, held_out = searched_names(gapkit.search(*scenes, test=tmp_path / "test", **quick))
    assert (len(searched), held_out) == (39, {"x.webp"})
    assert "007.jpg" not in searched
    with pytest.raises(GapkitError, match="every image is a test image"):
        gapkit.search(*scenes, test=scenes[1], **quick)


def test_a_datasets_own_test_folders_are_held_out(scenes, quick, tmp_path):
    folders = ["train/images", "test_plot_3", "Valid/images", "images/test2017"]
    for number, folder in enumerate(folders):
        name = f"00{number}.jpg"
        save(tmp_path / "real" / folder / name, (scenes[1] / "images" / name).read_bytes())
    found = gapkit.search(scenes[0], tmp_path / "real", **quick)
    assert searched_names(found) == [{"000.jpg", "001.jpg"}, {"002.jpg", "003.jpg"}]


def test_one_unlabelled_photograph_and_exr_renders_are_enough(scenes, quick, tmp_path):
    for path in sorted((scenes[0] / "images").iterdir())[:6]:
        save(tmp_path / f"exr/{path.stem}.exr", (pixels(path) / 255) ** 2.2 * 300)
    save(tmp_path / "real/a.jpg", pixels(scenes[1] / "images/000.jpg") // 2)
    save(tmp_path / "real/broken.jpg", b"\xff\xd8 no")
    found = gapkit.search(tmp_path / "exr", tmp_path / "real", **quick | {"rounds": 6})
    assert (found.recipe.linear, found.held_out, len(found.skipped)) == (True, False, 1)
    assert found.after.gap < found.before.gap


def test_an_edited_recipe_is_never_overwritten(scenes, quick):
    before = tree(scenes[0].parent)
    first = gapkit.search(*scenes, out="run", **quick)
    second = gapkit.search(*scenes, out="run", seed=1, **quick)
    assert second.recipe_path == first.recipe_path
    assert Recipe.load(second.recipe_path) == second.recipe != first.recipe
    edited = save(first.recipe_path, first.recipe_path.read_text() + "# mine\n").read_text()
    third = gapkit.search(*scenes, out="run", **quick)
    assert first.recipe_path.read_text() == edited
    assert Recipe.load(third.recipe_path) == first.recipe
    assert tree(scenes[0].parent) == before


def test_a_users_space_bounds_the_search(scenes, tiny, tmp_path):
    text = "mine:\n  exposure: {stops: [0.1, 0.3]}\n  gamma: {exponent: 0.9}\n"
    space = save(tmp_path / "space.yaml", text)
    bright = Recipe({"bright": Camera.from_dict({"stages": {"exposure": {"stops": 1}}})}, 48)
    real = gapkit.apply(bright, scenes[0], tmp_path / "bright").out
    found = gapkit.search(scenes[0], real, space=space, objective="gap", size=48, rounds=8, **tiny)
    stages = found.recipe.cameras["bright"].stages
    assert stages["exposure"].ranges["stops"] == pytest.approx((0.3, 0.3), abs=0.03)
    assert max(stages["exposure"].ranges["stops"]) <= 0.3
    assert stages["gamma"].ranges == {"exponent": (0.9, 0.9)}


@pytest.mark.parametrize("quality", [None, 35, 60, 85])
def test_jpeg_quality_is_read_off_the_pixels(scenes, quality):
    picture = pixels(scenes[0] / "images/000.png").copy()
    assert jpeg_quality(through_jpeg(picture, quality) if quality else picture) == quality
