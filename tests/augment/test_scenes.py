import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import pixels, save, small_and_blue, texture, tree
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
from gapkit import Boxes, Camera, Frame, GapkitError, Recipe
from gapkit.annotations.placement import Placement
from gapkit.augment.fitting import RenderedObjects, SceneFit, fit_scene, render_frame
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.augment.scene.scene import Scene
from gapkit.augment.scene.statistics import ColourStats, colour_is_class, size_stats
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import read_examples
from gapkit.datasets.frames import load_frame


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
    return small_and_blue(scenes)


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


def test_one_labelled_object_recolours_nothing_and_rescales_few_renders(scenes, small_blue):
    [[renders], [real]] = read_examples(
        [[Dataset.open(f)] for f in (scenes[0], small_blue)]
    ).examples
    one = replace(real[0], truth=real[0].truth[real[0].truth.scores > 0][:1])
    compositor = SceneCompositor(renders, ["fruit"], 192)
    scene = fit_scene(Camera(labelled_scene=Scene()), compositor, [one]).labelled_scene
    assert (scene.probability, scene.classes) == (0.2, []) and ("scale", None) in scene.stages


def test_measure_says_what_to_change_in_the_renderer(scenes, small_blue, tiny):
    [domain] = gapkit.measure(scenes[0], small_blue, size=192, **tiny).domains.values()
    found = domain.diagnosis
    assert found["camera"] + found["content"] == pytest.approx(domain.gap)
    assert found["classes"]["fruit"]["scale"] == pytest.approx(2, rel=0.15)
    assert all(
        words in found["advice"][0] for words in ("x too large", "x too few", "another colour")
    )
    assert min(found["camera_over_floor"], found["content_over_floor"]) > 1
    [renamed] = gapkit.measure(
        scenes[0], small_blue, classes=["berry=fruit"], size=192, **tiny
    ).domains.values()
    assert renamed.diagnosis["classes"] == {"berry": found["classes"]["fruit"]}
    save(small_blue / "labels/000.txt", "0 320 240 50 50")
    [domain] = gapkit.measure(scenes[0], small_blue, size=192, **tiny).domains.values()
    assert domain.diagnosis == found | {"classes": {}, "advice": []}


def test_edited_labels_are_a_new_job_even_where_none_are_written(scenes):
    shutil.copytree(scenes[0], "renders", ignore=shutil.ignore_patterns("0[1-3]*"))
    known = recipe(48, objects={"fruit": {"blue": 0.6}})
    gapkit.apply(known, "renders", "out", labels=False)
    save("renders/labels/000.txt", "0 .5 .5 .9 .9")
    with pytest.raises(GapkitError, match="already holds files"):
        gapkit.apply(known, "renders", "out", labels=False)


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


def squares(colours, side=20, classes=(0,), noise=0):
    """For each colour, a grey frame with one square. The classes take turns."""
    frames = []
    for number, colour in enumerate(colours):
        picture = np.random.default_rng(number).normal(128, noise, (96, 96, 1)).repeat(3, 2)
        picture[30 : 30 + side, 30 : 30 + side] = colour
        labels = Boxes.of([[30, 30, 30 + side, 30 + side]], [classes[number % len(classes)]])
        frames.append(Frame(picture.clip(0, 255).astype(np.uint8), labels))
    return frames


RED, BLUE = (220, 30, 30), (30, 30, 220)


@pytest.fixture
def rendered(scenes):
    return RenderedObjects(SceneCompositor(read(scenes[0]).examples[0][0], ["fruit"], 96))


def test_the_zoom_range_is_wide_where_the_photographs_disagree(rendered):
    alike, unlike = (
        SceneFit(rendered, squares([RED], first) + squares([RED], second)).scale.ranges["zoom"]
        for first, second in ((20, 20), (10, 30))
    )
    assert unlike[0] < alike[0] < alike[1] < unlike[1]


def test_colour_is_the_class_only_if_it_tells_the_classes_apart():
    assert colour_is_class(squares([RED, BLUE] * 4, classes=(0, 1)), [0, 1])
    assert not colour_is_class(squares([RED] * 8, classes=(0, 1)), [0, 1])
    assert not colour_is_class(squares([RED, RED, BLUE, BLUE] * 2, classes=(0, 1)), [0, 1])


def test_objects_of_many_colours_are_not_painted_in_their_mean(rendered):
    varied = SceneFit(rendered, squares([(0, 0, 0), (255, 255, 255), RED, BLUE] * 2))
    assert not varied.objects(Camera(), Scene())
    flat = SceneFit(rendered, squares([BLUE] * 8)).objects(Camera(), Scene())["fruit"].ranges
    assert flat["blue"][0] > 0.3 and flat["contrast"][0] >= 1


def test_a_busy_background_is_flattened_only_for_plain_photographs(rendered):
    assert SceneFit(rendered, squares([BLUE] * 4)).background.ranges["contrast"][1] < 0.3
    assert SceneFit(rendered, squares([BLUE] * 4, noise=25)).background is None


def test_the_background_stage_leaves_the_objects_alone():
    plain = recipe(background={"contrast": 0, "green": 0.1})
    save("renders/images/a.png", picture := texture(64, 64))
    save("renders/masks/a.png", mask := np.pad(np.ones((16, 16), np.uint8), 24))
    gapkit.apply(plain, "renders", "out", labels=False)
    made = pixels("out/images/a.png")
    assert np.array_equal(made[mask > 0], picture[mask > 0])
    assert np.ptp(made[mask == 0], 0).max() <= 1 and Recipe.load("out/recipe.yaml") == plain
    assert made[0, 0] == pytest.approx(np.add(picture.mean((0, 1)), [0, 25.5, 0]), abs=12)


def test_a_recipes_classes_may_be_merged_or_left_out():
    write("renders", NAMED)
    scene = Scene.from_dict({"objects": {"pod": {"red": 0.1}, "flower": {"red": 0.2}}})
    merged, kept = (
        read_examples([[Dataset.open("renders", prefer_linear=False)]], classes=classes)
        for classes in (["organ=pod,flower"], ["pod"])
    )
    assert scene.for_classes(merged).classes == ["organ"]
    assert scene.for_classes(merged).renamed(merged.own_names()).classes == ["pod", "flower"]
    assert scene.for_classes(kept) == Scene.from_dict({"objects": {"pod": {"red": 0.1}}})


def test_a_mix_takes_its_shares_and_labels_can_be_left_out():
    dark = {"weight": 0.25, "stages": {"exposure": {"stops": -1}}}
    written = {"weight": 2, "mix": {"dark": dark}, "without_labels": {"stages": {"blur": {}}}}
    mixed = Recipe({"a": Camera.from_dict(written)})
    drawn = [bool(mixed.camera_for(str(key)).stages) for key in range(2000)]
    assert np.mean(drawn) == pytest.approx(0.25, abs=0.03)
    assert Recipe.from_dict(mixed.to_dict()) == mixed and mixed.to_dict()["version"] == 5
    unlabelled = Camera.from_dict({"weight": 2, "stages": {"blur": {}}})
    assert mixed.without_labels().cameras == {"a": unlabelled}
    with pytest.raises(GapkitError, match="sum to 2"):
        Camera.from_dict({"mix": {"a": {}, "b": {}}})


def test_a_recipe_is_version_one_until_it_has_a_scene():
    assert (Recipe().to_dict()["version"], recipe(scale={}).to_dict()["version"]) == (1, 2)
    with pytest.raises(GapkitError, match="scene: scale: zoom: it must lie between"):
        recipe(scale={"zoom": 0})
    with pytest.raises(GapkitError, match="unknown class in the recipe 'leaf'"):
        gapkit.apply(recipe(objects={"leaf": {}}), write("renders", NAMED), "out")
