import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch
from helpers import pixels, save
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.linalg import sqrtm
from thermal_scenes import field, save_image, write_frame_pair

import gapkit
from gapkit import GapkitError, Progress
from gapkit.thermal.translation import training, translator
from gapkit.thermal.translation.fid import frechet


@pytest.fixture
def options():
    for n in range(24):
        rgb, celsius, _ = field(n, (128, 96), 150)
        save_image(f"rgb/{n}.png", rgb)
        save_image(f"thermal/{n}.tif", celsius)
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    return {"backbone": "test_resnet", "weights": "weights.safetensors", "size": 64}


@given(st.integers(0, 99), st.integers(8, 30))
def test_the_frechet_distance_equals_the_covariance_formula(seed, count):
    a, b = np.random.default_rng(seed).normal(size=(2, count, 5)) * [[[1]], [[2]]]
    first, second = np.cov(a.T), np.cov(b.T)
    trace = np.trace(first + second - 2 * sqrtm(first @ second))
    expected = np.square(a.mean(0) - b.mean(0)).sum() + trace
    assert frechet(a, b) == pytest.approx(expected.real)


def test_frames_from_elsewhere_are_scored_by_group(options):
    save(
        "stages.csv",
        "frame,stage\n" + "".join(f"{n},{'early' if n < 12 else 'late'}\n" for n in range(24)),
    )
    shutil.copytree("thermal", "perfect")
    result = gapkit.translate(
        "rgb",
        "thermal",
        "out",
        translated="perfect",
        metadata="stages.csv",
        by=["stage"],
        **options,
    )
    assert [row["group"] for row in result.groups] == ["early", "early", "late", "late"]
    assert all(row["fid"] <= row["floor"] <= row["grey_fid"] for row in result.groups)
    assert max(row["grey_fid"] - row["fid"] for row in result.groups) > 0


def test_training_resumes_and_never_sees_the_scored_frames(options, monkeypatch):
    class Stop(Progress):
        def advance(self, task, done, total):
            if (task, done) == ("training", 2):
                raise KeyboardInterrupt

    def model(out, **more):
        assert gapkit.translate("rgb", "thermal", out, steps=4, **options, **more).held_out
        return Path(out, "translator.safetensors").read_bytes()

    whole = model("whole")
    save_image("thermal/5.tif", field(99, (128, 96))[1])
    monkeypatch.setattr(training, "SAVE_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        model("resumed", progress=Stop())
    assert model("resumed") == whole
    gapkit.translate("rgb", "thermal", "again", model="whole", **options)
    assert Path("again/images/0.png").read_bytes() == Path("whole/images/0.png").read_bytes()
    with pytest.raises(GapkitError, match="not a translator"):
        gapkit.translate("rgb", "thermal", "bad", model="weights.safetensors", **options)


def test_pairs_teach_which_side_of_an_edge_is_warmer(options):
    for n in range(8):
        write_frame_pair(n, f"paired/{n}")
    gapkit.translate("rgb/paired", "thermal/paired", "out", steps=60, **options | {"size": 192})
    rgb, celsius, _ = field(50)
    save_image("unseen/0.png", rgb)
    gapkit.translate("unseen", "thermal/paired", "new", model="out", **options)
    fake, size = pixels("new/images/0.png"), (192, 144)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    real, grey = (cv2.resize(image, size).ravel() for image in (celsius, grey))
    assert np.corrcoef(fake.ravel(), real)[0, 1] > 0.7 > 0.4 > abs(np.corrcoef(grey, real)[0, 1])


def test_an_unpaired_translator_is_trained_on_request_or_if_no_name_is_shared(run, options):
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    run("thermal", "translate", "rgb", "thermal", "--out", "a", "--unpaired", "--steps", 2, *flags)
    assert type(translator.load(Path("a"))[0]).__name__ == "Generator"
    for path in Path("thermal").iterdir():
        path.rename(path.with_stem(f"other-{'x' * int(path.stem)}"))
    gapkit.translate("rgb", "thermal", "out", steps=2, **options)
    assert type(translator.load(Path("out"))[0]).__name__ == "Generator"


def test_the_template_method_trains_on_the_pairs_that_the_given_times_make(monkeypatch):
    save_weights = translator.Job._save
    monkeypatch.setattr(
        translator.Job, "_save", lambda job, kind, create, *_: save_weights(job, kind, create, 2, 0)
    )
    rows = ["file,time"]
    for n, (rgb_name, thermal_name) in enumerate(zip("abcdef", "uvwxyz", strict=True)):
        write_frame_pair(n, rgb_name, thermal_name)
        rows += [f"{name},2025-07-13 12:0{n}:00" for name in (rgb_name, thermal_name)]
    save("times.csv", "\n".join(rows))
    gapkit.align("rgb", "thermal", "out", method="template", times="times.csv", window=5)
    assert type(translator.load(Path("out/translated"))[0]).__name__ == "PairedGenerator"
