"""What one command leaves for the next must never make that one wrong."""

import json
import os
import shutil
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from gapkit.cli import console
from helpers import STORED, save, texture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gapkit
from gapkit import GapkitError
from gapkit.datasets import duplicates
from gapkit.runs.files import fingerprint

QUICK = {"rounds": 1, "trials": 0, "stages": ["exposure"], "size": 64}


@pytest.fixture
def sets():
    for name in ("renders", "photos", "test"):
        shutil.copytree(STORED / name, name)
    save("other/a.png")


@pytest.mark.parametrize("measured", ["test", "other", "photos"])
def test_measure_changes_nothing_for_a_bare_train(sets, run, small, blobs, measured):
    search = ["--stages", "exposure", "--rounds", 1, "--trials", 0]
    run("search", "renders", "photos", "--test", "test", *search, *small)
    assert run("measure", "renders", measured, *small)[0] == 0
    _, printed, said = run("train", "--evaluator", blobs, "--json")
    assert "Taking renders photos --test test" in said and "Taking the recipe" in said
    assert json.loads(printed)["settings"]["real_images"] == 4
    taken = "other" if measured == "other" else "photos --test test"
    assert f"Taking renders {taken} from" in run("search", *search)[2]


def test_a_recipe_carries_the_record_of_its_search(sets, tiny, blobs, run):
    found = gapkit.search("renders", "photos", **QUICK | {"stages": ["scale"]}, **tiny)
    gapkit.Recipe.load(found.recipe_path).save("copy.yaml")
    Image.open("photos/images/2.png").resize((80, 80)).save("test/images/9.jpg", quality=95)
    save("test/labels/9.txt", "")
    for gone in (found.run, "photos", os.environ["GAPKIT_CACHE"]):
        shutil.rmtree(gone)
    options = {"test": "test", "evaluator": blobs}
    with pytest.raises(GapkitError, match=r"searched on the test image .*9\.jpg as 2\.png"):
        gapkit.train("renders", "other", recipe="copy.yaml", **options)
    words = ["renders", "other", "--test", "test", "--evaluator", blobs]
    assert "cannot be checked" in run("train", *words, "--recipe", STORED / "recipes/1.yaml")[2]


def test_a_copied_recipe_is_evaluated_on_what_its_search_held_out(scenes, tiny, blobs):
    shutil.copytree(scenes[1], "real", ignore=shutil.ignore_patterns("0[23]?.*"))
    found = gapkit.search(scenes[0], "real", **QUICK, **tiny)
    held = json.loads((found.run / "split.json").read_text())["folders"][1]["held_out"]
    result = gapkit.evaluate(
        scenes[0], "real", recipe=found.recipe, evaluator=blobs, shots=1, episodes=1
    )
    assert result.settings["test_images"]["real"] == [sorted(Path(name).stem for name in held)]

    stored = json.loads(gapkit.report(found).with_name("report.json").read_text())
    rows = [s["data"]["rows"] for s in stored["sections"] if s["kind"] == "pictures"]
    shown = {one["caption"] for row in (rows[0]["real"], rows[1][""]) for one in row}
    assert len(shown) >= 6 and not shown & {Path(name).name for name in held}


def test_measure_advises_on_no_test_image(sets, tiny):
    shutil.move("test", "photos/valid")
    for folder, advised in (("photos", 4), ("photos/valid/images", 0)):
        page = gapkit.report(gapkit.measure("renders", folder, size=48, **tiny))
        sections = json.loads(page.with_name("report.json").read_text())["sections"]
        assert sum(len(s["data"]["rows"][""]) for s in sections if "worst" in s["title"]) == advised


def test_predict_takes_the_model_that_train_last_wrote(sets, blobs):
    old = gapkit.train("renders", evaluator=blobs, size=64, out="model").model.read_bytes()
    shutil.rmtree("model/studies")
    save("renders/classes.txt", "new\n")
    gapkit.train("renders", evaluator=blobs, size=64, out="model")
    assert gapkit.predict("model", "photos", "found", evaluator=blobs).classes == ["new"]
    assert json.loads(Path("model/result.json").read_text())["classes"] == ["new"]
    assert Path("model/model-old-1.safetensors").read_bytes() == old

    script = Path(blobs.partition(":")[0]).read_text().replace("0.6", "0.9")
    with pytest.raises(GapkitError, match="already holds files"):
        gapkit.predict("model", "photos", "found", evaluator=f"{save('own.py', script)}:Blobs")


def test_the_seed_reaches_the_automatic_search(sets, monkeypatch, blobs):
    def search(*_, seed, **options):
        raise GapkitError(f"seed {seed}")

    monkeypatch.setattr("gapkit.episodes.recipes.search", search)
    with pytest.raises(GapkitError, match="seed 7"):
        gapkit.evaluate("renders", "photos", test="test", evaluator=blobs, shots=1, seed=7)


def test_job_keys_hash_values_and_not_names():
    from dataclasses import make_dataclass

    first, second = (make_dataclass(name, [name.lower()]) for name in ("Old", "New"))
    long = np.zeros(5000)
    assert fingerprint(first(long)) == fingerprint(second(long))
    assert fingerprint(long) != fingerprint(np.eye(5000)[2500])
    with pytest.raises(TypeError):
        fingerprint(object())


def test_copies_of_one_photograph_count_once(scenes, tiny):
    picture = Image.open(scenes[1] / "images/000.jpg")
    save("one/0.png", picture)
    for number in range(8):
        save(f"copies/{number}.jpg", picture.resize((192 - 4 * number,) * 2), quality=90)
        save(f"lights/{number}.png", (np.asarray(picture) * (1 - 0.07 * number)).astype("u1"))
    found = gapkit.measure(scenes[0], "one", "copies", "lights", size=96, **tiny).domains
    assert [domain.real_images for domain in found.values()] == [1, 1, 8]
    assert found["copies"].verdict == "No verdict: that takes 8 different real images, not 1."
    assert found["copies"].gap < 2 * found["one"].gap


@given(st.integers(0, 2**32), st.lists(st.integers(0, 70), max_size=20))
def test_near_duplicates_are_those_within_the_hamming_distance(seed, flips):
    rng = np.random.default_rng(seed)
    bits = rng.integers(2, size=(len(flips), 512), dtype=np.uint8)
    changed = [row ^ (rng.permutation(512) < count) for row, count in zip(bits, flips, strict=True)]
    ours, theirs = ([np.packbits(row).tobytes() for row in side] for side in (bits, changed))
    found = {row: [*matches] for row, matches in duplicates.near_duplicates(ours, theirs)}
    assert found == {row: [row] for row, count in enumerate(flips) if count <= 40}


def test_stored_hashes_keep_their_meaning():
    signature = duplicates.ImageSignature.of(STORED / "photos/images/0.png", 64)
    code = (
        "0NB3jubtbY5zpp4NOfHdgbO+va5L+XW67cIXxCzRONVm"
        + "vlxLhc5NxM83xTg84ZGCjiPSxKfs91uCJc7xFx6T5w=="
    )
    [stored] = duplicates.parse_signatures([f"digest {code}"])
    assert list(duplicates.near_duplicates([signature.hash], [stored.hash]))


def test_a_log_gets_a_line_in_a_long_silence(capsys):
    class OneTick(Event):
        def wait(self, _):
            done = self.is_set()
            self.set()
            return done

    bars = console.Bars()
    bars.advance("checking", 3, 9)
    bars.keep_alive(OneTick())
    assert not capsys.readouterr().err
    bars.written -= 8
    bars.keep_alive(OneTick())
    assert capsys.readouterr().err.endswith("] checking: 3 of 9\n")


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
def test_files_that_would_exhaust_the_machine_are_refused(sets, name, content, cause):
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
