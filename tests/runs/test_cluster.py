"""A real Ray cluster of two nodes and a real PostgreSQL, both on this machine."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import psutil
import pytest
from helpers import tree
from thermal_scenes import write_frame_pair

import gapkit
from gapkit import Camera, GapkitError, Recipe
from gapkit.errors import BadFile
from gapkit.runs.cluster import distributed_map

QUICK = {"size": 48, "rounds": 1, "trials": 1, "stages": ["exposure"]}


@pytest.fixture(scope="module")
def on_ray(tmp_path_factory):
    # Ray then neither reports its use nor listens beyond the loopback address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        # Without this file, a head node asks the clouds' metadata services where it runs.
        patch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
        ray.init(nodes.address, log_to_driver=False)
    yield lambda: gapkit.cluster(nodes.address)
    ray.shutdown()
    nodes.shutdown()


def test_both_nodes_work_and_errors_come_back_as_they_were(on_ray):
    def node(number):
        import ray

        Path(f"{ray.get_runtime_context().get_node_id()}.node").touch()
        for _ in range(600 * (len(list(Path().glob("*.node"))) < 2)):
            time.sleep(0.05 * (len(list(Path().glob("*.node"))) < 2))
        return number

    def refuse(number):
        raise BadFile(Path("a.png"), "no good")

    with on_ray():
        assert list(distributed_map(node, range(4))) == [0, 1, 2, 3]
        assert len(list(Path().glob("*.node"))) == 2
        with pytest.raises(BadFile, match=r"^a\.png: no good$"):
            list(distributed_map(refuse, [0]))


def test_every_command_gives_what_it_gives_alone(on_ray, scenes, tiny, blobs, monkeypatch):
    for n in range(2):
        write_frame_pair(n, str(n))

    many = QUICK | {"trials": 3}

    def everything(name):
        monkeypatch.setenv("GAPKIT_CACHE", f"{name}-cache")
        found = gapkit.search(*scenes, out=f"{name}-search", **QUICK, **tiny)
        options = {"shots": 1, "episodes": 2, "arms": ["synthetic"], "evaluator": blobs, "size": 48}
        scores = gapkit.evaluate(*scenes, out=f"{name}-evaluate", **options).results
        pairs = gapkit.align("rgb", "thermal", f"{name}-align", masks="masks").pairs
        drawn = gapkit.search(*scenes, out=f"{name}-random", method="random", **many, **tiny)
        return found.recipe, found.after.gap, drawn.recipe, scores, pairs

    alone = everything("alone")
    with on_ray():
        assert everything("spread") == alone


def test_a_killed_worker_changes_nothing(on_ray, scenes):
    camera = {"scene": {"scale": {"zoom": 0.5}}, "stages": {"noise": {"read": 0.02}}}
    recipe, killed = Recipe({"a": Camera.from_dict(camera)}, 96), []

    def kill():
        while not list(Path().glob(".spread*/*/images/*.png")):
            time.sleep(0.01)
        busy = [
            child
            for child in psutil.Process().children(True)
            if child.name().startswith("ray::_task")
        ]
        killed.extend(busy[:1])
        busy[0].kill()

    threading.Thread(target=kill, daemon=True).start()
    with on_ray():
        gapkit.apply(recipe, scenes[0], "spread", copies=4)
    gapkit.apply(recipe, scenes[0], "alone", copies=4)
    assert killed and tree("spread") == tree("alone")


@pytest.fixture
def postgres():
    debian_installs = Path("/usr/lib").glob("postgresql/*/bin/pg_ctl")
    if not (pg_ctl := shutil.which("pg_ctl") or next(debian_installs, None)):
        pytest.skip("PostgreSQL is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)

        def control(*words):
            command = [pg_ctl, "-D", f"{folder}/data", "-s", *words]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        control("init", "-o", "-U gapkit -A trust --no-sync")
        control("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        yield f"postgresql+psycopg://gapkit:secret@127.0.0.1:{port}/postgres"
        control("stop", "-m", "immediate")


def test_a_study_in_postgresql_is_the_same_and_opens_in_the_dashboard(postgres, scenes, tiny):
    from optuna_dashboard import wsgi

    found = gapkit.search(*scenes, storage=postgres, out="stored", **QUICK, **tiny)
    assert found.recipe == gapkit.search(*scenes, **QUICK, **tiny).recipe
    setup_testing_defaults(request := {"PATH_INFO": "/api/studies"})
    [study] = json.loads(b"".join(wsgi(postgres)(request, lambda *_: None)))["study_summaries"]
    assert study["study_name"].startswith("photographs-")
    assert not any(b"secret" in content for content in tree("stored").values())
    with pytest.raises(GapkitError, match='database "other" does not exist') as refused:
        gapkit.search(*scenes, storage=postgres.removesuffix("postgres") + "other", **QUICK, **tiny)
    assert "secret" not in str(refused.value)
