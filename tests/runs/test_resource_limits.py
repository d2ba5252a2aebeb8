"""Small files that would expand to exhaust the memory are refused."""

import json
import shutil

import pytest
from helpers import STORED, save, texture
from PIL import Image

import gapkit
from gapkit import GapkitError


def aliases(depth, nest="[{}]"):
    levels = (
        f"a{n}: &a{n} {nest.format(','.join([f'*a{n - 1}'] * 10))}\n" for n in range(1, depth)
    )
    return "a0: &a0 {x: 1}\n" + "".join(levels)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("recipe.yaml", aliases(9) + "version: *a8", "aliases expand"),
        ("recipe.yaml", aliases(12, "{{<<: [{}]}}"), "aliases expand"),
        ("recipe.yaml", "version: &a [*a]", "nested too deeply"),
        ("renders/data.yaml", aliases(9) + "names: [*a8]", "aliases expand"),
        ("renders/x.json", '{"images": ' + "[" * 10**5 + "]" * 10**5 + "}", "nested too deeply"),
        ("renders/x.json", '{"images": ' + "9" * 10**5 + "}", "thousands of digits"),
    ],
    ids=lambda value: value[:20],
)
def test_files_that_would_exhaust_the_machine_are_refused(name, content, cause):
    shutil.copytree(STORED / "renders", "renders")
    shutil.copy(STORED / "recipes/1.yaml", "recipe.yaml")
    save(name, content)
    with pytest.raises(GapkitError, match=f"{name}: .*{cause}"):
        gapkit.apply("recipe.yaml", "renders", "out")


def test_ordinary_aliases_are_read():
    text = "version: 1\nsize: 64\ninput: 8bit\ncameras:\n  a: &a {weight: 2}\n  b: {<<: *a}\n"
    assert gapkit.Recipe.load(save("recipe.yaml", text)).cameras["b"].weight == 2


def test_masks_have_the_size_limit_of_images(blobs):
    save("set/images/a.png", texture(32, 32))
    save("set/masks/a.png", Image.new("1", (13000, 13000)))
    with pytest.raises(GapkitError, match=r"masks/a\.png: 13000x13000 is past the limit"):
        gapkit.train("set")
    with pytest.raises(GapkitError, match=r"masks/a\.png: 13000x13000 is past the limit"):
        gapkit.apply(STORED / "recipes/1.yaml", "set", "out")
    shutil.rmtree("set/masks")
    runs = {"size": [10**5, 10**5], "counts": [10**10]}
    annotation = {"image_id": 1, "category_id": 1, "segmentation": runs}
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [annotation]}
    save("set/coco.json", json.dumps(document | {"categories": [{"id": 1, "name": "a"}]}))
    with pytest.raises(GapkitError, match=r"coco\.json: 100000x100000 is past the limit"):
        gapkit.train("set")
