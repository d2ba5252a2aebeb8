from collections import Counter

import pytest
from helpers import save
from hypothesis import given
from hypothesis import strategies as st

from gapkit import Camera, GapkitError, Recipe
from gapkit.augment.camera.registry import STAGES
from gapkit.augment.stages import Stage
from gapkit.searches.space import Space

# As version 1 is stored. It must open in every later release.
STORED = """\
version: 1
size: 416
input: 8bit
cameras:
  day:
    weight: 1
    stages:
      colour_matrix: {red_from_green: 0.1}
      noise:
        probability: 0.5
        read: [0.001, 0.02]
"""
STAGES_READ = {
    "colour_matrix": Stage({"red_from_green": (0.1, 0.1)}),
    "noise": Stage({"read": (0.001, 0.02)}, 0.5),
}


@pytest.mark.parametrize(
    "content",
    [
        STORED,
        STORED.replace("0.001", "1e-3"),
        STORED.replace("0.5", "50%"),
        STORED.replace("0.5", "0,5"),
        STORED.replace("0.5", '"0.5"  # half'),
        STORED.replace("colour_matrix", "Color-Matrix").replace("size", "Size"),
        STORED.replace("8bit", "8-bit"),
        STORED.replace("  ", "\t"),
        STORED.replace(" ", "\N{NO-BREAK SPACE}"),
        STORED.replace("\n", "\r\n").encode("utf-8-sig"),
        STORED.encode("utf-16"),
        f"---\n# mine\n\n{STORED}\n\n",
    ],
)
def test_a_recipe_as_people_type_it(tmp_path, content):
    assert Recipe.load(save(tmp_path / "r.yaml", content)) == Recipe({"day": Camera(STAGES_READ)})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("noise:", "noize:", "camera day: unknown stage 'noize'; did you mean 'noise'"),
        ("read:", "red:", "noise: unknown parameter 'red'; did you mean 'read'"),
        ("cameras", "camras", "unknown key 'camras'"),
        ("version: 1", "version: 99\nscene: {}", "version 99"),
        ("size: 416\n", "", "needs `size:`"),
        ("416", "100000", "size must lie between"),
        ("0.5", "1.5", "probability: it must lie between 0 and 1"),
        ("0.5", "[0, 1]", "probability takes one number"),
        ("0.5", ".nan", "expected a number"),
        ("416", "41\N{SUPERSCRIPT TWO}", "expected a number"),
        ("[0.001, 0.02]", "[0.02, 0.001]", "0.02 is above 0.001"),
        ("[0.001, 0.02]", "[0,001, 0,02]", "got 4 numbers"),
        ("0.02]", "0.02", "line 12"),
        ("weight: 1", "weight: 0", "every camera has weight 0"),
        ("weight: 1", "weight: 1\n    weight: 2", "line 7: found duplicate key"),
        ("8bit", "!!python/object/apply:os.getcwd []", "line 3"),
    ],
)
def test_a_mistake_is_one_line_with_its_place(tmp_path, old, new, cause):
    with pytest.raises(GapkitError, match=cause) as caught:
        Recipe.load(save(tmp_path / "r.yaml", STORED.replace(old, new)))
    assert "r.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


@st.composite
def cameras(draw):
    stages = {}
    for stage in draw(st.sets(st.sampled_from(list(STAGES)))):
        ends = {n: st.floats(p.low, p.high) for n, p in STAGES[stage].items()}
        ranges = {name: tuple(sorted([draw(end), draw(end)])) for name, end in ends.items()}
        stages[stage] = Stage(ranges, draw(st.floats(0, 1)))
    return Camera(stages, draw(st.floats(0.1, 9)))


NAMES = st.sampled_from(["day", "2022", "no", "null", "a: b", "été", "#1", "1e3"])


@given(st.dictionaries(NAMES, cameras(), max_size=3), st.integers(16, 8192), st.booleans())
def test_a_saved_recipe_loads_as_it_was(tmp_path, cameras, size, linear):
    Recipe(cameras, size, linear).save(tmp_path / "r.yaml")
    assert Recipe.load(tmp_path / "r.yaml") == Recipe(cameras, size, linear)


def test_cameras_are_drawn_by_weight():
    recipe = Recipe({"a": Camera(weight=1), "off": Camera(weight=0), "b": Camera(weight=3)})
    drawn = Counter(recipe.camera_for(str(key)).weight for key in range(2000))
    assert drawn[0] == 0
    assert drawn[3] / 2000 == pytest.approx(0.75, abs=0.03)


def test_the_shipped_spaces_cover_every_stage():
    for name in ("8bit", "linear"):
        assert Space.load(name).limits.keys() == STAGES.keys()


def test_stages_are_picked_by_family_or_by_name():
    picked = Space.load("8bit").only(["Gamma", "white-balance"])
    assert list(picked.families) == ["white_balance", "tone"]
    assert list(picked.limits) == ["auto_white_balance", "channel_gains", "gamma"]
    with pytest.raises(GapkitError, match="did you mean 'blur'"):
        Space.load("8bit").only(["blurr"])
