import errno
from pathlib import Path

import numpy as np
import pytest
from helpers import pixels, save, texture, tree

import gapkit
from gapkit import Camera, GapkitError, Progress, Recipe


def recipe(linear=False, **stages):
    return Recipe({"one": Camera.from_dict({"stages": stages})}, 48, linear)


NOISY = recipe(exposure={"stops": [-1, 1]}, noise={"shot": 0.05}, jpeg={"quality": [50, 90]})


@pytest.fixture
def source(tmp_path):
    for number in range(12):
        save(tmp_path / f"in/images/{number:02}.png", texture(seed=number))
        save(tmp_path / f"in/labels/{number:02}.txt", "0 0.5 0.5 0.2 0.2\n")
    return tmp_path / "in"


class Interrupt(Progress):
    def advance(self, task, done, total):
        if done == 3:
            raise KeyboardInterrupt


def test_an_empty_recipe_changes_nothing_and_leaves_the_input_alone(source, tmp_path):
    before = tree(source)
    applied = gapkit.apply(Recipe(size=48), source, tmp_path / "out")
    assert (applied.images, applied.labelled, applied.skipped) == (12, 12, [])
    assert np.array_equal(pixels(tmp_path / "out/images/07.png"), texture(seed=7))
    assert tree(source) == before


def test_the_seed_alone_fixes_the_result(source, tmp_path, monkeypatch):
    for name, workers, seed in (("a", "1", 0), ("b", "5", 0), ("c", "5", 1)):
        monkeypatch.setenv("GAPKIT_WORKERS", workers)
        gapkit.apply(NOISY, source, tmp_path / name, seed=seed, copies=2)
    a, b, c = (tree(tmp_path / name / "images") for name in "abc")
    assert a == b
    assert len({*a.values(), *c.values()}) == 48


def test_a_jpeg_is_compressed_once(source, tmp_path):
    for suffix in ("png", "jpg"):
        gapkit.apply(NOISY, source, tmp_path / suffix, format=suffix)
    png, jpg = (pixels(tmp_path / f"{suffix}/images/00.{suffix}") for suffix in ("png", "jpg"))
    assert np.array_equal(png, jpg)


def test_one_camera_can_be_picked(source, tmp_path):
    two = Recipe({"dark": recipe(exposure={"stops": -20}).cameras["one"], "day": Camera()}, 48)
    gapkit.apply(two, source, tmp_path / "out", camera="Dark")
    assert not any(pixels(path).any() for path in (tmp_path / "out/images").iterdir())
    with pytest.raises(GapkitError, match="unknown camera 'dusk'"):
        gapkit.apply(two, source, tmp_path / "other", camera="dusk")


def test_the_recipe_picks_exr_or_png_and_refuses_the_wrong_kind(source, tmp_path):
    save(tmp_path / "both/a.exr", np.full((32, 48, 3), (0.5, 0.18, 0.02)))
    save(tmp_path / "both/a.png", texture())
    for linear, corner in ((True, [188, 118, 39]), (False, texture()[0, 0].tolist())):
        assert gapkit.apply(recipe(linear), tmp_path / "both", tmp_path / str(linear)).images == 1
        assert pixels(tmp_path / f"{linear}/images/a.png")[0, 0].tolist() == corner
    with pytest.raises(GapkitError, match=r"is for linear \(EXR\) renders"):
        gapkit.apply(recipe(linear=True), source, tmp_path / "out")


def test_a_corrupt_render_is_named_and_costs_no_other(source, tmp_path):
    save(source / "images/03.png", (source / "images/03.png").read_bytes()[:900])
    applied = gapkit.apply(NOISY, source, tmp_path / "out")
    assert applied.images == 11
    assert "03.png: truncated" in applied.skipped[0]
    assert not [name for name in tree(tmp_path / "out") if "03" in name]


def test_a_users_files_are_never_overwritten(source, tmp_path):
    save(tmp_path / "mine/images/00.png", "mine")
    with pytest.raises(GapkitError, match="already holds files"):
        gapkit.apply(NOISY, source, tmp_path / "mine")
    assert tree(tmp_path / "mine") == {"images/00.png": b"mine"}
    for renders, out in ((source, source / "more"), (source / "images", source / "labels/more")):
        with pytest.raises(GapkitError, match="inside the input folder"):
            gapkit.apply(NOISY, renders, out)


def test_the_same_job_again_is_done_and_another_is_refused(source, tmp_path):
    (tmp_path / "out").mkdir()
    first = gapkit.apply(NOISY, source, tmp_path / "out")
    assert gapkit.apply(NOISY, source, tmp_path / "out") == first
    with pytest.raises(GapkitError, match="already holds files"):
        gapkit.apply(NOISY, source, tmp_path / "out", seed=1)


def test_an_interrupted_run_shows_nothing_and_resumes(source, tmp_path):
    gapkit.apply(NOISY, source, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        gapkit.apply(NOISY, source, tmp_path / "out", progress=Interrupt())
    assert not (tmp_path / "out").exists()
    [started] = tmp_path.glob(".out*/*/images/00.png")
    written_at = started.stat().st_mtime_ns
    gapkit.apply(NOISY, source, tmp_path / "out")
    assert tree(tmp_path / "out") == tree(tmp_path / "whole")
    assert (tmp_path / "out/images/00.png").stat().st_mtime_ns == written_at
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out", "whole"]


def test_a_full_disk_is_an_error_not_a_skipped_image(source, tmp_path, monkeypatch):
    def full(path, mode="r", *rest, usual=Path.open, **options):
        if "w" in mode:
            raise OSError(errno.ENOSPC, "No space left on device")
        return usual(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", full)
    with pytest.raises(OSError, match="No space left"):
        gapkit.apply(NOISY, source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_damaged_render_is_skipped_and_lends_neither_pixels_nor_labels_to_another():
    for n in range(3):
        save(f"renders/images/{n}.png", texture(48, 48, n))
        save(f"renders/labels/{n}.txt", f"{n} .5 .5 .4 .4")
    save(damaged := Path("renders/images/1.png"), damaged.read_bytes()[:2000])
    recipe = Recipe({"a": Camera.from_dict({"scene": {"scale": {"zoom": 0.3}}})}, 48)
    applied = gapkit.apply(recipe, "renders", "out")
    assert applied.images == 2 and "1.png" in applied.skipped[0]
    lines = [
        line for path in Path("out/labels").iterdir() for line in path.read_text().splitlines()
    ]
    assert {line[0] for line in lines} == {"0", "2"} and len(lines) >= 18
