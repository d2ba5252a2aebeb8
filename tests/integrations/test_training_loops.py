import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import ROOT, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.ops import box_convert as convert

import gapkit
from gapkit import Camera, GapkitError, Recipe
from gapkit.augment.camera.pixels import linear_from_srgb
from gapkit.formats.images.reading import read_image

EXAMPLE = ROOT / "examples/training_loops.py"
LOOPS = runpy.run_path(str(EXAMPLE))
QUICKEST_START = "fork" if sys.platform == "linux" else "spawn"
CORNERS = [[8, 6, 32, 30], [50, 20, 90, 56]]


def recipe(linear=False, **camera):
    return Recipe({"a": Camera.from_dict(camera)}, 48, linear)


def sample():
    mask = np.zeros((64, 96), np.uint8)
    for number, (left, top, right, bottom) in enumerate(CORNERS, 1):
        mask[top:bottom, left:right] = number
    return np.array([(20, 20, 20), (200, 20, 20), (20, 200, 20)], np.uint8)[mask], mask


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_module_draws_for_each_image_and_passes_gradients(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    cameras = {str(n): Camera.from_dict({"stages": {"exposure": {"stops": n}}}) for n in (-1, 1)}
    module = pickle.loads(pickle.dumps(gapkit.RecipeModule(Recipe(cameras))))
    batch = torch.full((32, 3, 8, 8), 0.4, device=device, requires_grad=True)
    gains = linear_from_srgb(shown := module(batch)) / linear_from_srgb(batch)
    assert set(gains.detach().round(decimals=1).unique().tolist()) == {0.5, 2}
    shown.sum().backward()
    assert (batch.grad > 0).all() and shown.device == batch.device
    assert LOOPS["on_the_gpu"](Recipe(), (batch * 255).byte()).allclose(batch)


@given(st.floats(0.3, 2), st.sampled_from(["XYXY", "CXCYWH"]), st.integers(0, 99))
def test_boxes_labels_and_masks_follow_a_scene(zoom, layout, seed):
    torch.manual_seed(seed)
    pixels, mask = sample()
    boxes = convert(torch.tensor(CORNERS).float(), "xyxy", layout.lower())
    target = {
        "boxes": tv_tensors.BoundingBoxes(boxes, format=layout, canvas_size=mask.shape),
        "labels": torch.tensor([1, 2]),
        "masks": tv_tensors.Mask(np.array([mask == 1, mask == 2])),
        "semantic": tv_tensors.Mask(mask),
        "image_id": 7,
    }
    transform = gapkit.RecipeTransform(recipe(scene={"scale": {"zoom": zoom}}))
    image, found = transform(Image.fromarray(pixels), target)
    assert image.size == (48, 32) and found["image_id"] == 7
    corners = convert(found["boxes"].data, layout.lower(), "xyxy")
    for box, label, instance in zip(corners, found["labels"], found["masks"], strict=True):
        left, top, width, height = cv2.boundingRect(instance.byte().numpy())
        assert box.tolist() == pytest.approx([left, top, left + width, top + height], abs=1.1)
        assert (found["semantic"][instance] == label).all()
        assert np.asarray(image)[instance.numpy()].mean(0).argmax() == label - 1


def test_the_examples_recolour_only_the_named_class():
    (pixels, mask), blue = sample(), {"objects": {"pod": {"blue": 0.5}}}
    augment = gapkit.RecipeAugmentation(recipe(scene=blue), ["soil", "leaf", "pod"])
    found = augment(image=pixels, mask=mask)
    assert [found["image"][found["mask"] == n][:, 2].mean() > 120 for n in range(3)] == [0, 0, 1]
    boxes = [[0.25, 0.25, 0.25, 0.5]]
    found = LOOPS["like_albumentations"](
        recipe(scene={"scale": {"zoom": 0.25}}), pixels, boxes, ["x"]
    )
    assert len(found["bboxes"]) == len(found["labels"]) >= 12
    assert np.median(found["bboxes"], 0)[2:] == pytest.approx([1 / 16, 1 / 8])
    planes, labels = torch.tensor(pixels).permute(2, 0, 1), torch.tensor([4, 4])
    image, target = LOOPS["with_torchvision"](recipe(scene=blue), planes, CORNERS, labels)
    assert image[2, 9, 10] > 0.5 and target["boxes"].tolist() == np.divide(CORNERS, 2).tolist()
    with pytest.raises(GapkitError, match="give `classes`"):
        gapkit.RecipeTransform(recipe(scene={"objects": {"a": {}, "b": {}}}))


class Same(torch.utils.data.Dataset):
    transform = gapkit.RecipeAugmentation(recipe(stages={"noise": {"read": 0.05}}))

    def __len__(self):
        return 4

    def __getitem__(self, _):
        return self.transform(image=sample()[0])["image"].tobytes()


def test_workers_and_epochs_draw_differently_and_a_seed_repeats_them():
    def epochs():
        torch.manual_seed(0)
        loader = DataLoader(Same(), None, num_workers=2, multiprocessing_context=QUICKEST_START)
        return [image for _ in range(2) for image in loader]

    assert len(set(first := epochs())) == 8 and first == epochs()
    unpickled = pickle.loads(pickle.dumps(Same.transform))
    assert unpickled(image=sample()[0])["image"].shape == (32, 48, 3)


def test_ultralytics_trains_on_exr_through_the_recipe(scenes):
    for n in range(4):
        light = (read_image(scenes[0] / f"images/00{n}.png") / np.float32(255)) ** 2.2 * 900
        save(f"renders/images/{n}.exr", light)
        for folder in ("renders", "real"):
            save(f"{folder}/labels/{n}.txt", (scenes[0] / f"labels/00{n}.txt").read_text())
        save(f"real/images/{n}.png", read_image(scenes[0] / f"images/00{n}.png"))
    save("data.yaml", "train: [renders/images, real/images]\nval: real/images\nnames: [fruit]")
    stages = {"auto_exposure": {}, "channel_gains": {"red": 0, "green": 0}}
    Recipe({"a": Camera.from_dict({"stages": stages})}, 64, True).save("recipe.yaml")
    before = list(Path("renders").rglob("*"))
    script = f"""
import doctest, gapkit, runpy, ultralytics.data.utils, ultralytics.utils.callbacks as callbacks
[example] = doctest.DocTestFinder().find(gapkit.yolo_trainer, globs=dict(gapkit=gapkit))
print("doctest: %d of %d failed" % doctest.DocTestRunner().run(example))
ultralytics.data.utils.check_font = lambda *_: None
def print_channels(trainer):
    for n in (0, 4):
        print("BGR", *(trainer.train_loader.dataset.get_image_and_label(n)["img"].mean((0, 1)) > 9))
callbacks.default_callbacks["on_train_end"].append(print_channels)
options = dict(epochs=1, imgsz=64, batch=4, workers=0, plots=False, amp=False, device="cpu")
train = runpy.run_path({str(EXAMPLE)!r})["with_ultralytics"]
train("recipe.yaml", "data.yaml", "renders", "yolo11n.yaml", **options)
open("renders/data.yaml", "w").write("names: [fruit, leaf]")
open("renders/labels/0.txt", "a").write("\\n1 .5 .5 .2 .2")
train("recipe.yaml", "data.yaml", "renders", "yolo11n.yaml", **options)
"""
    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(Path.cwd())}
    ran = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | quiet, capture_output=True, text=True
    )
    # Its doctest runs in this child process, as importing ultralytics patches other libraries.
    assert "doctest: 0 of 3 failed" in ran.stdout, ran.stdout[:2000] + ran.stderr[-2000:]
    assert "BGR True False False\nBGR True True True" in ran.stdout, ran.stderr[-2000:]
    assert "images: unknown class 'leaf'; choose from fruit" in ran.stderr
    assert {*Path("renders").rglob("*")} == {*before, Path("renders/data.yaml")}


@pytest.mark.parametrize("kind", [torch.tensor, np.array, list])
@pytest.mark.parametrize("key", ["labels", "gt_labels", "class_labels", "Labels", "own", None])
def test_labels_follow_their_boxes_wherever_torchvision_would_find_them(key, kind):
    image = torch.from_numpy(sample()[0]).permute(2, 0, 1)
    boxes = tv_tensors.BoundingBoxes(CORNERS, format="XYXY", canvas_size=(64, 96))
    options = {"labels_getter": lambda given: given[1]["own"]} if key == "own" else {}
    transform = gapkit.RecipeTransform(recipe(scene={"scale": {"zoom": 0.45}}), **options)
    if key:
        size = torch.tensor([64, 96])
        image, target = transform(image, {key: kind([0, 1]), "size": size, "boxes": boxes})
        boxes, labels = target["boxes"], target[key]
        assert target["size"] is size
    else:
        image, boxes, labels = transform(image, boxes, kind([0, 1]))
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).long().T
    assert len(boxes) > 2
    assert image[:, y, x].argmax(0).tolist() == [int(label) for label in labels]


def test_labels_under_any_key_follow_their_boxes_as_albumentations_is_called():
    augment = gapkit.RecipeAugmentation(recipe(scene={"scale": {"zoom": 0.45}}))
    found = augment(image=sample()[0], bboxes=CORNERS, gt_labels=[0, 1])
    assert len(found["gt_labels"]) == len(found["bboxes"]) > 2


@pytest.mark.parametrize("format", ["pascal_voc", "coco"])
def test_boxes_labels_and_masks_follow_a_scene_inside_compose(format):
    scene = {"scale": {"zoom": [0.4, 0.6]}, "objects": {"pod": {"blue": 0.8}, "leaf": {}}}
    augment = gapkit.RecipeAugmentation(recipe(scene=scene), ["pod", "leaf"])
    import albumentations  # after gapkit, which turns its update check off

    boxes = albumentations.BboxParams(format, ["names", "numbers"])
    flip = albumentations.HorizontalFlip(p=1)
    compose = albumentations.Compose([flip, augment, flip], boxes, seed=1, strict=True)
    twin, (pixels, mask) = pickle.loads(pickle.dumps(compose)), sample()
    layout = {"pascal_voc": "xyxy", "coco": "xywh"}[format]
    given = {"bboxes": convert(torch.tensor(CORNERS), "xyxy", layout).tolist(), "mask": mask}
    given |= {"image": pixels, "names": ["leaf", "pod"], "numbers": [1, 2]}
    found = compose(**given)
    assert len(found["bboxes"]) > 4 and twin(**given)["bboxes"] == found["bboxes"]
    centres = convert(torch.tensor(found["bboxes"]), layout, "cxcywh")[:, :2].int().tolist()
    for (x, y), name, number in zip(centres, found["names"], found["numbers"], strict=True):
        assert found["mask"][y, x] == number == 1 + (name == "pod")
        assert (found["image"][y, x, 2] > 120) == (name == "pod")
    empty = compose(image=pixels, bboxes=[], names=[], numbers=[])
    assert (len(empty["bboxes"]), empty["image"].shape) == (0, (32, 48, 3))
    assert "RecipeAugmentation" in repr(compose)


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_the_module_moves_labels_with_a_scene_and_draws_its_camera_with_it(kind):
    zoomed = {
        "weight": 0.5,
        "scene": {"scale": {"zoom": 0.5}},
        "stages": {"exposure": {"stops": -2}},
    }
    module, (pixels, mask) = gapkit.RecipeModule(recipe(mix={"zoomed": zoomed})), sample()
    images = torch.tensor(pixels).permute(2, 0, 1).expand(12, -1, -1, -1)
    target = {"boxes": torch.tensor(CORNERS), "labels": torch.tensor([1, 2]), "image_id": 7}
    labels = torch.tensor(mask).long().expand(12, -1, -1) if kind == "masks" else [target] * 12
    torch.manual_seed(0)
    shown, moved = module(images, labels)
    is_dark = (shown.amax((1, 2, 3)) < 0.6).tolist()
    assert shown.shape == images.shape and len({*is_dark}) == 2
    for image, found, dark in zip(shown, moved, is_dark, strict=True):
        if kind == "masks":
            assert (image.argmax(0) + 1 == found)[found > 0].float().mean() > 0.95
            assert found.equal(labels[0]) != dark
        else:
            x, y = convert(found["boxes"], "xyxy", "cxcywh")[:, :2].long().T
            assert (image[:, y, x].argmax(0) + 1).equal(found["labels"])
            assert (len(x) > 2, found["image_id"]) == (dark, 7)
    with pytest.raises(GapkitError, match=r"has a scene.*scene=False"):
        module(images)
    assert gapkit.RecipeModule(module.recipe, scene=False)(images).shape == images.shape
