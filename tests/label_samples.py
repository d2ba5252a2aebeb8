"""One small image's labels in each format."""

import json

import numpy as np
from helpers import save, texture
from PIL import Image
from pycocotools import mask as rle

from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import read_examples

SIZE = 64, 32
OBJECTS = [("pod", [8, 4, 24, 20]), ("flower", [32, 8, 56, 28])]
CLASSES = np.zeros(SIZE[::-1], np.uint8)
CLASSES[4:20, 8:24], CLASSES[8:28, 32:56] = 1, 2
COLOURS = np.array([[0, 0, 0], [0, 255, 0], [255, 0, 0]], np.uint8)
YOLO = "0 0.25 0.375 0.25 0.5\n1 0.6875 0.5625 0.375 0.625\n"
POLYGONS = "0 .125 .125 .375 .125 .375 .625 .125 .625\n1 .5 .25 .875 .25 .875 .875 .5 .875\n"
NAMED = {"labels/a.txt": YOLO, "classes.txt": "pod\nflower\n"}


def write(folder, files):
    save(f"{folder}/images/a.jpg", texture(*SIZE))
    for name, content in files.items():
        save(f"{folder}/{name}", content)
    return folder


def read(*folders, **options):
    return read_examples(
        [[Dataset.open(folder, prefer_linear=True)] for folder in folders], **options
    )


def named_boxes(found, group=0):
    boxes = found.examples[group][0][0].truth.moved(SIZE)
    names = [found.classes[index] for index in boxes.classes]
    return list(zip(names, boxes.corners.round(3).tolist(), strict=True))


def drawn(found, group=0):
    return found.examples[group][0][0].truth.draw(SIZE)


def coco(ids=(1, 2), extra=(), outline=lambda box: None):
    annotations = [
        {"id": n, "image_id": 7, "category_id": ids[n], "bbox": [x, y, right - x, low - y]}
        | {"segmentation": outline((x, y, right, low))}
        for n, (_, (x, y, right, low)) in enumerate(OBJECTS)
    ]
    categories = [{"id": i, "name": name} for i, (name, _) in zip(ids, OBJECTS, strict=True)]
    images = [{"id": 7, "file_name": "a.jpg", "width": 64, "height": 32}]
    document = {"images": images, "annotations": annotations, "categories": [*extra, *categories]}
    return json.dumps(document)


def voc(objects=OBJECTS):
    ends = ("xmin", "ymin", "xmax", "ymax")
    things = (
        f"<object><name>{name}</name><bndbox>"
        + "".join(f"<{end}>{value}</{end}>" for end, value in zip(ends, box, strict=True))
        + "</bndbox></object>\n"
        for name, box in objects
    )
    return f"<annotation>\n{''.join(things)}</annotation>"


def palette(indices, colours=COLOURS):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


def label_map(values):
    return "\n".join(" ".join(f"{value:g}" for value in row) for row in values)


def runs(box):
    mask = np.zeros(SIZE[::-1], np.uint8, order="F")
    mask[box[1] : box[3], box[0] : box[2]] = 1
    return {"size": SIZE[::-1], "counts": rle.encode(mask)["counts"].decode()}


def corners(box):
    return [[box[index] for index in (0, 1, 2, 1, 2, 3, 0, 3)]]
