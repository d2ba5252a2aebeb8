"""How the library tells its caller what it is doing."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    """Silent. Subclass it and override either hook to watch a command."""

    def advance(self, task: str, done: int, total: int) -> None:
        """`done` of the `total` steps of `task` are finished."""

    def say(self, line: str) -> None:
        """Something worth a line, such as a stage's loss or a skipped file."""

    def track(self, task: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        for done, item in enumerate(items, 1):
            yield item
            self.advance(task, done, total)

    def track_if_slow(self, task: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        """As `track`, from the first second on: for a step that is usually over at once."""
        started = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if time.monotonic() - started > 1:
                self.advance(task, done, total)


SILENT = Progress()
