import json
from pathlib import Path

import numpy as np
import pytest
from helpers import save

import gapkit


@pytest.fixture
def three_clusters():
    rng = np.random.default_rng(0)
    for n, colour in enumerate([(30, 30, 60)] * 7 + [(200, 180, 90)] * 4 + [(60, 160, 60)] * 2):
        save(
            f"real/images/{n:02}.png",
            rng.normal(colour, 9, (48, 48, 3)).clip(0, 255).astype(np.uint8),
        )
        save(f"real/labels/{n:02}.txt", "0 .5 .5 .2 .2")


def test_one_image_of_each_cluster_is_picked_and_no_test_image(three_clusters, run, small):
    save("real/images/test/odd.png", np.full((48, 48, 3), 255, np.uint8))
    found = json.loads(run("select", "real", "--shots", 3, "--json", *small)[1])
    assert sorted(image["stands_for"] for image in found["images"]) == [2, 4, 7]
    assert "cannot select 20 of 13" in str(run("select", "real", "--shots", 20, *small)[0])


def test_evaluate_can_draw_what_select_picks(three_clusters, scenes, tiny, blobs):
    picked = gapkit.select("real", shots=3, size=48, **tiny).images
    options = {"shots": 3, "episodes": 1, "arms": ["real"], "evaluator": blobs, "size": 48}
    [episode] = gapkit.evaluate(
        scenes[0], "real", test=scenes[1], draw="select", **options, **tiny
    ).episodes
    assert episode["drawn"] == sorted(Path(image["path"]).stem for image in picked)


def test_the_gate_sets_the_status_and_folders_are_ranked(scenes, run, small):
    arguments = "measure", *scenes, "--limit", 8, "--json", *small
    code, out, _ = run(*arguments, "--rank", scenes[1], "--max-gap", 0.1)
    assert code == 3
    assert [row["synthetic"] for row in json.loads(out)["ranking"]] == [*map(str, scenes[::-1])]
    assert not run(*arguments, "--max-gap", json.loads(out)["gap"])[0]
