import json
from itertools import compress
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import pixels, texture
from hypothesis import given
from hypothesis import strategies as st

from gapkit.augment.camera import sensor
from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.codec import compressed_on_device
from gapkit.augment.camera.pipeline import apply_camera, apply_camera_batch
from gapkit.augment.camera.pixels import to_linear
from gapkit.augment.camera.registry import STAGES
from gapkit.augment.stages import KeyedRandom, Stage
from gapkit.formats.images.encoding import through_jpeg
from gapkit.searches.space import Space

CPU = torch.device("cpu")
GOLDEN = json.loads((Path(__file__).parent / "golden_stages.json").read_text())
GPUS = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


def camera(**stages):
    return Camera.from_dict({"stages": stages})


def through_camera(picture, key="", **stages):
    return apply_camera(picture, camera(**stages), key, CPU)


def widest_camera(convert=float):
    """Every stage, over the whole of the shipped limits."""
    stages = {}
    for stage, limits in Space.load("8bit").limits.items():
        kept = convert if stage != "jpeg" else float
        ranges = {name: tuple(map(kept, ends)) for name, ends in limits.items()}
        ranges.pop("probability", None)
        stages[stage] = Stage(ranges)
    return Camera(stages)


def golden_input():
    rows, columns = np.mgrid[:6, :8]
    return np.dstack([30 + 25 * columns, 40 + 30 * rows, 60 + 90 * ((rows + columns) % 2)])


def test_every_stage_has_a_golden_picture():
    assert list(GOLDEN) == list(STAGES)


@pytest.mark.parametrize("stage", GOLDEN)
def test_a_stored_recipe_keeps_its_meaning(stage):
    source = golden_input().astype(np.uint8)
    expected = np.frombuffer(bytes.fromhex(GOLDEN[stage]["pixels"]), np.uint8).reshape(6, 8, 3)
    assert np.abs(expected - golden_input()).max() > 5
    made = through_camera(source, "golden", **{stage: GOLDEN[stage]["settings"]})
    assert np.abs(made.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("stage", [s for s in STAGES if s != "jpeg" and "auto" not in s])
def test_a_stage_at_its_defaults_changes_no_level(stage):
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)
    assert np.array_equal(through_camera(levels, **{stage: {}}), levels)


def test_highlights_survive_until_the_tone_curve():
    light = np.full((8, 8, 3), 0.18 * 64, "f")
    linear = {"blur": {"sigma_px": 1}, "colour_matrix": {"red_from_blue": 0.3}}
    assert (through_camera(light, exposure={"stops": 3}, channel_gains={}, **linear) == 255).all()
    assert (through_camera(light, exposure={"stops": -6}, **linear) == 118).all()


@given(st.floats(-20, 20))
def test_auto_exposure_ignores_the_scale_of_radiance_and_fireflies(stops):
    light = texture(64, 64).astype("f") / 255
    scaled = light * np.float32(2**stops)
    scaled[5, 5] *= 1e6
    auto = {"auto_exposure": {}, "auto_white_balance": {}}
    assert (
        np.median(
            np.abs(through_camera(scaled, **auto).astype(int) - through_camera(light, **auto))
        )
        <= 1
    )


def test_auto_exposure_protects_highlights():
    light = np.full((64, 64, 3), 0.01, "f")
    light[:4] = 1
    assert through_camera(light, auto_exposure={"highlight_weight": 0}).max() == 255
    assert through_camera(light, auto_exposure={"highlight_weight": 1}).max() == 231


def test_auto_white_balance_removes_a_colour_cast():
    light = np.full((8, 8, 3), (0.4, 0.2, 0.1), "f")
    assert np.ptp(through_camera(light, auto_white_balance={})) == 0


@pytest.mark.parametrize("sigma_px", [0.2, 0.7, 3])
def test_blur_has_its_stated_width(sigma_px):
    point = torch.zeros(1, 3, 41, 41)
    point[..., 20, 20] = 1
    profile = sensor.blur(point, torch.tensor([sigma_px]), sigma_px)[0, 0].sum(0)
    assert profile.sum() == pytest.approx(1, abs=1e-4)
    assert (profile @ torch.arange(-20.0, 21).square()).sqrt() == pytest.approx(sigma_px, rel=0.02)


def test_noise_has_its_stated_spread():
    shot, read = torch.tensor([0.1]), torch.tensor([0.02])
    noisy = sensor.noise(torch.full((1, 3, 200, 200), 0.25), read, np.array([0.3]), shot)
    assert noisy.std() == pytest.approx((0.1**2 * 0.25 + 0.02**2) ** 0.5, rel=0.02)


def test_jpeg_is_the_real_codec():
    assert np.array_equal(
        through_camera(texture(), jpeg={"quality": 50}), through_jpeg(texture(), 50)
    )


@given(st.integers(1, 100), st.integers(64, 96), st.integers(64, 96))
def test_the_jpeg_of_a_gpu_is_the_real_codec_to_a_level(quality, width, height):
    picture, qualities = texture(width, height), [quality, 101 - quality]
    levels = torch.tensor(picture).permute(2, 0, 1).float().repeat(2, 1, 1, 1)
    for made, own in zip(compressed_on_device(levels, qualities), qualities, strict=True):
        assert np.abs(made.permute(1, 2, 0).numpy() - through_jpeg(picture, own)).mean() < 1


@given(st.integers(0, 10**6), st.sampled_from(["uint8", "uint16", "float32"]))
def test_lookup_tables_give_what_the_stages_compute(seed, kind):
    stages = {name: stage for name, stage in widest_camera().stages.items() if name != "jpeg"}
    kept = np.random.default_rng(seed).random(len(stages)) < 0.6
    some = Camera({name: stages[name] for name in compress(stages, kept)})
    gain = {"uint8": 1, "uint16": 257, "float32": 1 / 100}[kind]
    picture = texture(128, 96, seed).astype(kind) * np.array(gain, kind)
    computed = apply_camera_batch(to_linear(picture[None], CPU), some, KeyedRandom([str(seed)]))
    looked_up = apply_camera(picture, some, str(seed), CPU)
    difference = np.abs(255 * computed[0].permute(1, 2, 0).numpy() - looked_up)
    assert difference.mean() < 0.1


def test_jpeg_leaves_the_rounding_of_the_tables_under_a_level(scenes):
    for path in sorted(scenes[0].glob("images/*"))[:12]:
        light, random = to_linear(pixels(path)[None], CPU), KeyedRandom([path.name])
        computed = 255 * apply_camera_batch(light, widest_camera(), random)[0].permute(1, 2, 0)
        looked_up = apply_camera(pixels(path), widest_camera(), path.name, CPU)
        assert np.abs(computed.numpy() - looked_up).mean() < 1


def test_probability_is_the_share_of_images_changed():
    sometimes = camera(exposure={"probability": 0.3, "stops": 1})
    srgb = apply_camera_batch(
        torch.full((1000, 3, 2, 2), 0.18), sometimes, KeyedRandom([*map(str, range(1000))])
    )
    assert (srgb[:, 0, 0, 0] > 0.5).float().mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("stage", STAGES)
def test_no_stage_moves_a_pixel(stage):
    picture = np.full((48, 64, 3), 60, np.uint8)
    picture[15:18, 39:42] = 200
    settings = {stage: GOLDEN[stage]["settings"]}
    change = through_camera(picture, **settings).astype(float) - through_camera(
        np.full_like(picture, 60), **settings
    )
    mass = (change.sum(2) - np.median(change.sum(2)))[10:23, 34:47].clip(0) ** 2
    centre = [(mass * axis).sum() / mass.sum() for axis in np.indices(mass.shape)]
    assert centre == pytest.approx([6, 6], abs=0.3)


def test_an_image_does_not_depend_on_its_batch():
    pictures, keys = np.stack([texture(seed=seed) for seed in range(4)]), list("abcd")
    batch = apply_camera_batch(to_linear(pictures, CPU), widest_camera(), KeyedRandom(keys)) * 255
    for picture, key, together in zip(pictures, keys, batch, strict=True):
        alone = apply_camera(picture, widest_camera(), key, CPU)
        assert np.abs(together.permute(1, 2, 0).numpy() - alone).mean() < 0.2


@given(st.integers(0, 10**6), st.sampled_from([0, 16, 32]), st.sampled_from([1e-6, 1, 1e9]))
def test_gradients_are_finite_on_black_and_blinding_renders(seed, black_rows, scale):
    leaves = []

    def leaf(value):
        leaves.append(torch.tensor(float(value), requires_grad=True))
        return leaves[-1]

    light = to_linear(texture(seed=seed)[None], CPU) * scale
    light[:, :, :black_rows] = 0
    srgb = apply_camera_batch(light.requires_grad_(), widest_camera(leaf), KeyedRandom([str(seed)]))
    gradients = torch.autograd.grad(srgb.square().mean(), [light, *leaves], allow_unused=True)
    assert srgb.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients if gradient is not None)


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "jpeg"])
def test_gradients_reach_every_parameter_through_jpeg(stage):
    settings = GOLDEN[stage]["settings"]
    ends = {name: torch.tensor(float(v), requires_grad=True) for name, v in settings.items()}
    stages = {stage: Stage({name: (end, end) for name, end in ends.items()}), "jpeg": Stage()}
    srgb = apply_camera_batch(to_linear(texture()[None], CPU), Camera(stages), KeyedRandom(["a"]))
    assert ends.keys() == STAGES[stage].keys()
    assert all(torch.autograd.grad(srgb.square().mean(), list(ends.values())))


def test_no_stage_leaves_its_device():
    # The meta device holds no values, so any copy to the host would raise.
    light, random = torch.empty(2, 3, 32, 32, device="meta"), KeyedRandom(["a", "b"])
    assert apply_camera_batch(light, widest_camera(), random).device == light.device


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_gives_the_cpu_picture(device):
    if not GPUS[device]:
        pytest.skip(f"no {device} device")
    on_gpu = apply_camera(texture(), widest_camera(), "a", torch.device(device))
    assert (
        np.abs(on_gpu.astype(int) - apply_camera(texture(), widest_camera(), "a", CPU)).mean() < 1
    )
