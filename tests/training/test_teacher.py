import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import examples, save
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

import gapkit
from gapkit import Boxes, Course, GapkitError
from gapkit.models.checkpoint import StoredModel
from gapkit.models.evaluator import find_evaluator
from gapkit.tasks.registry import find_task
from gapkit.training import loop, teacher
from gapkit.training.pseudo_labels import LabelStatistics

BOXES, MASKS = find_task("boxes"), find_task("masks")


def itself(network):
    return network


def pseudo_boxes(*images):
    """Each image is a list of (left edge, class, score), of boxes 10 pixels wide."""

    def boxes(rows):
        lefts, classes, scores = np.reshape(rows, (-1, 3)).T
        return Boxes.of([[left, 0, left + 10, 10] for left in lefts], classes, scores)

    labels = BOXES.pseudo_labels(((boxes(rows), (100, 10)) for rows in images), 0.85)
    return [boxes.scores.tolist() for boxes in labels]


def test_boxes_are_labelled_ignored_or_dropped_by_their_own_class():
    image = [(0, 0, 0.8), (20, 0, 0.4), (40, 0, 0.2), (60, 1, 0.4), (80, 1, 0.2)]
    assert pseudo_boxes(image, image, []) == [[1, 0, 1, 0]] * 2 + [[]]


def test_an_object_of_doubtful_class_is_ignored():
    assert pseudo_boxes([(0, 0, 0.8), (1, 1, 0.5), (50, 0, 0.8), (51, 1, 0.3)]) == [[0, 0, 1, 0]]


def test_images_without_objects_get_no_labels():
    assert not np.any(pseudo_boxes([(0, 0, 0.1)], [(20, 0, 0.12)]))


@given(st.integers(0, 2**32).map(np.random.default_rng), st.floats(0.1, 10))
def test_masks_keep_the_most_certain_pixels_of_every_class(rng, scale):
    scores = (rng.normal(size=(3, 96, 96)) * scale).astype(np.float32)
    [truth] = MASKS.pseudo_labels([(scores, (96, 96))], 0.85)
    mask, best = truth.draw((96, 96)), scores.argmax(0)
    assert ((mask == best) | (mask == 255)).all()
    margins = np.diff(np.sort(scores, 0)[-2:], axis=0)[0]
    for index in range(3):
        kept, ignored = margins[mask == index], margins[(best == index) & (mask == 255)]
        assert 0 < len(ignored) < len(kept) and ignored.max() <= 1.01 * kept.min()


@pytest.mark.parametrize(
    ("counts", "side", "drift"),
    [
        ([8, 6], 22, None),
        ([20, 20], 20, "count"),
        ([0, 0], 0, "count"),
        ([5, 5], 15, "size"),
        ([9, 1], 20, "class balance"),
    ],
)
def test_drift_is_named(counts, side, drift):
    assert LabelStatistics(counts, side).drift_from(LabelStatistics([5, 5], 20)) == drift


def test_a_change_towards_the_real_labels_is_no_drift():
    its_teacher, real = LabelStatistics([5], 97), LabelStatistics([1], 34)
    assert LabelStatistics([1.5], 57).drift_from(its_teacher, real) is None
    assert LabelStatistics([5], 130).drift_from(its_teacher, real) == "size"
    assert LabelStatistics([0], 0).drift_from(its_teacher, real) == "count"


@pytest.fixture
def small_detector():
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    return find_evaluator("detector:test_resnet", Path("weights.safetensors").resolve())


@pytest.fixture
def course(scenes):
    renders, real = examples(*scenes)
    unlabelled = [example.sample for example in real[1:9]]
    return Course(["a"], renders, real[:1], None, 64, 15, 4, 1e-2, unlabelled=unlabelled)


@pytest.fixture
def scripted(scenes, monkeypatch):
    """Replace the teacher's labels by the true ones, scaled by the next of `scales`."""
    truths, scales, teachers = {e.sample: e for e in examples(scenes[1])[0]}, [], []

    def pseudo_label(model, samples, course):
        arrays = getattr(model, "network", model).arrays()
        teachers.append({name: values.copy() for name, values in arrays.items()})
        scale = scales.pop(0) if scales else 1
        return [replace(e, truth=e.truth.moved(scale)) for e in map(truths.get, samples)]

    monkeypatch.setattr(teacher, "pseudo_label", pseudo_label)
    return scales, teachers


@pytest.mark.parametrize(("scale", "drift"), [(1, None), (0.5, "size")])
def test_a_student_that_has_drifted_gives_way_to_its_teacher(
    small_detector, course, scripted, scale, drift
):
    scales, models = scripted
    scales += [1, scale]
    [model] = small_detector.fit(course)
    (its_teacher, student), facts = models, course.pseudo_label_facts
    assert not np.array_equal(its_teacher["head.0.weight"], student["head.0.weight"])
    np.testing.assert_equal(model.arrays(), its_teacher if drift else student)
    assert facts["drift"] == drift


def test_real_labels_of_every_class_have_the_last_steps(small_detector, course, scripted):
    [model] = small_detector.fit(replace(course, steps=0))

    def has_renders(course):
        (labeller := teacher.Teacher(course, itself)).label_with(model)
        return [bool(labeller.course_from(step).renders) for step in (9, 12)]

    assert has_renders(course) == [True, False]
    assert has_renders(replace(course, real=[])) == [True, True]
    assert has_renders(replace(course, classes=["a", "b"])) == [True, True]


@pytest.mark.parametrize(("labelled", "burn_in_ratio"), [(0, 0.1), (12, 0.3)])
def test_with_few_real_objects_the_backbone_learns_slowly_until_there_are_pseudo_labels(
    small_detector, course, scenes, scripted, monkeypatch, labelled, burn_in_ratio
):
    ratios = []

    def record(training, *arguments, step=loop._Training.step):
        step(training, *arguments)
        rates = {group["is_pretrained"]: group["lr"] for group in training.optimiser.param_groups}
        ratios.append(rates[True] / rates[False])

    monkeypatch.setattr(loop._Training, "step", record)
    list(small_detector.fit(replace(course, real=examples(scenes[1])[0][:labelled], steps=5)))
    assert ratios == pytest.approx([burn_in_ratio] * 3 + [0.3] * 2)


def test_too_few_unlabelled_images_for_a_batch_change_nothing(course):
    assert teacher.Teacher(course, itself).burn_in == 9
    assert (
        teacher.Teacher(replace(course, real=[*course.real] * 80), itself).burn_in == course.steps
    )


@pytest.mark.parametrize("stop", [9, 11])
def test_self_training_resumes_as_if_unbroken(small_detector, course, scripted, monkeypatch, stop):
    def save_and_stop(training, path, step, save=loop._Training.save):
        if step == stop:
            save(training, path, step)
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    monkeypatch.setattr(loop._Training, "save", save_and_stop)
    first, second = (
        replace(course, saved_state=Path("state.pt"), pseudo_label_facts={}) for _ in range(2)
    )
    with pytest.raises(KeyboardInterrupt):
        list(small_detector.fit(first))
    assert torch.load("state.pt")[0] == stop
    [resumed], [unbroken] = small_detector.fit(second), small_detector.fit(course)
    np.testing.assert_equal(resumed.arrays(), unbroken.arrays())
    assert second.pseudo_label_facts == course.pseudo_label_facts != {}


@pytest.mark.parametrize("task", ["boxes", "masks"])
def test_train_learns_from_unlabelled_images_unless_told_not_to(run, scenes, masked, task):
    renders = scenes[0] if task == "boxes" else masked[0]
    for path in sorted((scenes[1] / "images").iterdir())[:8]:
        save(f"real/{path.name}", path.read_bytes())
    words = ["train", renders, "real", "--size", 96, "--batch-size", 4, "--json"]
    trained = json.loads(run(*words, "--steps", 100)[1])
    facts = trained["facts"]["pseudo_labels"]
    assert (trained["settings"]["pseudo_labelled"], facts["images"]) == (8, 8)
    assert all(facts[model]["counts"][0] > 0 for model in ("teacher", "student"))
    assert len(StoredModel.read(Path(trained["model"])).trained_on) == 8
    without = json.loads(run(*words, "--steps", 2, "--no-pseudo-labels")[1])
    assert not without["settings"]["pseudo_labelled"] and without["model"] != trained["model"]


def test_a_real_only_baseline_needs_labels_and_takes_no_recipe(run, scenes, blobs):
    shutil.copytree(scenes[1], "real", ignore=shutil.ignore_patterns("03*"))
    shutil.copytree(scenes[1], "test", ignore=shutil.ignore_patterns("0[0-2]*"))
    words = ["train", "--real-only", "real", "--test", "test", "--evaluator", blobs, "--json"]
    trained = json.loads(run(*words, "--size", 96)[1])
    assert (trained["settings"]["renders"], trained["settings"]["real_images"]) == (0, 30)
    assert trained["scores"]["real"]["map50"] > 0.3
    assert "takes no recipe" in run(*words, "--recipe", "recipe.yaml")[0]
    save("bare/0.jpg")
    with pytest.raises(GapkitError, match="bare: no labels found"):
        gapkit.train("bare", real_only=True)
