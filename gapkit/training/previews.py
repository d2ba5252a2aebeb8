"""A prediction drawn on its image, to look at."""

from gapkit.annotations.geometry import windows
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.frames import load_frame
from gapkit.datasets.tiles import tile_of
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.models.evaluator import Model
from gapkit.models.inference import predict_image
from gapkit.training.course import Course

QUALITY = 80


def preview(model: Model, example: Example, course: Course) -> bytes:
    """Of a large frame in tiles, the middle one."""
    own = windows(example.size, course.size) if course.tile else []
    frame = load_frame(tile_of(example, own[len(own) // 2]) if own else example, course.size)
    classes = course.classes
    found, canvas = predict_image(model, frame.pixels, frame.size), to_display(frame.pixels).copy()
    example.task.draw(canvas, found, frame.labels, classes)
    return jpeg_bytes(canvas, QUALITY)
