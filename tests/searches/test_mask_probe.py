"""Pseudo-labels for masks, from a probe on the renders and the photographs' colours."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from gapkit import Frame
from gapkit.features.patches import PatchBackbone
from gapkit.searches.mask_probe import MaskProbe, foregrounds

COLOURS = np.array([[90, 70, 50], [40, 200, 40], [230, 60, 200]], np.uint8)


def discs(rng, shape=(72, 96), classes=(1, 2)):
    mask = np.zeros(shape, np.uint8)
    for place, index in enumerate(rng.permutation(classes).tolist()):
        cv2.circle(mask, (22 + 48 * place, int(rng.integers(16, 56))), 14, index, -1)
    noise = rng.integers(0, 12, (*shape, 3), np.uint8)
    return Frame(COLOURS[mask] + noise, mask)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_colours_give_the_outlines_that_a_weak_and_blurred_prior_lacks(rng):
    frames = [discs(rng), discs(rng, (80, 120)), discs(rng, classes=())]
    priors = [cv2.blur(0.45 * (frame.mask > 0), (15, 15)) for frame in frames]
    *found, empty = foregrounds([frame.pixels for frame in frames], priors)
    assert all(iou(own, frame.mask > 0) > 0.95 for own, frame in zip(found, frames, strict=False))
    assert not empty.any()


@pytest.mark.parametrize("prior", [0, 1])
def test_where_colour_tells_nothing_the_prior_decides(prior):
    [found] = foregrounds([np.zeros((20, 30, 3), np.uint8)], [np.full((20, 30), float(prior))])
    assert (found == prior).all()


def test_a_probe_on_renders_segments_other_images_by_class(patch_backbone):
    rng = np.random.default_rng(0)
    probe, shown = MaskProbe(patch_backbone, [discs(rng) for _ in range(6)], 3), discs(rng)
    [found] = probe.segmented([Frame(shown.pixels, 0 * shown.mask)])
    assert min(iou(found.mask == index, shown.mask == index) for index in range(3)) > 0.9
    assert probe.size_bias == pytest.approx(1, abs=0.1)


def test_a_backbone_may_have_a_head_that_is_wider_than_its_last_feature_map():
    torch.manual_seed(0)
    save_file(timm.create_model(name := "test_efficientnet").state_dict(), "cnn.safetensors")
    backbone = PatchBackbone(name, Path("cnn.safetensors"), torch.device("cpu"))
    shown = discs(np.random.default_rng(0))
    assert backbone.patches(shown.pixels).shape[2] < backbone.model.num_features
    [found] = MaskProbe(backbone, [shown], 3).segmented([Frame(shown.pixels, 0 * shown.mask)])
    assert iou(found.mask > 0, shown.mask > 0) > 0.9


def test_renders_without_objects_give_empty_masks(patch_backbone):
    rng = np.random.default_rng(0)
    [found] = MaskProbe(patch_backbone, [discs(rng, classes=())], 3).segmented([discs(rng)])
    assert not found.mask.any()
