import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import pixels, save, tree
from PIL import Image

import gapkit
from gapkit import Boxes, Camera, GapkitError, Recipe
from gapkit.demo import make_scenes
from gapkit.episodes.conditions import DEFAULT_ARMS
from gapkit.models.evaluator import find_evaluator

BRIGHT = {"exposure": {"stops": [0.6, 1.6]}, "channel_gains": {"red": 1.25, "blue": 0.85}}
RECIPE = Recipe({"bright": Camera.from_dict({"stages": BRIGHT})}, size=96)


class Lines(gapkit.Progress):
    def __init__(self):
        self.text = ""

    def say(self, line):
        self.text += f"{line}\n"


def copy_subset(source, target, numbers):
    for number in numbers:
        for name in (f"images/{number:03}.jpg", f"labels/{number:03}.txt"):
            save(Path(target, name), (source / name).read_bytes())
    return target


def test_the_three_commands_follow_one_another(run, scenes, small, blobs):
    before = [tree(folder) for folder in scenes]
    run("measure", *scenes, *small, "--size", 96)
    found = json.loads(
        run("search", "--objective", "gap", "--rounds", 3, "--trials", 0, "--json")[1]
    )
    words = ["evaluate", "--shots", 0, 1, 5, "--episodes", 3, "--evaluator", blobs]
    status, out, err = run(*words, "--json")
    result = json.loads(out)
    assert status == 0
    assert all(text in err for text in (found["recipe"], "24 trainings", "Estimated time"))
    means = {(r["arm"], r["shots"]): r["mean"] for r in result["results"] if r["metric"] == "map50"}
    assert len(means) == 8
    assert 0.3 < means["recipe", 5] <= 1
    assert {row["domain"] for row in result["results"]} == {str(scenes[1])}

    split = json.loads(Path(found["run"], "split.json").read_text())["folders"][1]
    [[tested]] = result["settings"]["test_images"].values()
    assert tested == sorted(Path(path).stem for path in split["held_out"])
    draws = defaultdict(set)
    for row in result["episodes"]:
        draws[row["shots"], row["episode"]].add(frozenset(row["drawn"]))
        assert (len(row["drawn"]), {*row["drawn"]} & {*tested}) == (row["shots"], set())
    assert {len(alike) for alike in draws.values()} == {1}
    assert len(draws[5, 0] | draws[5, 1] | draws[5, 2]) == 3

    _, out, err = run(*words)
    assert "of which 24 are already done" in err
    assert all(text in out for text in ("mAP50-95", "Labelled boxes", "5 labels with this recipe"))
    rows = list(csv.DictReader(Path(result["run"], "results.csv").read_text().splitlines()))
    assert float(rows[0]["mean"]) == result["results"][0]["mean"]
    assert [tree(folder) for folder in scenes] == before


def test_a_killed_run_resumes_to_the_same_result(scenes, blobs, monkeypatch):
    RECIPE.save("recipe.yaml")
    words = ["evaluate", *map(str, scenes), "--recipe", "recipe.yaml", "--evaluator", blobs]
    words += ["--shots", "1", "--episodes", "200", "--out", "run"]
    process = subprocess.Popen([sys.executable, "-m", "gapkit", *words])
    while len(list(Path("run").glob("episodes/*.npz"))) < 2 and process.poll() is None:
        time.sleep(0.02)
    children = psutil.Process(process.pid).children()
    process.kill()
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    options = {"recipe": RECIPE, "evaluator": blobs, "shots": 1, "episodes": 4}
    resumed = gapkit.evaluate(*scenes, out="run", progress=(lines := Lines()), **options)
    assert "already done" in lines.text
    monkeypatch.setenv("GAPKIT_WORKERS", "1")
    assert resumed.results == gapkit.evaluate(*scenes, **options).results


def test_a_failed_episode_loses_no_other(scenes):
    class Fragile(gapkit.Evaluator):
        def fit(self, course):
            if len(course.real) == 2:
                raise ValueError("two is too many")
            if len(course.real) == 3:
                os.kill(os.getpid(), signal.SIGTERM)
            yield self

        def predict(self, picture):
            return Boxes.of()

    options = {"arms": ["real"], "shots": [1, 2, 3, 4], "episodes": 1, "size": 48}
    result = gapkit.evaluate(*scenes, evaluator=Fragile(), **options)
    assert {row["shots"] for row in result.results} == {1, 4}
    errors = [row["error"] for row in result.failed]
    assert errors == ["ValueError: two is too many", "its process died, possibly out of memory"]


def test_only_a_validation_split_chooses_a_checkpoint(scenes, blobs):
    class Forgetful(type(find_evaluator(blobs))):
        def fit(self, course):
            [model] = super().fit(course)
            yield model
            yield type(model)(model.probabilities * 0)

    real = copy_subset(scenes[1], "real", range(9))
    test, validation = (
        copy_subset(scenes[1], "a", range(9, 14)),
        copy_subset(scenes[1], "b", range(14, 19)),
    )
    options = {"arms": ["all-real"], "episodes": 1, "evaluator": Forgetful(), "size": 96}
    [last] = gapkit.evaluate(scenes[0], real, test=test, **options).episodes
    [best] = gapkit.evaluate(scenes[0], real, test=test, validation=validation, **options).episodes
    assert (last["checkpoint"], last["map50"], best["checkpoint"]) == (2, 0, 1)
    assert best["map50"] > 0.3
    with pytest.raises(GapkitError, match="also in validation"):
        gapkit.evaluate(scenes[0], real, test=test, validation=test, **options)


def test_few_labels_are_cross_validated(scenes, blobs):
    real = copy_subset(scenes[1], "real", range(8))
    result = gapkit.evaluate(scenes[0], real, recipe=RECIPE, evaluator=blobs, shots=2, episodes=4)
    folds = result.settings["test_images"]["real"]
    assert sorted(name for fold in folds for name in fold) == [f"{n:03}" for n in range(8)]
    assert len(folds) > 1
    for row in result.episodes:
        assert not {*row["drawn"]} & {*folds[row["episode"] % len(folds)]}


def test_a_search_that_saw_the_only_labels_is_done_again(run, scenes, small, blobs, monkeypatch):
    quick = partial(gapkit.search, rounds=1, trials=0, objective="gap")
    monkeypatch.setattr("gapkit.episodes.recipes.search", quick)
    real = copy_subset(scenes[1], "real", range(6))
    run("search", scenes[0], real, *small, "--rounds", 1, "--trials", 0, "--objective", "gap")
    words = ["--shots", 1, "--episodes", 2, "--evaluator", blobs, "--arms", "recipe", "--json"]
    result = json.loads(run("evaluate", *words)[1])
    splits = sorted(Path(result["run"]).glob("searches/*/split.json"))
    assert len(splits) == 2
    for path, tested in zip(splits, result["settings"]["test_images"]["real"], strict=False):
        searched = json.loads(path.read_text())["folders"][1]["searched"]
        assert not {Path(name).stem for name in searched} & {*tested}


@pytest.mark.parametrize("resized", [False, True])
def test_leaks_are_refused_under_any_name(scenes, tiny, resized):
    real, test = (
        copy_subset(scenes[1], "real", range(5)),
        copy_subset(scenes[1], "test", range(5, 8)),
    )
    unlabelled = copy_subset(scenes[1], "other", range(8, 12))
    found = gapkit.search(
        scenes[0], unlabelled, size=96, rounds=1, trials=0, objective="gap", **tiny
    )
    shutil.copy(found.recipe_path, "moved.yaml")

    def plant(source, target):
        copy = Image.fromarray(pixels(source)).resize((150, 150))
        save(target, copy if resized else Path(source).read_bytes())
        save(target.replace("images", "labels").replace(".jpg", ".txt"), "")

    plant("other/images/009.jpg", "test/images/new.jpg")
    for recipe in (found.recipe_path, "moved.yaml", found.recipe):
        with pytest.raises(GapkitError, match=r"searched on the test image .*new\.jpg as .*009"):
            gapkit.evaluate(scenes[0], real, test=test, recipe=recipe, shots=1)
    plant("real/images/002.jpg", "test/images/new.jpg")
    for command in (gapkit.evaluate, gapkit.train):
        with pytest.raises(GapkitError, match=r"new\.jpg is also in training as .*002"):
            command(scenes[0], real, test=test, recipe=RECIPE)
    plant(scenes[0] / "images/003.png", "test/images/new.jpg")
    with pytest.raises(GapkitError, match=r"new\.jpg is also in training as .*003\.png"):
        gapkit.evaluate(scenes[0], real, test=test, recipe=RECIPE, shots=1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--shots 33", "cannot draw 33 shots; only 3"),
        ("--shots -1", "shots"),
        ("--shots 1.5", "whole numbers"),
        ("--episodes 0", "episodes must lie between"),
        ("--arms recipy", "did you mean 'recipe'"),
        ("--mixing blend", "unknown mixing"),
        ("--evaluator detektor", "did you mean 'detector'"),
        ("--evaluator fpn", "this needs masks"),
        ("--renders 41", "renders must lie between 1 and 40"),
        ("--formats exr", "no EXR renders"),
        ("--unseen year", "needs --metadata"),
        ("--arms real --shots 0", "nothing to train"),
        ("--arms real --shots 1 --episodes 1 --evaluator detector:resnet81", "unknown timm"),
    ],
)
def test_bad_settings_are_one_line(run, scenes, words, cause):
    message, out, _ = run("evaluate", *scenes, "--size", 48, *words.split())
    assert cause in message
    assert ("\n" in message, out) == (False, "")


def test_regimes_and_plots_stay_out_of_training(blobs, tiny):
    renders, real = make_scenes(Path("scenes"), renders=4, photographs=56)
    rows = [(f"{n:03}", "AB"[n >= 48], 2022 + (n % 4 == 3), n % 10) for n in range(56)]
    save("meta.csv", "\n".join(",".join(map(str, r)) for r in [("id", "g", "year", "plot"), *rows]))
    options = {"metadata": "meta.csv", "evaluator": blobs, "arms": ["all-real"], "episodes": 1}
    result = gapkit.evaluate(renders, real, unseen=["g=B", "year=2023"], size=96, **options, **tiny)
    by_name = {row["regime"]: row for row in result.regimes}
    counts = {name: row["test_images"] for name, row in by_name.items()}
    assert counts.pop("GsEs") + len(result.episodes[0]["drawn"]) == 36
    assert counts == {"GsEu": 12, "GuEs": 6, "GuEu": 2}
    seen, other = by_name["GsEs"]["mean"], by_name["GuEu"]
    assert other["relative_loss"] == pytest.approx((seen - other["mean"]) / seen)
    assert other["gap"] > 0
    assert {rows[int(name)][1:3] for name in result.episodes[0]["drawn"]} == {("A", 2022)}

    result = gapkit.evaluate(renders, real, keep_together=["plot"], size=96, **options)
    [[tested]] = result.settings["test_images"].values()
    plots = [{int(name) % 10 for name in side} for side in (tested, result.episodes[0]["drawn"])]
    assert sorted([*plots[0], *plots[1]]) == list(range(10))


def test_every_arm_and_variant_is_compared(scenes, blobs):
    shutil.copytree(scenes[0], "renders")
    for path in Path("renders/images").iterdir():
        save(f"renders/exr/{path.stem}.exr", (pixels(path) / 255).astype(np.float32) ** 2.2 * 40)
    result = gapkit.evaluate(
        *("renders/exr", scenes[1]),
        arms=["synthetic", "pretrained", "all-real"],
        hand_set=RECIPE,
        formats=["jpg", "exr"],
        renders=[5, "all"],
        evaluator=blobs,
        shots=0,
        episodes=2,
    )
    means = {
        (row["arm"], row["format"], row["renders"]): row["mean"]
        for row in result.results
        if row["metric"] == "map50"
    }
    assert len(means) == 10
    assert means["pretrained", None, None] == 0 < means["hand-set", "exr", 40]
    assert {row["factor"] for row in result.differences} == {"arm", "format", "renders"}
    assert (len(result.anova), len(result.welch)) == (6, 2)


def test_photographs_without_labels_serve_zero_shots(scenes, blobs):
    shutil.copytree(scenes[1] / "images", "bare", ignore=shutil.ignore_patterns("03*"))
    options = {
        "recipe": RECIPE,
        "evaluator": blobs,
        "test": copy_subset(scenes[1], "test", range(30, 35)),
    }
    result = gapkit.evaluate(scenes[0], "bare", episodes=1, **options)
    assert [(row["arm"], row["shots"]) for row in result.episodes] == [
        ("synthetic", 0),
        ("recipe", 0),
    ]
    assert gapkit.train(scenes[0], "bare", **options).scores["bare"]["map50"] > 0.3
    with pytest.raises(GapkitError, match="bare: no labels found to test on"):
        gapkit.evaluate(scenes[0], "bare")


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_an_evaluator_for_another_task_is_refused(scenes, command):
    with pytest.raises(GapkitError, match="the task is masks, but detector predicts boxes"):
        getattr(gapkit, command)(*scenes, evaluator="detector", task="masks")


def test_a_clear_answer_ends_the_run_early_and_opens_its_page(run, scenes, blobs):
    shutil.copytree(scenes[1], "real")
    for path in sorted(Path("real/labels").iterdir())[:30]:
        path.write_text("0 .02 .02 .02 .02")  # Such labels teach nothing, so the renders must help.
    for folder, others in (("train", "03*"), ("test", "0[0-2]*")):
        shutil.copytree("real", folder, ignore=shutil.ignore_patterns(others))
    RECIPE.save("recipe.yaml")
    words = ["evaluate", scenes[0], "train", "--test", "test", "--recipe", "recipe.yaml"]
    words += ["--shots", 1, "--evaluator", blobs, "--out", "run"]
    _, out, err = run(*words)
    assert out.startswith("The renders help. With this recipe: +") and "after 5 episodes" in err
    result = json.loads(Path("run/results.json").read_text())
    assert {row["episodes"] for row in result["results"]} == {5}

    page = json.loads(Path("run/report.json").read_text())
    assert page["verdict"][0] == result["answers"][0]["text"]
    sections = {section["title"]: section["data"] for section in page["sections"]}
    setup = dict(sections["Setup"])
    assert (setup["episodes"], setup["test images of train"]) == (5, "10")
    table = list(csv.reader(Path("run/tables/01-table.csv").read_text("utf-8-sig").splitlines()))
    assert table == sections["Results"] and [row[0] for row in table[1:]] == list(DEFAULT_ARMS)
    assert "\\toprule" in Path("run/tables/01-table.tex").read_text("utf-8")
    assert Path("run/figures/02-curves.pdf").read_bytes().startswith(b"%PDF")

    dark = Camera.from_dict({"stages": {"exposure": {"stops": -7}}})
    Recipe({"dark": dark}, 96).save("dark.yaml")
    with_dark = [word if word != "recipe.yaml" else "dark.yaml" for word in words]
    [answer] = json.loads(run(*with_dark, "--json")[1])["answers"]
    assert answer["arm"] == "synthetic" and answer["verdict"] != "do not help"
    assert run(*words, "--arms", "recipe")[1].startswith("Cannot tell whether the renders help")

    longer = json.loads(run(*words, "--episodes", 6, "--json")[1])
    assert {row["episodes"] for row in longer["results"]} == {6}


def test_pseudo_labels_are_compared_with_their_real_only_counterpart(scenes, blobs):
    options = {"shots": [0, 1], "episodes": 2, "evaluator": blobs, "recipe": RECIPE}
    arms = ["real", "real-pseudo-labels", "pseudo-labels"]
    result = gapkit.evaluate(*scenes, arms=arms, **options)
    means = {(r["arm"], r["shots"], r["metric"]): r["mean"] for r in result.results}
    assert means["real-pseudo-labels", 1, "map50_95"] != means["real", 1, "map50_95"]
    assert ("real-pseudo-labels", 0, "map50") not in means
    assert [(answer["arm"], answer["shots"]) for answer in result.answers] == [
        ("pseudo-labels", [1])
    ]
    gain = means["pseudo-labels", 1, "map50"] - means["real-pseudo-labels", 1, "map50"]
    assert [answer["difference"] for answer in result.answers] == [pytest.approx(gain)]
