"""Every task. A new one is a module, and a line here."""

from typing import Any

from gapkit.errors import unknown
from gapkit.tasks.base import Task
from gapkit.tasks.detection import Detection
from gapkit.tasks.segmentation import Segmentation

TASKS: list[Task[Any, Any]] = [Detection(), Segmentation()]


def find_task(name: str) -> Task[Any, Any]:
    for task in TASKS:
        if name.lower() in (task.name, *task.aliases):
            return task
    raise unknown("task", name, [task.name for task in TASKS])


def task_of(labels: object) -> Task[Any, Any]:
    """The task of an image's truth, a frame's labels or a prediction."""
    for task in TASKS:
        if isinstance(labels, task.types):
            return task
    raise TypeError(f"expected gapkit.Boxes or an array of classes, got {type(labels).__name__}")
