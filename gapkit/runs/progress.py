"""Progress callbacks, as the library itself prints nothing."""

import time
from collections.abc import Iterable, Iterator


class Progress:
    """Callbacks that do nothing. Override `advance` or `say`, and pass an instance as `progress`.

    Example:
        >>> class Printer(gapkit.Progress):
        ...     def advance(self, task, done, total):
        ...         if task == "converting" and done == total:
        ...             print(f"{task}: {done} of {total}")
        >>> _ = gapkit.convert("renders", "watched", labels="voc", progress=Printer())
        converting: 12 of 12
    """

    def advance(self, task: str, done: int, total: int) -> None:
        """Report how far a task has got.

        Args:
            task: A short name, such as `training`.
            done: The number of steps that are finished.
            total: The number of steps in the task.
        """

    def say(self, line: str) -> None:
        """Report a note, such as a stage's loss or a skipped file.

        Args:
            line: One line of text, without a newline.
        """

    def track[Item](self, task: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Yield `items`, and call `advance` after each."""
        for done, item in enumerate(items, 1):
            yield item
            self.advance(task, done, total)

    def track_if_slow[Item](self, task: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        """Like `track`, but silent for the first second: for a task that is usually instant."""
        started = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if time.monotonic() - started > 1:
                self.advance(task, done, total)


SILENT = Progress()
