"""The one answer with which `evaluate` opens: whether the renders help."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapkit.episodes.conditions import Shots
from gapkit.episodes.resampling import CONFIDENCE_LEVEL, Difference
from gapkit.episodes.results import Row
from gapkit.episodes.verdicts import effect_text

HELP, CANNOT_TELL, NO_HELP = VERDICTS = "help", "cannot tell", "do not help"
MIN_USEFUL_GAIN = 0.03
MIN_EPISODES, MAX_ADVISED_EPISODES = 3, 50
# Stricter, as a second look at the data is a second chance of a false answer.
EARLY_STOPPING_LEVEL = 0.99


def _listed(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


@dataclass(frozen=True)
class Answer:
    """An arm with renders minus its real-only counterpart, averaged over the shots."""

    arm: str
    shots: Sequence[Shots]
    difference: Difference
    test_images: int

    def verdict(self, level: float = CONFIDENCE_LEVEL) -> str:
        gain, half_width = self.difference.mean, self.difference.half_width(level)
        if gain - half_width > 0:
            return HELP
        return NO_HELP if gain + half_width < MIN_USEFUL_GAIN else CANNOT_TELL

    def needed(self) -> tuple[int, int]:
        """The further episodes and test images that would decide it, if the mean gain holds."""
        difference, done = self.difference, self.difference.episodes
        if self.verdict() != CANNOT_TELL:
            return 0, 0
        if not np.isfinite(difference.half_width()):
            return max(MIN_EPISODES - done, 1), 0
        wanted = max(difference.mean, MIN_USEFUL_GAIN - difference.mean)
        for episodes in range(done + 1, MAX_ADVISED_EPISODES + 1):
            if difference.half_width(episodes=episodes) < wanted:
                return episodes - done, 0
        # Episodes may take up half of the variance that is allowed, and test images the rest.
        episodes = done
        while (unavoidable := difference.half_width(CONFIDENCE_LEVEL, episodes, math.inf)) > (
            wanted / math.sqrt(2)
        ):
            episodes = math.ceil(1.1 * episodes)
        from_images = difference.half_width(episodes=episodes) ** 2 - unavoidable**2
        times = from_images / (wanted**2 - unavoidable**2)
        return episodes - done, max(math.ceil((times - 1) * self.test_images), 0)

    def text(self, treatment: str) -> str:
        """`treatment` names the arm, as in "this recipe"."""
        counts = f"{_listed(self.shots)} label{'s' * (list(self.shots) != [1])}"
        averaged = "averaged over" if len(self.shots) > 1 else "at"
        effect = f"With {treatment}: {effect_text(self.difference)}, {averaged} {counts}."
        if (verdict := self.verdict()) == HELP:
            return f"The renders help. {effect}"
        if verdict == NO_HELP:
            size = "; they hurt" if self.difference.high < 0 else " by 3 points or more"
            return f"The renders do not help{size}. {effect}"
        amounts = zip(self.needed(), ("episode", "test image"), strict=True)
        needed = _listed([f"{n} more {noun}{'s' * (n > 1)}" for n, noun in amounts if n])
        known = np.isfinite(self.difference.half_width())
        return f"Cannot tell whether the renders help: that needs about {needed}." + (
            f" {effect}" if known else ""
        )

    def to_dict(self) -> Row:
        episodes, images = self.needed()
        return {
            "verdict": self.verdict(),
            "arm": self.arm,
            "shots": list(self.shots),
            **self.difference.to_dict(),
            "more_episodes": episodes,
            "more_test_images": images,
        }


def allows_stopping(by_arm: Sequence[Answer]) -> bool:
    """Whether one arm clearly helps, or every arm clearly does not."""
    verdicts = {answer.verdict(EARLY_STOPPING_LEVEL) for answer in by_arm}
    return HELP in verdicts or verdicts == {NO_HELP}
