import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import ot
import pytest
import timm
import torch
from helpers import save, texture
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import wasserstein_distance

import gapkit
from gapkit import Camera, GapkitError, Recipe
from gapkit.features import backbone
from gapkit.features.feature_set import TERMS, Features
from gapkit.features.statistics import picture_statistics
from gapkit.gap.distances import compare, interval, wasserstein

CPU = torch.device("cpu")
SAMPLES = arrays(float, st.tuples(st.integers(1, 30), st.just(2)), elements=st.floats(-99, 99))


def subset(folder, to, count):
    to.mkdir()
    for path in sorted(folder.iterdir())[:count]:
        shutil.copy(path, to)
    return to


@given(SAMPLES, SAMPLES)
def test_wasserstein_agrees_with_scipy_and_pot(first, second):
    ours = wasserstein(first, second)
    scipys = [wasserstein_distance(a, b) for a, b in zip(first.T, second.T, strict=True)]
    assert ours == pytest.approx(scipys, abs=1e-4)
    assert ours == pytest.approx(ot.wasserstein_1d(first, second), abs=1e-4)


def test_statistics_agree_with_opencv():
    picture = cv2.GaussianBlur(texture(200, 150), (0, 0), 1)
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype("f")
    saturation = cv2.cvtColor(picture, cv2.COLOR_RGB2HSV)[..., 1].mean()
    expected = [grey.mean(), grey.std(), saturation, cv2.Laplacian(grey, -1)[1:-1, 1:-1].std()]
    assert picture_statistics(picture, CPU)[:4] == pytest.approx(expected, rel=0.005)


def test_the_noise_statistic_is_the_noise():
    grey = np.random.default_rng(0).normal(128, 6, (200, 200, 1)).round().astype(np.uint8)
    assert picture_statistics(grey.repeat(3, 2), CPU)[4] == pytest.approx(6, rel=0.03)


def random_features(rng, count, shift=0.0):
    return Features(*np.split(rng.normal(50 + 5 * shift, 5, (count, 21)), [5], axis=1), count)


@pytest.mark.parametrize(("renders", "real"), [(100, 15), (60, 60)])
def test_the_floor_is_what_two_samples_of_one_set_give(renders, real):
    rng = np.random.default_rng(0)
    compared = [
        compare(random_features(rng, renders), random_features(rng, real)) for _ in range(15)
    ]
    floor = np.mean([result.floor.mean() for result in compared])
    assert floor == pytest.approx(np.mean([result.terms.mean() for result in compared]), rel=0.2)


def test_intervals_cover_a_known_shift():
    rng = np.random.default_rng(0)
    compared = [
        compare(random_features(rng, 60, shift=2), random_features(rng, 40)) for _ in range(12)
    ]
    spans = [
        interval(result.terms[i], result.resampled[:, i]) for result in compared for i in range(5)
    ]
    assert np.mean([low <= 2 <= high for low, high in spans]) >= 0.85
    assert np.mean([high - low for low, high in spans]) < 1.4


def test_it_says_what_differs_and_which_way(scenes, tiny):
    result = gapkit.measure(*scenes, size=192, **tiny)
    domain = result.domains[str(scenes[1])]
    assert result.gap == domain.gap == pytest.approx(np.mean([domain.terms[t] for t in TERMS]))
    assert domain.floor < domain.interval[0] < domain.gap < domain.interval[1]
    assert any("% darker" in line for line in domain.findings)
    assert any("times as sharp" in line for line in domain.findings)


def test_the_worst_domain_counts_for_more(scenes, tiny):
    result = gapkit.measure(scenes[0], *scenes, size=64, **tiny)
    same, other = result.domains.values()
    assert same.gap == pytest.approx(0, abs=1e-4)
    assert same.verdict.startswith("No detectable gap")
    assert result.gap == pytest.approx(0.75 * other.gap, abs=1e-4)


def test_one_real_image_gives_a_finite_gap_and_no_verdict(scenes, tiny, tmp_path):
    single = subset(scenes[1] / "images", tmp_path / "one", 1)
    [domain] = gapkit.measure(scenes[0], single, size=64, **tiny).domains.values()
    assert 0 < domain.gap < 10
    assert (domain.conclusive, domain.real_images) == (False, 1)
    assert domain.verdict.startswith("No verdict")
    assert domain.floor > 1  # as far as two photographs lie apart


def test_blank_and_odd_shaped_images_give_finite_numbers(tiny, tmp_path):
    for number in range(9):
        save(tmp_path / f"black/{number}.png", np.zeros((20, 20, 3), np.uint8))
        save(tmp_path / f"odd/{number}.png", texture(1 + 40 * number, 2))
    result = gapkit.measure(tmp_path / "odd", tmp_path / "black", size=32, **tiny)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["gap"] > 0


def test_a_recipe_is_measured_as_apply_writes_it(scenes, tiny, tmp_path):
    stages = {"exposure": {"stops": [0, 2]}, "noise": {"shot": 0.05}, "jpeg": {"quality": 60}}
    recipe = Recipe({"any": Camera.from_dict({"stages": stages})}, 96)
    gapkit.apply(recipe, scenes[0], tmp_path / "out", seed=3, format="jpg")
    written = gapkit.measure(tmp_path / "out", scenes[1], size=96, seed=3, **tiny)
    assert gapkit.measure(*scenes, recipe=recipe, seed=3, **tiny).gap == pytest.approx(written.gap)


def test_each_domain_is_judged_against_its_own_camera(scenes, tiny, tmp_path):
    stops = {"day": 1, "night": -2}
    cameras = {
        k: Camera.from_dict({"stages": {"exposure": {"stops": v}}}) for k, v in stops.items()
    }
    recipe = Recipe(cameras, 48)
    folders = {"day/train": "day", "day/val": "day", "night_2": "night"}
    real = [gapkit.apply(recipe, scenes[0], tmp_path / k, camera=v).out for k, v in folders.items()]
    assert gapkit.measure(scenes[0], *real, recipe=recipe, **tiny).gap < 0.01


def test_exr_goes_through_a_named_tone_mapping(scenes, tiny, tmp_path):
    for name, scale in (("dim", 1e-3), ("bright", 1e3)):
        for number in range(3):
            save(tmp_path / f"{name}/{number}.exr", texture(seed=number) * scale)
    dim, bright = (
        gapkit.measure(tmp_path / n, scenes[1], size=48, **tiny) for n in ("dim", "bright")
    )
    assert dim.tone_mapping == "auto-srgb"
    assert dim.gap == pytest.approx(bright.gap, rel=1e-3)


def test_a_corrupt_image_is_named_and_not_scored(scenes, tiny, tmp_path):
    real = subset(scenes[1] / "images", tmp_path / "real", 9)
    clean = gapkit.measure(scenes[0], real, size=64, **tiny)
    save(real / "cut.jpg", (real / "000.jpg").read_bytes()[:3000])
    result = gapkit.measure(scenes[0], real, size=64, **tiny)
    assert result.gap == pytest.approx(clean.gap)
    assert [line.split(":")[0] for line in result.skipped] == [str(real / "cut.jpg")]


def test_the_cache_goes_by_content(scenes, tiny, tmp_path, monkeypatch):
    real = subset(scenes[1] / "images", tmp_path / "real", 9)
    first = gapkit.measure(scenes[0], real, size=64, **tiny)
    embedded, embed = [], backbone.Backbone.embed
    monkeypatch.setattr(backbone.Backbone, "embed", lambda b, p: embedded.extend(p) or embed(b, p))
    real = real.rename(tmp_path / "renamed")
    assert (gapkit.measure(scenes[0], real, size=64, **tiny).gap, len(embedded)) == (first.gap, 0)
    save(real / "000.jpg")
    assert gapkit.measure(scenes[0], real, size=64, **tiny).gap != first.gap
    assert len(embedded) == 1
    gapkit.measure(scenes[0], real, size=65, **tiny)
    assert len(embedded) == 50


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_efficientnet"])
def test_any_timm_model_gives_timms_own_embedding(tmp_path, name, monkeypatch):
    monkeypatch.setattr(backbone, "fastest_precision", lambda device: "float32")
    options = {"dynamic_img_size": True} if "vit" in name else {}
    model = timm.create_model(name, **options).eval()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    picture, config = texture(224, 224), model.pretrained_cfg
    shown = torch.tensor((picture / 255 - config["mean"]) / config["std"]).permute(2, 0, 1).float()
    expected = model.forward_head(model.forward_features(shown[None]), pre_logits=True)
    ours = backbone.Backbone(name, tmp_path / "w.pt", CPU).embed([picture])
    assert ours == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_bfloat16_gives_the_float32_terms(scenes, monkeypatch, tmp_path):
    """On the default backbone. Precision is part of the cache's key, so both are computed."""
    folders = [subset(folder / "images", tmp_path / folder.name, 4) for folder in scenes]
    terms = []
    for precision in ("float32", "bfloat16"):
        monkeypatch.setattr(backbone, "fastest_precision", lambda _, chosen=precision: chosen)
        monkeypatch.setattr("platform.node", lambda chosen=precision: f"a {chosen} machine")
        [domain] = gapkit.measure(*folders, size=192).domains.values()
        terms.append(domain.terms)
    assert terms[1] != terms[0]
    assert terms[1] == pytest.approx(terms[0], rel=0.02)


def test_bad_backbones_are_named(scenes, tmp_path):
    with pytest.raises(GapkitError, match="unknown timm backbone 'resnet81'"):
        gapkit.measure(*scenes, backbone="resnet81")
    with pytest.raises(GapkitError, match=r"w\.pt: not weights for test_vit"):
        gapkit.measure(*scenes, backbone="test_vit", weights=save(tmp_path / "w.pt", "junk"))


def test_terms_agree_with_the_independent_scorer(shared, tmp_path):
    renders = subset(shared / "data/grapes/synthetic/images", tmp_path / "renders", 12)
    real = subset(shared / "data/grapes/night/valid/images", tmp_path / "real", 12)
    command = [sys.executable, "-B", shared / "yardstick/score.py", renders, real]
    [theirs] = json.loads(subprocess.check_output(command))["domains"].values()
    [ours] = gapkit.measure(renders, real).to_dict()["domains"].values()
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=0.03)
