import numpy as np
import pytest
import torch
from helpers import examples, pixels

import gapkit
from gapkit import Camera, Course, Frame, Recipe
from gapkit.augment.batches import paint_batch
from gapkit.augment.camera.generic import RANDOMISED
from gapkit.augment.scene.scene import pasted
from gapkit.datasets.frames import load_frame

SCENE = {
    "scale": {"zoom": [0.3, 1.5], "stretch": [0.8, 1.2]},
    "background": {"probability": 0.6, "contrast": [0.2, 0.8], "red": [0, 0.2]},
    "objects": {"fruit": {"probability": 0.7, "blue": [0.3, 0.5], "contrast": [1, 2]}},
}
PAINTED = Camera.from_dict(RANDOMISED.to_dict() | {"scene": SCENE, "mix": {"a": {"weight": 0.2}}})
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("task", ["boxes", "masks"])
def test_a_batch_of_tensors_gets_the_scenes_of_its_arrays(scenes, masked, task, linear, device):
    [renders] = examples(scenes[0] if task == "boxes" else masked[0])
    frames, keys = [load_frame(render, 96) for render in renders[:12]], list("abcdefghijkl")
    if linear:
        frames = [Frame((frame.pixels / np.float32(99)) ** 2, frame.labels) for frame in frames]
    cameras, index_of = [PAINTED.drawn(key) for key in keys], lambda _: int(task == "masks")
    expected, laid_out = [], []
    for frame, camera, key in zip(frames, cameras, keys, strict=True):
        placements = (scene := camera.scene_for(key)).layout(frame.size, key)
        expected.append(scene.compose([(frame, p) for p in placements], key, index_of).pixels)
        on_device = Frame(torch.tensor(frame.pixels, device=device), frame.labels)
        laid_out.append(pasted([(on_device, p) for p in placements]))
    unpainted = torch.stack([frame.pixels for frame in laid_out])
    labels, level = [frame.labels for frame in laid_out], 0.02 if linear else 1
    painted = paint_batch(unpainted, labels, cameras, keys, index_of).cpu().numpy()
    assert np.abs(painted.astype(float) - expected).mean((1, 2, 3)).max() < 0.4 * level
    assert np.abs(painted.astype(float) - unpainted.cpu().numpy()).mean() > 5 * level


@pytest.mark.filterwarnings("ignore:This (DataLoader|process)")
@pytest.mark.parametrize("device", DEVICES)
def test_the_batched_path_of_a_gpu_trains_on_the_same_frames(scenes, device, monkeypatch):
    renders, real = examples(*scenes)

    def frames(device, loaders):
        settings = Recipe({"a": PAINTED}, 192), 192, 30, 6, 1
        course = Course(["fruit"], renders, real[:2], *settings, device=device, loaders=loaders)
        return [frame for batch in course.batches((96, 96)) for frame in batch]

    one_by_one = frames("cpu", 0)
    for module in ("augment", "training"):
        monkeypatch.setattr(f"gapkit.{module}.batches.BATCHED_DEVICES", {device})
    monkeypatch.setattr("gapkit.augment.batches.apply_camera", None)
    pairs = list(zip(frames(device, 2), one_by_one, strict=True))
    assert all(np.array_equal(gpu.boxes.corners, cpu.boxes.corners) for gpu, cpu in pairs)
    assert np.mean([np.abs(gpu.pixels.astype(int) - cpu.pixels).mean() for gpu, cpu in pairs]) < 1


@needs_cuda
def test_the_module_gives_the_same_scenes_on_a_gpu(scenes):
    paths = sorted(scenes[0].glob("images/*"))[:8]
    images = torch.tensor(np.stack([pixels(path) for path in paths])).permute(0, 3, 1, 2)

    def on(device):
        torch.manual_seed(0)
        boxes, labels = torch.tensor([[40.0, 40, 120, 120]]), torch.tensor([0])
        targets = [{"boxes": boxes.to(device), "labels": labels.to(device)}] * len(images)
        return gapkit.RecipeModule(Recipe({"a": PAINTED}))(images.to(device), targets)

    (gpu, gpu_targets), (cpu, cpu_targets) = on("cuda"), on("cpu")
    assert gpu.is_cuda and 255 * (gpu.cpu() - cpu).abs().mean() < 1
    for ours, theirs in zip(gpu_targets, cpu_targets, strict=True):
        assert ours["boxes"].is_cuda and ours["boxes"].cpu().equal(theirs["boxes"])
