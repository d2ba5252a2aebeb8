"""Ranking proposed boxes by a linear probe on the backbone's embedding of each."""

from collections.abc import Iterator, Sequence
from itertools import batched, islice

import numpy as np
import torch
from numpy.random import Generator
from scipy.stats import zscore
from torchvision.ops import box_iou, nms

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.augment import jitter
from gapkit.datasets.examples import Example
from gapkit.datasets.sampling import shuffled
from gapkit.features.extractor import FeatureExtractor
from gapkit.features.ridge import fit_ridge
from gapkit.models.networks.two_stage import CROP_PX, CROPS_PER_BATCH, object_crop
from gapkit.runs.parallel import parallel_map
from gapkit.searches.locator import detailed_picture, randomly_recoloured

RENDERED_OBJECTS, OBJECTS_PER_RENDER = 144, 4
MAX_BACKGROUND_IOU, SAME_PROPOSAL_IOU = 0.2, 0.6
RIDGE = 10  # times the mean variance of a feature
DETECTOR_WEIGHT = 0.5  # of the proposals' own scores, beside the probe's
# For each photograph, on average: the best proposals are labels, and the next are ignore regions.
LABELS_PER_IMAGE, KEPT_PER_IMAGE = 1, 4
MAX_OCTAVES = 1.1  # from the typical size


def _crops(picture: np.ndarray, boxes: Boxes) -> list[np.ndarray]:
    pairs = zip(boxes.centres, boxes.sides.max(1), strict=True)
    return [object_crop(picture, *pair) for pair in pairs]


def _non_objects(frame: Frame, objects: Boxes, rng: Generator) -> Boxes:
    """About a box for each object: half anywhere, and half on a part of it or around it."""
    tries = objects[np.tile(np.arange(len(objects)), 8)]
    near = tries.centres + rng.uniform(-0.6, 0.6, (len(tries), 2)) * tries.sides
    anywhere = rng.random((len(tries), 2)) * frame.size
    centres = np.where(rng.random((len(tries), 1)) < 0.5, near, anywhere)
    halves = tries.sides / 2 * 2 ** rng.uniform(-2.5, 2.5, (len(tries), 1))
    boxes = Boxes.of(np.hstack([centres - halves, centres + halves]), tries.classes)
    overlaps = box_iou(torch.tensor(boxes.corners), torch.tensor(frame.boxes.corners))
    return boxes[overlaps.amax(1).numpy() < MAX_BACKGROUND_IOU][: len(objects)]


def _rendered_crops(renders: Sequence[Frame], seed: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield crops, and whether each is of an object. Half of the renders are recoloured."""
    rng = np.random.default_rng(seed)
    for frame in shuffled([*renders] * 3, seed):
        objects = frame.boxes[frame.boxes.scores > 0]
        if len(objects := objects[rng.permutation(len(objects))[:OBJECTS_PER_RENDER]]):
            one_class = Frame(frame.pixels, Boxes.of(frame.boxes.corners, 0 * frame.boxes.classes))
            pixels = randomly_recoloured(one_class, rng) if rng.random() < 0.5 else frame.pixels
            pixels = jitter.strong_colour(pixels, rng)
            for boxes, is_object in ((objects, True), (_non_objects(frame, objects, rng), False)):
                yield from ((crop, is_object) for crop in _crops(pixels, boxes))


def _distinct(boxes: Boxes) -> Boxes:
    kept = nms(torch.tensor(boxes.corners), torch.tensor(boxes.scores), SAME_PROPOSAL_IOU)
    return boxes[kept.numpy()]


def _ranks(boxes: Boxes, probed: np.ndarray, images: int) -> np.ndarray:
    """Each box's rank over the number of images. It is infinite for parts and groups of objects."""
    scores = np.nan_to_num(zscore([probed, boxes.scores], 1)).T @ [1, DETECTOR_WEIGHT]
    order, octaves = np.argsort(-scores, kind="stable"), np.log2(boxes.sides.prod(1)) / 2
    best = octaves[order[: 2 * images]]
    # The mode of the best boxes' sizes, as a median would be pulled towards the wrong ones.
    is_near = abs(best[:, None] - best) < MAX_OCTAVES
    typical = np.median(best[is_near[is_near.sum(1).argmax()]])
    order, ranks = order[abs(octaves[order] - typical) < MAX_OCTAVES], np.full(len(boxes), np.inf)
    ranks[order] = np.arange(len(order)) / images
    return ranks


def verified(
    proposals: Sequence[Boxes],
    photographs: Sequence[Example],
    renders: Sequence[Frame],
    extractor: FeatureExtractor,
    seed: int,
) -> list[Boxes]:
    """Return each photograph's pseudo-labels: the proposals most like rendered objects."""

    def embedded(crops: Sequence[np.ndarray]) -> np.ndarray:
        backbone, batches = extractor.backbone, batched(crops, CROPS_PER_BATCH)
        return np.vstack(list(parallel_map(lambda b: backbone.embed(b, CROP_PX**2), batches)))

    proposals, crops = list(map(_distinct, proposals)), []
    for photograph, boxes in zip(photographs, proposals, strict=True):
        picture = detailed_picture(photograph, extractor.size)
        crops += _crops(picture, boxes.moved(max(picture.shape[:2]) / extractor.size))
    rendered = list(islice(_rendered_crops(renders, seed), 2 * RENDERED_OBJECTS))
    if not (crops and rendered):
        return [Boxes.of() for _ in proposals]
    rendered_crops, is_object = zip(*rendered, strict=True)
    probed = fit_ridge(embedded(rendered_crops), np.array(is_object), RIDGE)(embedded(crops))
    ranks = _ranks(Boxes.joined(proposals), probed, len(photographs))
    by_image = np.split(ranks, np.cumsum(list(map(len, proposals)))[:-1])
    return [
        Boxes.of(boxes.corners, boxes.classes, rank < LABELS_PER_IMAGE)[rank < KEPT_PER_IMAGE]
        for boxes, rank in zip(proposals, by_image, strict=True)
    ]
