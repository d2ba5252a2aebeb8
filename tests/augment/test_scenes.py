import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import pixels, save, tree
from hypothesis import given
from hypothesis import strategies as st
from label_samples import (
    CLASSES,
    COLOURS,
    NAMED,
    POLYGONS,
    SIZE,
    coco,
    corners,
    label_map,
    palette,
    read,
    runs,
    voc,
)

import gapkit
from gapkit import Camera, GapkitError, Recipe
from gapkit.annotations.placement import Placement
from gapkit.augment.fitting import fit_scene, render_frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import ColourStats, size_stats
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.frames import load_frame
from gapkit.searches.zoom import OCTAVES, scale_from


def recipe(size=64, linear=False, **scene):
    return Recipe({"a": Camera.from_dict({"scene": scene})}, size, linear)


def write(folder, files):
    """Three renders whose pixels are their masks."""
    for stem in "abc":
        save(f"{folder}/images/{stem}.png", COLOURS[CLASSES])
        for name, content in files.items():
            save(f"{folder}/{name.replace('/a.', f'/{stem}.')}", content)
    if "set.json" in files:
        document = json.loads(files["set.json"])
        [image], annotations = document["images"], document["annotations"]
        document["images"] = [image | {"id": stem, "file_name": f"{stem}.png"} for stem in "abc"]
        document["annotations"] = [
            annotation | {"image_id": stem} for stem in "abc" for annotation in annotations
        ]
        save(f"{folder}/set.json", json.dumps(document))
    return folder


@pytest.mark.parametrize("zoom", [0.45, 1.5])
@pytest.mark.parametrize(
    ("files", "task"),
    [
        *((files, "boxes") for files in [NAMED, {"set.json": coco()}, {"labels/a.xml": voc()}]),
        (NAMED | {"labels/a.txt": POLYGONS}, "masks"),
        *(({"set.json": coco(outline=outline)}, "masks") for outline in (corners, runs)),
        ({"masks/a.png": palette(CLASSES), "classes.txt": "bg\npod\nflower"}, "masks"),
        ({"masks/a.txt": label_map(CLASSES), "classes.txt": "bg\npod\nflower"}, "masks"),
        ({"masks/pod/a.png": CLASSES == 1, "masks/flower/a.png": CLASSES == 2}, "masks"),
    ],
)
def test_labels_in_every_format_follow_a_scene(files, task, zoom):
    scaled = recipe(scale={"zoom": zoom, "stretch": 1.2})
    assert gapkit.apply(scaled, write("renders", files), "out", copies=2).labelled == 6
    found, pods = read("out", task=task), 0
    for example in found.examples[0][0]:
        picture = pixels(example.sample.path)
        seen = {"pod": picture[..., 1] > 127, "flower": picture[..., 0] > 127}
        if task == "masks":
            for name, region in seen.items():
                agree = (example.truth.draw(SIZE) == found.classes.index(name)) == region
                assert agree.mean() > 0.9
            continue
        boxes = example.truth.moved(SIZE)
        for (x, y, right, low), category in zip(
            boxes.corners.round().astype(int), boxes.classes, strict=True
        ):
            assert seen[found.classes[category]][y:low, x:right].mean() > 0.75
        pods += (boxes.classes == found.classes.index("pod")).sum()
    assert task == "masks" or pods > (18 if zoom < 1 else 0)


def test_keypoints_move_with_their_placement_or_become_unseen():
    placement = Placement((-10, 4), (40, 20), (64, 32))
    moved = placement.keypoints(np.array([[0.5, 0.5, 2], [0.1, 0.5, 2], [0.5, 0.5, 0]])) * (
        64,
        32,
        1,
    )
    assert moved.tolist() == [[10, 14, 2], [0, 0, 0], [0, 0, 0]]


@given(st.floats(0.1, 8), st.floats(0.25, 4), st.text(max_size=3))
def test_placements_fill_the_frame_once(scenes, zoom, stretch, key):
    scaled = recipe(48, scale={"zoom": zoom, "stretch": stretch})
    compositor, _ = scaled.compositor(Dataset.open(scenes[0], prefer_linear=True))
    sample, counts = compositor.renders[3].sample, np.zeros((48, 48), int)
    layout = compositor.layout(sample, scaled.cameras["a"].scene, key)
    for _, placement in layout:
        placement.paste(np.ones(placement.size[::-1], int), covered := np.zeros_like(counts))
        counts += covered
    assert (layout[0][0].sample, set(counts.ravel())) == (sample, {1})


def test_a_frame_is_filled_only_from_renders_of_its_own_split_and_labelling():
    for name, level in [("train/a", 50), ("train/b", 60), ("train/bare", 150), ("val/c", 250)]:
        save(f"renders/{name}.png", np.full((32, 32, 3), level, np.uint8))
        if "bare" not in name:
            save(f"renders/{name}.txt", "0 .5 .5 .5 .5")
    save("renders/train/broken.png", b"junk")
    save("renders/train/broken.txt", "")
    applied = gapkit.apply(recipe(32, scale={"zoom": 0.3}), "renders", "out")
    assert set(pixels("out/images/train/a.png").ravel()) == {50, 60}
    assert (applied.images, len(applied.skipped)) == (4, 1)


def test_a_scene_is_the_same_for_any_workers_and_without_labels(scenes, monkeypatch):
    both = recipe(96, scale={"zoom": [0.4, 1.5]}, objects={"fruit": {"blue": 0.5}})
    gapkit.apply(both, scenes[0], "first")
    monkeypatch.setenv("GAPKIT_WORKERS", "1")
    gapkit.apply(both, scenes[0], "second", labels=False)
    assert tree("first/images") == tree("second/images")
    assert Recipe.load("first/recipe.yaml") == both


def test_measure_sees_what_apply_writes(scenes, tiny):
    both = recipe(48, scale={"zoom": [0.4, 0.8]}, objects={"fruit": {"blue": 0.5}})
    gapkit.apply(both, scenes[0], "out")
    written = gapkit.measure("out", scenes[1], size=48, **tiny)
    assert gapkit.measure(*scenes, recipe=both, **tiny).gap == pytest.approx(written.gap, abs=1e-4)


@pytest.mark.parametrize("linear", [False, True])
def test_recolouring_changes_the_object_and_not_the_rest_of_its_box(scenes, linear):
    shutil.copytree(scenes[0] / "labels", "renders/labels")
    picture = pixels(scenes[0] / "images/000.png")
    save(
        f"renders/images/000.{'exr' if linear else 'png'}",
        (picture / 255) ** 2.2 * 30 if linear else picture,
    )
    bluer = recipe(192, linear, objects={"x": {"blue": 0.4}})
    compositor, bluer = bluer.compositor(Dataset.open("renders", prefer_linear=True))
    before = load_frame(compositor.renders[0], 192).pixels
    after = compositor.compose(compositor.renders[0].sample, bluer.cameras["a"].scene, "").pixels
    changed, fruit = after[..., 2] > 1.5 * before[..., 2], picture[..., 0] > 150
    assert (changed & fruit).sum() / (changed | fruit).sum() > 0.7
    assert np.allclose(after[..., :2], before[..., :2], rtol=1e-3)


@pytest.fixture
def small_blue(scenes):
    """Photographs whose fruit is half the size, and blue."""
    known = recipe(192, scale={"zoom": 0.5}, objects={"fruit": {"red": -0.5, "blue": 0.6}})
    return gapkit.apply(known, scenes[1], Path("unlike").resolve()).out


def test_a_few_labels_give_the_objects_size_and_colour(scenes, small_blue):
    [[renders], [real]] = read(scenes[0], small_blue).examples
    compositor = SceneCompositor(renders, ["fruit"], 192)
    camera = fit_scene(Camera(labelled_scene=Scene()), compositor, real[:3])
    always = replace(camera, labelled_scene=replace(camera.labelled_scene, probability=1))
    rendered = [render_frame(compositor, render, always, render.sample.name) for render in renders]
    unseen = [load_frame(example, 192) for example in real[3:]]
    assert size_stats(rendered, 0).side == pytest.approx(size_stats(unseen, 0).side, rel=0.2)
    expected = ColourStats.of(unseen, 0).difference
    assert ColourStats.of(rendered, 0).difference == pytest.approx(expected, abs=0.12)
    assert fit_scene(camera, compositor, []).labelled_scene == Scene()


def test_measure_says_what_to_change_in_the_renderer(scenes, small_blue, tiny):
    [domain] = gapkit.measure(scenes[0], small_blue, size=192, **tiny).domains.values()
    found = domain.diagnosis
    assert found["camera"] + found["content"] == pytest.approx(domain.gap)
    assert found["classes"]["fruit"]["scale"] == pytest.approx(2, rel=0.15)
    assert all(
        words in found["advice"][0] for words in ("x too large", "x too few", "another colour")
    )
    save(small_blue / "labels/000.txt", "0 320 240 50 50")
    [domain] = gapkit.measure(scenes[0], small_blue, size=192, **tiny).domains.values()
    assert domain.diagnosis == found | {"classes": {}, "advice": []}


def test_a_search_finds_the_scale_and_the_colour_without_labels(scenes, small_blue):
    shutil.rmtree(small_blue / "labels")
    options = {"stages": ["scale", "objects"], "size": 192}
    [camera] = gapkit.search(scenes[0], small_blue, **options).recipe.cameras.values()
    low, high = camera.scene.stages["scale", None].ranges["zoom"]
    assert low < 0.5 < high < 1
    fruit = camera.scene.stages["objects", "fruit"].ranges
    assert fruit["blue"][0] > 0.3 > -0.3 > fruit["red"][1]


def test_edited_labels_are_a_new_job_even_where_none_are_written(scenes):
    shutil.copytree(scenes[0], "renders", ignore=shutil.ignore_patterns("0[1-3]*"))
    known = recipe(48, objects={"fruit": {"blue": 0.6}})
    gapkit.apply(known, "renders", "out", labels=False)
    save("renders/labels/000.txt", "0 .5 .5 .9 .9")
    with pytest.raises(GapkitError, match="already holds files"):
        gapkit.apply(known, "renders", "out", labels=False)


def test_labels_shape_nothing_but_the_labelled_scene(scenes, small_blue, tiny):
    options = tiny | {"size": 48, "rounds": 1, "trials": 0}
    first = gapkit.search(scenes[0], small_blue, **options)
    held = json.loads((first.run / "split.json").read_text())["folders"][1]["held_out"]
    for path in held:
        save(small_blue / "labels" / f"{Path(path).stem}.txt", "0 .5 .5 .9 .9")
    assert gapkit.search(scenes[0], small_blue, **options).recipe == first.recipe
    for path in (small_blue / "labels").iterdir():
        path.write_text("0 .5 .5 .9 .9")
    second = gapkit.search(scenes[0], small_blue, **options).recipe
    assert second != first.recipe
    assert second.without_labels() == first.recipe.without_labels()
    assert not gapkit.search(scenes[0], small_blue, objective="gap", **options).recipe.scenes


def test_an_episode_uses_only_its_own_labels(scenes, small_blue, blobs):
    def scores(labelled_scene, arms):
        camera = Camera.from_dict({"labelled_scene": labelled_scene})
        options = {"shots": [0, 1], "episodes": 1, "evaluator": blobs, "arms": arms}
        found = gapkit.evaluate(scenes[0], small_blue, recipe=Recipe({"a": camera}, 192), **options)
        return {(row["arm"], row["shots"]): row["map50"] for row in found.episodes}

    told = scores({"objects": {"fruit": {"red": -0.5, "blue": 0.6}}}, ["synthetic", "recipe"])
    assert told["recipe", 0] == told["synthetic", 0] < 0.1
    again = scores({}, ["recipe", "pseudo-labels"])
    assert again["recipe", 1] == told["recipe", 1] > 0.2
    assert again["pseudo-labels", 1] != again["recipe", 1]


def test_train_gives_pseudo_labels_to_no_test_image(scenes, blobs):
    shutil.copytree(scenes[1], "real", ignore=shutil.ignore_patterns("0[1-3]*.txt"))
    shutil.copytree(scenes[1], "test", ignore=shutil.ignore_patterns("0[0-2]*"))
    trained = gapkit.train(
        scenes[0], "real", test="test", evaluator=blobs, pseudo_labels=True, size=96
    )
    assert (trained.settings["real_images"], trained.settings["pseudo_labelled"]) == (10, 20)


def test_the_zoom_range_is_wide_where_the_losses_are_flat():
    sharp, flat = (scale_from(np.abs(OCTAVES + 1) ** power) for power in (1, 4))
    assert flat.ranges["zoom"][0] < sharp.ranges["zoom"][0] < 0.5 < sharp.ranges["zoom"][1]
    assert scale_from(np.abs(OCTAVES)) is None


def test_a_recipe_is_version_one_until_it_has_a_scene():
    assert (Recipe().to_dict()["version"], recipe(scale={}).to_dict()["version"]) == (1, 2)
    with pytest.raises(GapkitError, match="scene: scale: zoom: it must lie between"):
        recipe(scale={"zoom": 0})
    with pytest.raises(GapkitError, match="unknown class in the recipe 'leaf'"):
        gapkit.apply(recipe(objects={"leaf": {}}), write("renders", NAMED), "out")
