import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import pixels, save
from hypothesis import given
from hypothesis import strategies as st

import gapkit
from gapkit import Boxes, Camera, Progress, Recipe
from gapkit.annotations.geometry import windows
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


def red(picture):
    return picture[..., 0] > 170


def in_tiles(zoom):
    scene = {"scene": {"scale": {"zoom": zoom}}} if zoom else {}
    return Recipe({"a": Camera.from_dict(scene)}, 160, tile=True)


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


@pytest.mark.parametrize("zoom", [None, [0.6, 0.9], [1.2, 2]])
def test_apply_writes_every_tile_with_its_labels(zoom):
    large("renders", 2, 0)
    for n in range(2):
        save(f"renders/masks/{n}.png", red(pixels(f"renders/images/{n}.png")).astype(np.uint8))
    save("renders/images/small.png", np.zeros((60, 80, 3), np.uint8))
    applied = gapkit.apply(in_tiles(zoom), "renders", "out")
    assert applied.images == 2 * len(windows((640, 480), 160)) + 1
    assert pixels("out/images/small_x0_y0.png").shape == (120, 160, 3)
    if not zoom:
        assert (
            pixels("out/images/1_x480_y320.png") == pixels("renders/images/1.png")[320:, 480:]
        ).all()
    fruit, in_boxes, in_masks, boxes = np.zeros(4)
    for path in Path("out/images").glob("[01]_*"):
        seen, boxed = red(pixels(path)), np.zeros((160, 160), bool)
        for line in Path(f"out/labels/{path.stem}.txt").read_text().splitlines():
            x, y, width, height = np.array(line.split()[1:], float) * 160
            own = np.s_[
                round(y - height / 2) : round(y + height / 2),
                round(x - width / 2) : round(x + width / 2),
            ]
            boxed[own] = True
        fruit, boxes = fruit + seen.sum(), boxes + boxed.sum()
        in_boxes += (seen & boxed).sum()
        in_masks += (seen & (pixels(f"out/masks/{path.name}") > 0)).sum()
    assert in_boxes > 0.9 * fruit and in_masks > 0.9 * fruit and in_boxes > 0.7 * boxes


def test_a_recipe_for_tiles_is_measured_as_it_is_applied(tiny):
    large("renders", 1, 0)
    recipe = in_tiles([0.6, 0.9])
    gapkit.apply(recipe, "renders", "out")
    found = gapkit.measure("renders", "renders", recipe=recipe, **tiny).domains["renders"]
    [view] = found.features[0].views
    assert (view.read(160) == pixels(f"out/images/{view.sample.title}.png")).all()


def test_a_search_on_tiles_sees_native_noise_and_later_commands_keep_to_tiles(run, small, blobs):
    for seed, folder in enumerate(["renders", "real", "test"]):
        large(folder, 4, seed)
    for path in Path("renders/images").iterdir():
        picture = pixels(path)
        save(path, np.where(red(picture)[..., None], picture, np.uint8([70, 120, 60])))
    search = "search", "renders", "real", "--test", "test", "--tile", "--out", "run", "--json"
    options = "--trials", 0, *small, "--stages", "noise"
    found = json.loads(run(*search, *options, "--rounds", 10)[1])
    before, after = (found[when]["domains"]["real"]["raw"]["noise"] for when in ("before", "after"))
    assert before > 6 and after < before / 2
    assert Recipe.load("run").tile
    words = "--evaluator", blobs, "--shots", 1, "--episodes", 1, "--arms", "recipe", "--json"
    evaluation = json.loads(run("evaluate", *words)[1])
    assert evaluation["settings"]["tile"] and evaluation["results"][0]["mean"] > 0.7


def test_a_transform_takes_one_tile_with_its_boxes_and_mask():
    large("renders", 1, 0)
    picture, rows = pixels("renders/images/0.png"), np.loadtxt("renders/labels/0.txt")
    transform, count = gapkit.RecipeAugmentation(in_tiles(None), format="yolo"), 0
    for _ in range(8):
        taken = transform(image=picture, bboxes=rows[:, 1:], labels=range(25), mask=red(picture))
        assert taken["image"].shape == (160, 160, 3)
        assert (taken["mask"] == red(taken["image"])).all()
        for (x, y, *_), label in zip(taken["bboxes"], taken["labels"], strict=True):
            assert taken["mask"][int(y * 160), int(x * 160)] and label in range(25)
            count += 1
    assert count


def test_a_search_on_tiles_reads_the_jpeg_quality_off_the_grid(tiny):
    large("renders", 1, 0)
    save("real/0.jpg", pixels("renders/images/0.png")[::-1], quality=60)
    options = {"stages": ["jpeg"], "rounds": 1, "trials": 0, "objective": "gap"}
    found = gapkit.search("renders", "real", size=130, tile=True, **options, **tiny)
    assert found.recipe.cameras["real"].stages["jpeg"].ranges["quality"] == (60, 60)


def test_a_crowded_frame_keeps_every_object():
    picture = np.zeros((1200, 1200, 3), np.uint8)
    picture.reshape(60, 20, 60, 20, 3)[:, 5:13, :, 5:13] = 1
    assert len(Tiled(Bright(), 160).predict(picture)) == 3600
