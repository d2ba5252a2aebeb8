"""The same tests on results from elsewhere: single scores, or published means and spreads."""

import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gapkit.datasets.metadata import plain_value
from gapkit.episodes.effects import Observation, anova, welch
from gapkit.errors import BadFile, GapkitError, check_between
from gapkit.formats.tables import read_table
from gapkit.formats.text import number, within
from gapkit.runs.files import PathLike, as_path

APART = ("task", "metric", "evaluator", "regime", "renders", "mixing", "shots", "k")


@dataclass(frozen=True)
class Comparison:
    simulated: bool  # whether the episodes were made up from means and spreads
    anova: list[dict[str, Any]]
    welch: list[dict[str, Any]]

    def to_dict(self) -> dict:
        return asdict(self)


def _pseudo_episodes(mean: float, spread: float, count: float) -> list[float]:
    """With exactly this mean and spread, on which alone the tests depend; so no seed is needed."""
    check_between("the number of episodes", count, 2, 10**5)
    check_between("the spread", spread, 0, 10**9)
    steps = np.linspace(-1, 1, int(count))
    return (mean + spread * steps / steps.std(ddof=1)).tolist()


def compare(table: PathLike, *, episodes: int = 10) -> Comparison:
    """From a CSV file with `augmentation`, `format`, and either `mean` and `std` or `value`.

    Each task and number of shots is tested apart, and domains are replicates.
    """
    read = read_table(as_path(table))
    augmentation = read.column("augmentation", "arm", "aug", "method")
    kind, count = read.find("format", "representation"), read.find("episodes", "n")
    single = None if read.find("mean") else read.find("value", "score", "map50", "miou", "map")
    middle, spread = single or read.column("mean"), read.find("std", "sd", "stdev", "sigma")
    apart = {name: column for name in APART if (column := read.find(name))}
    groups: dict[tuple[str, ...], list[Observation]] = defaultdict(list)
    spellings, simulated = dict[str, str](), False

    def first_spelling(cell: str) -> str:
        return spellings.setdefault(plain_value(cell.rstrip(".")), cell)

    for line, row in read.rows.items():
        names = [row[augmentation], row[kind] if kind else "any"]
        if not all(names):
            continue  # A baseline, such as real images alone.
        with within(f"{read.path}: line {line}"):
            figures = [*re.split(r"±|\+/?-", row[middle]), *([row[spread]] if spread else [])]
            if len(figures) == 1 and not single:
                raise GapkitError("a mean needs its spread, in a column `std` or as `35.4 ± 2.8`")
            values = list(map(number, figures))
            if len(values) > 1:
                drawn = number(row[count]) if count else episodes
                values, simulated = _pseudo_episodes(values[0], values[1], drawn), True
        first, second = map(first_spelling, names)
        own = tuple(first_spelling(row[column]) for column in apart.values())
        groups[own] += [Observation(first, second, value) for value in values]
    tests: list[list[dict]] = [[], []]
    for own, observations in groups.items():
        where = dict(zip(apart, own, strict=True)) | {"simulated": simulated}
        for results, test in zip(tests, (anova, welch), strict=True):
            results += [where | row for row in test(observations)]
    if not any(tests):
        raise BadFile(read.path, "nothing to compare: it needs two augmentations, with a spread")
    return Comparison(simulated, *tests)
