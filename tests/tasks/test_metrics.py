import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

from gapkit import Boxes
from gapkit.tasks.metrics import class_mean, score_boxes, score_masks

seeds = st.integers(0, 2**32)


def detections(seed, images=5):
    rng, pairs = np.random.default_rng(seed), []
    for image in range(images):
        count = rng.integers(not image, 7)
        low = rng.uniform(0, 200, (count, 2))
        corners = np.hstack([low, low + rng.uniform(10, 90, (count, 2))])
        classes = rng.integers(3, size=count)
        picks = rng.integers(count, size=rng.integers(not image, 12)) if count else []
        found = corners[picks] + rng.uniform(-4.9, 4.9, (len(picks), 4))
        pseudo_labelled = np.where(rng.random(len(picks)) < 0.8, classes[picks], 0)
        counted = (rng.random(count) < 0.9) | (image == 0)
        truth = Boxes.of(corners, classes, counted)
        pairs.append((truth, Boxes.of(found, pseudo_labelled, rng.random(len(picks)))))
    return pairs


def records(images):
    for image, boxes in enumerate(images):
        for n, (corners, sides) in enumerate(zip(boxes.corners, boxes.sides, strict=True)):
            place = {"id": 1 + 100 * image + n, "image_id": image, "bbox": [*corners[:2], *sides]}
            extra = {"area": sides.prod(), "score": boxes.scores[n], "iscrowd": not boxes.scores[n]}
            yield place | extra | {"category_id": int(boxes.classes[n])}


@given(seeds)
def test_box_metrics_are_those_of_pycocotools(seed):
    truths, found = zip(*(pairs := detections(seed)), strict=True)
    coco = COCO()
    ids = [{"id": number} for number in range(5)]
    coco.dataset = {"images": ids, "categories": ids[:3], "annotations": list(records(truths))}
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(list(records(found))), "bbox")
    for step in (reference.evaluate, reference.accumulate, reference.summarize):
        step()
    ours = score_boxes(pairs, 3).to_dict("abc")
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(reference.stats[:2], abs=1e-6)


def test_precision_and_recall_count_confident_boxes():
    truth = Boxes.of([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9]], [0] * 4)
    found = Boxes.of([[0, 0, 9, 9], [0, 0, 9, 8], [20, 0, 29, 9]], [0] * 3, [0.9, 0.8, 0.1])
    ours = score_boxes([(truth, found)], 2).to_dict("ab")
    assert (ours["precision"], ours["recall"]) == (0.5, 0.25)
    assert ours["classes"]["b"]["map50"] is None
    assert score_boxes([(truth, Boxes.of())], 1).headline == 0


def test_a_crowded_image_is_not_capped_at_a_hundred_boxes():
    crowd = Boxes.of([[10 * n, 0, 10 * n + 9, 9] for n in range(150)], [0] * 150)
    assert score_boxes([(crowd, crowd)], 1).headline == pytest.approx(1)


def masks(seed):
    rng = np.random.default_rng(seed)
    shapes = [(rng.integers(4, 20), 9) for _ in range(5)]
    truths = [rng.choice(np.uint8([0, 0, 0, 1, 3, 255]), shape) for shape in shapes]
    noise = [rng.choice(np.uint8([0, 1, 3]), shape) for shape in shapes]
    pairs = zip(truths, noise, strict=True)
    return [(t, np.where((rng.random(t.shape) < 0.5) | (t == 255), n, t)) for t, n in pairs]


@given(seeds)
def test_mask_metrics_are_those_of_scikit_learn(seed):
    truth, found = (np.concatenate(side).ravel() for side in zip(*masks(seed), strict=True))
    truth, found = truth[truth != 255], found[truth != 255]
    ours = score_masks(masks(seed), 4).to_dict("abcd")
    assert ours["miou"] == pytest.approx(metrics.jaccard_score(truth, found, average="macro"))
    assert ours["dice"] == pytest.approx(metrics.f1_score(truth, found, average="macro"))
    accuracy = metrics.accuracy_score(truth == 3, found == 3)
    assert ours["classes"]["d"]["pixel_accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize(("make", "score"), [(detections, score_boxes), (masks, score_masks)])
@given(seed=seeds, counts=st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_resampling_is_scoring_the_images_that_many_times(make, score, seed, counts):
    pairs, counts = make(seed), [1, *counts]
    repeated = [pair for pair, count in zip(pairs, counts, strict=True) for _ in range(count)]
    resampled = score(pairs, 4).resampled(np.array([counts], float), np.arange(5))
    assert class_mean(resampled)[0] == pytest.approx(score(repeated, 4).headline)
