"""The probe that corrects the classes in a segmenter's pseudo-labels."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import examples, save

from gapkit import Course, Frame
from gapkit.models.evaluator import find_evaluator
from gapkit.training.patch_probe import MAX_LABELLED, PatchProbe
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


def test_real_labels_outweigh_renders_that_disagree(probe):
    swapped = Frame(frame_with(1, 2).pixels, frame_with(2, 1).mask)
    probe.fit([real := frame_with(1, 2)], [swapped] * 3, 4)
    found = probe.reranked(real.pixels, scores_for(swapped.mask)).argmax(0)
    assert (found == real.mask).mean() > 0.98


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
    teacher = Teacher(course, lambda network: network, model.teaches_with_probe)
    teacher.label_with(model)
    assert teacher.labels[0].truth.draw((120, 60))[30, [20, 60]].tolist() == [2, 1]


def test_there_is_no_probe_for_many_labels_one_class_or_classes_of_colour():
    course = course_of("set", textured(1, 2), textured(2, 1))
    assert not PatchProbe.for_course(replace(course, real=[*course.real] * (MAX_LABELLED + 1)))
    assert not PatchProbe.for_course(replace(course, classes=course.classes[:2]))
    assert not PatchProbe.for_course(course_of("coloured", frame_with(1, 2), frame_with(2, 1)))
