import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import save
from hypothesis import given
from hypothesis import strategies as st

import gapkit
from gapkit import Boxes, Progress
from gapkit.data.windows import windows
from gapkit.models.tiles import Tiled


class Bright:
    def predict(self, picture):
        stats = cv2.connectedComponentsWithStats(picture[..., 0])[2][1:, :4]
        return Boxes.of(np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]]), [0] * len(stats))


class Red:
    def predict(self, picture):
        return picture[..., 0]


@given(st.tuples(st.integers(65, 300), st.integers(20, 300)), st.integers(0, 99))
def test_tiles_merge_to_what_the_whole_frame_gives(size, seed):
    rng, picture = np.random.default_rng(seed), np.zeros((*size[::-1], 3), np.uint8)
    for x, y in np.argwhere(rng.random(np.floor_divide(size, 17)) < 0.4) * 17 + 3:
        picture[y : y + 8, x : x + rng.integers(3, 9)] = 1
    merged, whole = Tiled(Bright(), 64).predict(picture), Bright().predict(picture)
    assert sorted(merged.corners.tolist()) == sorted(whole.corners.tolist())
    assert (Tiled(Red(), 64).predict(picture) == picture[..., 0]).all()
    assert all(
        max(right - left, bottom - top) == 64 for left, top, right, bottom in windows(size, 64)
    )


def large(folder, count, seed):
    """Fruit of 8 pixels in frames of 640."""
    rng = np.random.default_rng(seed)
    for n in range(count):
        picture = rng.normal((70, 120, 60), 12, (480, 640, 3)).clip(0, 255).astype(np.uint8)
        places = rng.integers(10, (630, 470), (25, 2))
        for x, y in places:
            picture[y - 4 : y + 4, x - 4 : x + 4] = 220, 40, 40
        save(f"{folder}/images/{n}.png", picture)
        save(
            f"{folder}/labels/{n}.txt",
            "".join(f"0 {x / 640} {y / 480} {8 / 640} {8 / 480}\n" for x, y in places),
        )


def test_small_objects_are_found_in_tiles_and_tiles_are_suggested(blobs, tiny):
    class Heard(Progress):
        def say(self, line):
            said.append(line)

    said = []
    for seed, folder in enumerate(["renders", "real", "test"]):
        large(folder, 2, seed)
    options = {"test": "test", "evaluator": blobs, "size": 64}
    whole = gapkit.train("renders", "real", progress=Heard(), **options)
    tiled = gapkit.train("renders", "real", tile=True, **options)
    assert whole.scores["real"]["map50"] < 0.2 and tiled.scores["real"]["map50"] > 0.8
    assert any("1 pixels wide" in line and "--tile" in line for line in said)
    gapkit.predict(tiled.model, "test", "found", evaluator=blobs)
    found = json.loads(Path("found/detections.json").read_text())["annotations"]
    assert len(found) == pytest.approx(50, abs=4)
    noises = [
        gapkit.measure("renders", "real", size=64, tile=tile, **tiny).domains["real"]
        for tile in (False, True)
    ]
    assert (
        noises[1].features[1].statistics[:, 4].mean()
        > 3 * noises[0].features[1].statistics[:, 4].mean()
    )
