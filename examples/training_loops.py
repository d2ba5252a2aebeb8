"""Four ways to put a recipe in your own training. Each takes a recipe's file."""

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import gapkit


def on_the_gpu(recipe, batch):
    """Apply the cameras alone to a (B, 3, H, W) batch, on its own device."""
    camera = gapkit.RecipeModule(recipe, scene=False)
    return camera(batch)


def with_torchvision(recipe, image, corners, labels):
    transform = v2.Compose([gapkit.RecipeTransform(recipe), v2.ToDtype(torch.float32, scale=True)])
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:])
    return transform(tv_tensors.Image(image), {"boxes": boxes, "labels": labels})


def like_albumentations(recipe, image, boxes, labels):
    augment = gapkit.RecipeAugmentation(recipe, format="yolo")
    return augment(image=image, bboxes=boxes, labels=labels)


def with_ultralytics(recipe, data, renders, model="yolo11n.pt", **options):
    """`data` lists the renders and any photographs under `train`."""
    from ultralytics import YOLO

    return YOLO(model).train(data=data, trainer=gapkit.yolo_trainer(recipe, renders), **options)
