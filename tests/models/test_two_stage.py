import cv2
import numpy as np
import pytest
import torch
from helpers import examples, save, texture

from gapkit import Boxes, Course, Frame
from gapkit.models.networks.detector import CentreNet
from gapkit.models.networks.two_stage import CropClassifier, TwoStageDetector
from gapkit.training.object_crops import fit_classifier

COLOURS = [(220, 30, 30), (30, 200, 30), (40, 60, 230), (230, 220, 30), (210, 40, 210)]


@pytest.fixture
def detector():
    torch.manual_seed(0)
    return CentreNet("test_resnet", 3, 1, 32, colour=False, objectness=True).eval()


@pytest.mark.parametrize(("colours", "grey"), [(COLOURS[:1] * 5, 4), (COLOURS, 0)])
def test_renders_are_also_shown_in_grey_unless_colour_is_the_class(colours, grey):
    class Recorder:
        def fit(self, crops, classes, weights):
            self.is_grey, self.classes = [not np.ptp(crop, axis=2).any() for crop in crops], classes

    for number in range(20):
        disc = cv2.circle(texture(64, 64, number) // 4, (32, 32), 16, colours[number % 5], -1)
        save(f"renders/{number}.png", disc)
        save(f"renders/{number}.txt", f"{number % 5} .5 .5 .5 .5")
    course = Course(list("abcde"), *examples("renders"), [], None, 64, 60, 2, 1e-3)
    fit_classifier(recorder := Recorder(), course)
    assert np.bincount(recorder.classes).tolist() == [8] * 5
    assert np.bincount(recorder.classes, recorder.is_grey).tolist() == [grey] * 5


def test_dropping_classes_keeps_the_objectness_and_the_boxes(detector):
    with torch.no_grad():
        scores, corners = detector.cell_predictions(texture(64, 64))
        detector.keep_classes([2, None])
        new_scores, new_corners = detector.cell_predictions(texture(64, 64))
    assert len(new_scores) == 2
    torch.testing.assert_close((new_scores.sum(0), new_corners), (scores.sum(0), corners))


def test_a_box_to_ignore_is_no_background_for_the_objectness(detector):
    def gradient(scores):
        frame = Frame(
            texture(32, 32), Boxes.of([[0, 0, 32, 32]] * len(scores), [1] * len(scores), scores)
        )
        loss = detector.loss(detector.images([frame.pixels]), [frame])
        return torch.autograd.grad(loss, detector.head[-1].bias)[0][3]

    assert gradient([]) > gradient([0]) == 0 > gradient([1])


def test_a_teacher_keeps_the_whole_score_of_an_object_of_doubtful_class(detector):
    model = TwoStageDetector(detector, CropClassifier("test_vit", 3)).eval()
    labels, shared = model.predict_as_teacher(texture(64, 64), [1]), model.predict(texture(64, 64))
    assert labels.scores == pytest.approx(shared.scores.reshape(-1, 3).sum(1))
    assert labels.classes.tolist() == shared.classes[::3].tolist()
