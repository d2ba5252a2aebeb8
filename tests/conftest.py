import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gapkit.cli.app import main
from helpers import pixels, save
from hypothesis import HealthCheck, settings

from gapkit.runs import processes

# Test processes share the cores, and OpenMP's threads would spin while they wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_cache_and_working_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GAPKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session", autouse=True)
def quickly_started_children():
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux":
            from fork_server import PreloadedContext

            forking = partial(processes.ProcessPoolExecutor, context=PreloadedContext())
            patch.setattr(processes, "ProcessPoolExecutor", forking)
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("GAPKIT_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the reference data is absent; set GAPKIT_SHARED to its folder")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a small backbone with random weights, which needs no network."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model("test_vit", num_classes=0).state_dict(), path)
    return {"backbone": "test_vit", "weights": str(path)}


@pytest.fixture
def patch_backbone(tiny):
    import torch

    from gapkit.features.patches import PatchBackbone

    return PatchBackbone(tiny["backbone"], Path(tiny["weights"]), torch.device("cpu"))


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The demo's renders and photographs. Read-only by agreement."""
    from gapkit.demo import make_scenes

    return make_scenes(tmp_path_factory.mktemp("scenes"), renders=40, photographs=40)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["gapkit", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def small(tiny):
    return ["--size", "48", "--backbone", tiny["backbone"], "--weights", tiny["weights"]]


@pytest.fixture(scope="session")
def blobs():
    """The worked example, which learns in a moment."""
    return f"{Path(__file__).parents[1] / 'examples/blobs.py'}:Blobs"


@pytest.fixture(scope="session")
def masked(scenes, tmp_path_factory):
    """The renders with masks of their fruit, in two halves."""
    root = tmp_path_factory.mktemp("masked")
    for number, path in enumerate(sorted((scenes[0] / "images").iterdir())):
        picture, half = pixels(path), root / ("first" if number < 30 else "second")
        save(half / "images" / path.name, picture)
        save(half / "masks" / path.name, (picture[..., 0] > 150).astype(np.uint8))
    return root / "first", root / "second"
