"""The page of `inspect`."""

from collections.abc import Mapping

import cv2
import numpy as np

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import IGNORE_INDEX, MAX_CLASSES, palette
from gapkit.annotations.geometry import size_of
from gapkit.datasets.images import load_image
from gapkit.datasets.inspection import Inspection
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import Sample
from gapkit.reports.page import PICTURES, TABLE, Page, Section, picture
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.tasks.detection import MAX_NAMED

SAMPLE_PX, MAX_ROWS = 640, 500


def _draw(
    canvas: np.ndarray, annotation: Annotation, numbers: Mapping[str, int], colours: np.ndarray
) -> None:
    size = size_of(canvas)
    index = {category: numbers.get(str(category), 0) for category in annotation.categories()}
    mask = annotation.segmentation(index).draw(size)
    painted = (mask > 0) & (mask != IGNORE_INDEX)
    np.copyto(canvas, canvas // 2 + colours[mask] // 2, where=painted[..., None])
    for instance in annotation.instances:
        left, top, right, bottom = np.multiply(instance.box, size * 2).round().astype(int).tolist()
        colour = colours[index[instance.category]].tolist()
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, 1 if instance.ignored else 2)
        if len(annotation.instances) <= MAX_NAMED:
            place = left, max(top - 4, 10)
            cv2.putText(
                canvas, str(instance.category), place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour
            )
        for x, y, visible in [] if instance.keypoints is None else instance.keypoints * (*size, 1):
            if visible:
                cv2.circle(canvas, (round(x), round(y)), 3, colour, -1)


def of_inspection(result: Inspection) -> Page:
    numbers = {name: 1 + place % MAX_CLASSES for place, name in enumerate(result.classes)}
    given = {numbers[n]: c.colour for n, c in result.categories.items() if c.colour is not None}
    colours = palette({number: name for name, number in numbers.items()}, given)

    def drawn(pair: tuple[Sample, Annotation]) -> dict[str, str]:
        canvas = load_image(pair[0], SAMPLE_PX)
        if canvas.dtype != np.uint8:
            from gapkit.augment.camera.pipeline import to_display

            canvas = to_display(canvas)
        _draw(canvas := canvas.copy(), pair[1], numbers, colours)
        return picture(canvas, pair[0].name, SAMPLE_PX)

    results = parallel_map(catch_bad_file(drawn), result.shown)
    rows = {"": [found for found in results if not isinstance(found, BadFile)]}
    text = "Spread evenly over the set, with the labels as gapkit reads them."
    sections = [Section("Samples", text, PICTURES, {"rows": rows, "wide": True})]
    if result.classes:
        table = [["class", "objects"], *map(list, result.objects.items())]
        sections.append(Section("Classes", "In the set's own order.", TABLE, table))
    if result.unread:
        text = f"{len(result.unread)} files." + f" These are the first {MAX_ROWS}." * (
            len(result.unread) > MAX_ROWS
        )
        table = [["file and reason"], *([line] for line in result.unread[:MAX_ROWS])]
        sections.append(Section("Not read", text, TABLE, table))
    return Page("What gapkit reads in this folder", result.headline(), sections)
