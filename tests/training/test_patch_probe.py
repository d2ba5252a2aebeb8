"""The probe that corrects the classes in a segmenter's pseudo-labels."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import examples, save
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gapkit import Course, Frame
from gapkit.models.evaluator import find_evaluator
from gapkit.training.patch_probe import (
    MAX_LABELLED,
    PatchProbe,
    _fit_classes,
    _Patches,
    _transfer_auc,
)
from gapkit.training.teacher import Teacher

COLOURS = np.array([[90, 70, 50], [40, 200, 40], [230, 60, 200], [0, 0, 255]], np.uint8)


def frame_with(*classes):
    """A row of squares on a plain background, one of each of these classes."""
    mask = np.zeros((60, 120), np.uint8)
    for place, index in enumerate(classes):
        mask[15:45, 5 + 40 * place : 35 + 40 * place] = index
    return Frame(COLOURS[mask], mask)


def scores_for(mask):
    return 4 * (mask == np.arange(4)[:, None, None]).astype(np.float32)


@pytest.fixture
def probe(patch_backbone):
    return PatchProbe(patch_backbone)


@pytest.mark.parametrize(
    ("real", "rendered"), [([[1, 2]], []), ([[1]], [2]), ([[]], [1, 2]), ([], [1, 2])]
)
def test_known_classes_are_corrected_and_the_rest_stays(probe, real, rendered):
    probe.fit([frame_with(*classes) for classes in real], [frame_with(*rendered)], 4)
    shown, confused = frame_with(2, 1, 3), frame_with(1, 2, 3).mask
    found = probe.reranked(shown.pixels, scores_for(confused)).argmax(0)
    assert (found == shown.mask).mean() > 0.98
    assert np.array_equal(found == 3, confused == 3) and np.array_equal(found == 0, confused == 0)


@pytest.mark.parametrize("classes", [3, 4])
def test_real_labels_outweigh_renders_that_disagree(probe, classes):
    swapped = Frame(frame_with(1, 2).pixels, frame_with(2, 1).mask)
    probe.fit([real := frame_with(1, 2)], [swapped] * 3, classes)
    found = probe.reranked(real.pixels, scores_for(swapped.mask)).argmax(0)
    assert (found == real.mask).mean() > 0.98
    # With a class that the real image lacks, the renders are still needed.
    assert probe.renders_mislead == (classes == 3)


@given(st.integers(0, 2**32), st.integers(2, 5))
def test_the_transfer_auc_is_scikit_learn_s(seed, classes):
    rng = np.random.default_rng(seed)

    def patches():
        cover = rng.dirichlet([0.3] * (classes + 1), 30)
        return _Patches(rng.normal(size=(30, 4)), cover / cover.sum(0))

    rendered, real = patches(), patches()
    scores, shares = _fit_classes([rendered])[1](real.tokens), real.shares[:, 1:]
    expected = [
        roc_auc_score([1] * 30 + [0] * 30, [*own] * 2, sample_weight=[*area, *shares.sum(1) - area])
        for own, area in zip(scores.T, shares.T, strict=True)
    ]
    assert _transfer_auc(rendered, real) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("classes", [[], [1]])
def test_with_under_two_classes_seen_nothing_changes(probe, classes):
    probe.fit([frame_with(*classes)], [], 4)
    scores = scores_for(frame_with(2, 1).mask)
    assert np.array_equal(probe.reranked(frame_with(1, 2).pixels, scores), scores)


def textured(*classes):
    """Class 1 has stripes and class 2 dots, in the same colours."""
    mask, (y, x) = frame_with(*classes).mask, np.indices((60, 120))
    is_dark = np.where(mask == 1, x % 6 < 2, (x % 5 < 2) & (y % 5 < 2)) & (mask > 0)
    return Frame(COLOURS[(mask > 0) * 1] // (1 + 3 * is_dark[..., None]).astype(np.uint8), mask)


def course_of(folder, *frames):
    """The first frame is labelled, and the second is not."""
    for number, frame in enumerate(frames):
        save(f"{folder}/images/{number}.png", frame.pixels)
        save(f"{folder}/masks/{number}.png", frame.mask)
    [[labelled, other]] = examples(folder)
    classes = ["background", "1", "2"]
    return Course(classes, [], [labelled], None, 120, 0, 4, 1e-3, unlabelled=[other.sample])


def test_the_default_segmenter_s_pseudo_labels_take_the_probe_s_classes(monkeypatch):
    course = course_of("set", textured(1, 2), textured(2, 1))
    [model] = find_evaluator("segmenter").fit(replace(course, unlabelled=()))
    monkeypatch.setattr(model, "predict", lambda _: scores_for(frame_with(1, 2).mask)[:3])
    teacher = Teacher(course, lambda network: network, course.fit_patch_probe())
    teacher.label_with(model)
    assert teacher.labels[0].truth.draw((120, 60))[30, [20, 60]].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("rendered", "mixing", "kept"),
    [((2, 1), "balanced", True), ((1, 2), "balanced", False), ((1, 2), "direct", True)],
)
def test_renders_whose_classes_mislead_are_left_out(rendered, mixing, kept, monkeypatch):
    render = Frame(textured(2, 1).pixels, frame_with(*rendered).mask)
    renders = course_of("renders", render, render).real
    course = course_of("set", textured(1, 2), textured(2, 1))
    monkeypatch.setattr(Course, "fit", lambda course, network, *_, **__: [(course, network)])
    segmenter = find_evaluator("segmenter")
    [(trained_on, network)] = segmenter.fit(replace(course, renders=renders, mixing=mixing))
    assert bool(trained_on.renders) == kept == (network.burn_in_rate == 1)
    assert course.pseudo_label_facts.get("renders_left_out", False) != kept


def test_there_is_no_probe_for_many_labels_one_class_or_classes_of_colour():
    course = course_of("set", textured(1, 2), textured(2, 1))
    many = {name: getattr(course, name) * (MAX_LABELLED + 1) for name in ("real", "unlabelled")}
    assert not PatchProbe.for_course(replace(course, **many))
    assert not PatchProbe.for_course(replace(course, unlabelled=()))
    assert not PatchProbe.for_course(replace(course, classes=course.classes[:2]))
    assert not PatchProbe.for_course(course_of("coloured", frame_with(1, 2), frame_with(2, 1)))
