import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import save, small_and_blue
from hypothesis import given
from hypothesis import strategies as st
from optuna import load_study

import gapkit
from gapkit import Boxes, Frame, Recipe
from gapkit.errors import MissingWeights
from gapkit.searches import ranking, verification
from gapkit.searches.estimation import PseudoLabels
from gapkit.searches.probes import ProbeRunner
from gapkit.searches.results import Candidate, Ranking
from gapkit.searches.study import open_journal

BLANK = np.zeros((100, 100, 3), np.uint8)


def boxes(*lefts, classes=0, scores=1):
    corners = [[left, 0, left + 10, 10] for left in lefts]
    return Boxes.of(corners, np.broadcast_to(classes, len(lefts)), scores)


def test_a_search_finds_the_scale_and_the_colour_without_labels(run, scenes):
    shutil.rmtree((real := small_and_blue(scenes)) / "labels")
    for path in sorted((real / "images").iterdir())[12:]:
        path.unlink()
    status, out, _ = run("search", scenes[0], real, "--size", 192, "--rounds", 4, "--out", "run")
    result, page = (json.loads(Path(f"run/{n}.json").read_text()) for n in ("result", "report"))
    [camera], [ranked] = Recipe.load("run").cameras.values(), result["rankings"]
    low, high = camera.scene.stages["scale", None].ranges["zoom"]
    fruit = camera.scene.stages["objects", "fruit"].ranges
    assert (status, low < 0.5 < high < 1) == (0, True)
    assert fruit["blue"][0] > 0.3 > -0.3 > fruit["red"][1]

    names = [candidate["name"] for candidate in ranked["candidates"]]
    assert {"unaugmented renders", "generic jitter", ranked["chosen"]} <= set(names)
    first_lines = [text.splitlines()[0] for text in (out, Path("run/recipe.yaml").read_text()[2:])]
    assert first_lines == [page["verdict"][0]] * 2 == [ranked["text"]] * 2
    assert ranked["text"].startswith("The recipe is better than") and not ranked["labelled"]
    advice, _, plot, *_ = page["sections"]
    assert all(words in advice["data"][1][0] for words in ("too large", "another colour"))
    assert sorted(plot["data"]["series"]) == sorted(names)
    [journal] = Path("run").glob("studies/*/optuna.log")
    trials = load_study(study_name="unlike (accuracy)", storage=open_journal(journal)).trials
    assert [trial.params["candidate"] for trial in trials] == names


def test_real_labels_shape_nothing_that_an_episode_uses(scenes, tiny):
    real, options = small_and_blue(scenes), tiny | {"size": 48, "rounds": 1}
    first = gapkit.search(scenes[0], real, **options)
    held = json.loads((first.run / "split.json").read_text())["folders"][1]["held_out"]
    for path in held:
        save(real / "labels" / f"{Path(path).stem}.txt", "0 .5 .5 .9 .9")
    again = gapkit.search(scenes[0], real, **options)
    assert (again.recipe, again.rankings) == (first.recipe, first.rankings)
    assert (first.rankings[0].labelled, first.rankings[0].pseudo_labelled) == (16, 0)
    for path in (real / "labels").iterdir():
        path.write_text("0 .5 .5 .9 .9")
    second = gapkit.search(scenes[0], real, **options).recipe
    assert second != first.recipe
    assert second.without_labels() == first.recipe.without_labels()


def test_masks_are_searched_with_merged_classes(masked, tiny):
    options = tiny | {"size": 48, "rounds": 1, "classes": ["plant=1"], "stages": ["objects"]}
    found = gapkit.search(*masked, **options)
    [ranked] = found.rankings
    assert ranked.metric == "mIoU" and ranked.chosen.startswith("fitted")
    assert list(found.before.domains[str(masked[1])].diagnosis["classes"]) == ["plant"]
    assert gapkit.apply(found.recipe, masked[0], "out").labelled == 30


def test_without_the_quick_models_weights_a_camera_is_still_fitted(run, scenes, small, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("empty").resolve()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    _, out, err = run("search", *scenes, *small, "--rounds", 1, "--json")
    assert "fitting only a camera, as gapkit cannot fetch the weights" in err
    assert not json.loads(out)["rankings"] and not Recipe.load(json.loads(out)["recipe"]).scenes


def test_a_camera_without_the_quick_models_is_not_the_one_for_a_scene(masked, tiny, monkeypatch):
    options = tiny | {"size": 48, "rounds": 1, "trials": 0}
    alone = gapkit.search(*masked, objective="gap", **options).recipe

    def offline(*_):
        raise MissingWeights("cannot fetch the weights")

    monkeypatch.setattr(ProbeRunner, "run", offline)
    assert gapkit.search(*masked, **options).recipe.cameras == alone.cameras


def test_probes_that_share_a_mistake_do_not_outvote_those_that_find_the_objects():
    estimate = PseudoLabels([Frame(BLANK, boxes(0))] * 3)
    predictions = dict.fromkeys("abc", [boxes(50, 70)] * 3)
    predictions |= {"found": [boxes(0, 20)] * 3, "half": [boxes(0, 50)] * 3}
    accuracies = ranking.pseudo_accuracies(predictions, estimate, 1)
    assert accuracies["found"] > accuracies["a"] + 0.2


def test_the_preferred_candidate_needs_a_clear_lead_to_lose():
    accuracies = {"a": 0.5, "b": 0.51, "c": 0.6}
    assert [ranking.chosen(accuracies, names, "a", 1) for names in ("ab", "abc")] == ["a", "c"]
    assert ranking.chosen(accuracies, "abc", "a", true_share=0) == "a"


@pytest.mark.parametrize(
    ("chosen", "accuracy", "start"),
    [
        ("mixed", 0.6, "The recipe is better than unaugmented renders: +10.0 points of AP50"),
        ("mixed", 0.51, "The recipe is no better than unaugmented renders: +1.0 points"),
        ("unaugmented renders", 0.3, "No fitted recipe is better than unaugmented renders"),
    ],
)
def test_a_recipe_that_is_no_better_says_so(chosen, accuracy, start):
    accuracies = {"mixed": accuracy, "generic jitter": 0.4, "unaugmented renders": 0.5}
    candidates = [Candidate(name, value, 1) for name, value in accuracies.items()]
    verdict = Ranking("field", chosen, candidates, "AP50", 2, 16).verdict
    assert verdict.startswith(start) and "2 labelled and 16 pseudo-labelled photographs" in verdict


def test_boxes_get_the_class_of_the_best_prediction_or_are_ignored():
    estimate = PseudoLabels([Frame(BLANK, boxes(0, 50))], has_classes=False)
    predictions = [[boxes(1, classes=2, scores=0.9)], [boxes(0, classes=1, scores=0.4)], [boxes()]]
    [frame] = estimate.with_classes(predictions).frames
    assert (frame.boxes.classes[0], frame.boxes.scores.tolist()) == (2, [1, 0])


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_confident_groups_of_objects_are_not_taken_for_objects(rng):
    sides = np.concatenate([rng.uniform(15, 25, 30), rng.uniform(90, 300, 5)])
    proposals = Boxes.of(sides[:, None] * [0, 0, 1, 1], [0] * 35, rng.random(35))
    ranks = verification._ranks(proposals, sides, images=8)
    assert sorted(ranks[:30] * 8) == list(range(30)) and np.isinf(ranks[30:]).all()
