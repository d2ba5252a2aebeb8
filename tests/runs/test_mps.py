"""The limits of Apple's MPS backend, emulated on the meta device."""

import re
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchgen
from helpers import STORED, examples, texture
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gapkit import Course, Progress, Recipe
from gapkit.augment.camera.pipeline import apply_camera_batch
from gapkit.augment.stages import KeyedRandom
from gapkit.features.backbone import Backbone
from gapkit.features.statistics import picture_statistics
from gapkit.models.evaluator import find_evaluator
from gapkit.runs.devices import one_thread_per_worker, split_on_out_of_memory
from gapkit.runs.parallel import parallel_map, serial
from gapkit.thermal.translation import fid, training
from gapkit.thermal.translation.cycle import CycleTrainer

META = torch.device("meta")
aten = torch.ops.aten


def operators_without_mps():
    """By torch's own table: those with a CPU kernel, but none for MPS nor a portable one."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {block.partition("(")[0]: block for block in table.read_text().split("\n- func: ")}

    def kernels(block):
        delegate = re.search(r"structured_delegate: (\S+)", block)
        return block + (entries[delegate[1]] if delegate else "")

    return {
        name
        for name, block in entries.items()
        if re.search(r"\bCPU\b[^#\n]*:", kernels(block))
        and not re.search(r"\b(MPS|Composite\w+)\b[^#\n]*:", kernels(block))
    }


class LikeMps(TorchDispatchMode):
    """Values that are read back from the device are ones."""

    missing = operators_without_mps()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_device = any(getattr(leaf, "is_meta", False) for leaf in tree_leaves(args))
        assert not kwargs.get("non_blocking"), "it may read an array that is already freed"
        if on_device and operator is aten._local_scalar_dense.default:
            return True if args[0].dtype == torch.bool else 1
        if on_device and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        assert not (on_device and operator.name().removeprefix("aten::") in self.missing), operator
        result = operator(*args, **kwargs)
        for leaf in tree_leaves(result):
            assert not (getattr(leaf, "is_meta", False) and leaf.dtype == torch.float64), operator
        return result


def weights(name):
    save_file(timm.create_model(name).state_dict(), path := Path(f"{name}.safetensors"))
    return path


def test_the_limits_are_imposed():
    values = torch.ones(2, 2, device=META)
    for refused in (values.double, lambda: torch.ones(2).to(META, non_blocking=True)):
        with pytest.raises(AssertionError), LikeMps():
            refused()
    assert LikeMps.missing


@pytest.mark.parametrize("name", ["detector", "segmenter", "segformer"])
def test_a_training_step(name, masked):
    [renders] = examples(STORED / "renders" if name == "detector" else masked[1])
    evaluator = find_evaluator(f"{name}:test_efficientnet", weights("test_efficientnet"))
    [model] = evaluator.fit(Course(["a", "b"], renders, [], None, 64, 0, 2, 1e-3))
    course = Course(["a", "b"], renders, [], None, 64, 1, 2, 1e-3, device="meta")
    with LikeMps():
        [model] = course.fit(model, (64, 64))
    assert all(weight.is_meta and weight.is_contiguous() for weight in model.parameters())


def test_embeddings_statistics_and_the_camera(tiny):
    backbone = Backbone("test_vit", Path(tiny["weights"]), META)
    with LikeMps():
        assert backbone.embed([texture()]).shape == (1, 64)
        assert picture_statistics(texture(), META).shape == (5,)
        light = torch.ones(2, 3, 32, 32, device=META, requires_grad=True)
        camera = Recipe.load(STORED / "recipes/1.yaml").cameras["field"]
        apply_camera_batch(light, camera, KeyedRandom("ab")).sum().backward()
    assert light.grad.shape == light.shape


def test_the_translator_and_its_fid():
    scorer = fid.Scorer("test_resnet", weights("test_resnet"), META)
    frames = [texture(64, 64)[..., 0]]
    with LikeMps(), serial():
        assert [level.dtype for level in scorer.features(frames)] == [np.float64] * 2
        create = partial(CycleTrainer, [texture(64, 64)], frames, META)
        training.train(create, 1, 0, Path("saved"), Progress())


def test_work_on_mps_stays_on_one_thread():
    def threads(device):
        with one_thread_per_worker(torch.device(device)):
            return set(parallel_map(lambda _: threading.current_thread(), range(9)))

    assert threads("mps") == {threading.current_thread()} != threads("cpu")


def test_running_out_of_memory_halves_the_batch():
    def embed(batch):
        if len(batch) > 1:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")
        return torch.from_numpy(batch)

    assert split_on_out_of_memory(embed, np.arange(3)).tolist() == [0, 1, 2]
