"""A prediction drawn on its image, for the report."""

from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import windows
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.tiles import tile_of
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.models.evaluator import Model
from gapkit.models.inference import input_size, predict_image
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD
from gapkit.training.course import Course

JPEG_QUALITY, PREVIEW_PX = 80, 640


def preview(model: Model, example: Example, course: Course) -> bytes:
    """Return a JPEG of the prediction and the labels. With tiling, it shows the middle tile."""
    if tiles := windows(example.size, course.size) if course.tile else []:
        shown = seen = load_frame(tile_of(example, tiles[len(tiles) // 2]), course.size)
    else:
        seen = load_frame(example, input_size(model, course.size))
        shown = load_frame(example, PREVIEW_PX)
    predicted = predict_image(model, seen.pixels, shown.size)
    canvas = to_display(shown.pixels).copy()
    task = example.task
    colours = task.colours([Category(name) for name in course.classes])
    task.draw(canvas, task.confident(predicted, CONFIDENCE_THRESHOLD), colours)
    task.outline(canvas, shown.labels)
    return jpeg_bytes(canvas, JPEG_QUALITY)
