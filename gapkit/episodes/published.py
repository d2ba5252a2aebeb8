"""ANOVA and Welch's tests on published results: single scores, or means and standard deviations."""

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

GROUP_COLUMNS = ("task", "metric", "evaluator", "regime", "renders", "mixing", "shots", "k")


@dataclass(frozen=True)
class Comparison:
    """The significance tests that `compare` ran.

    Attributes:
        simulated: Whether any episodes were simulated from means and standard deviations.
        anova: For each group of rows and each `effect`, its `f`, `df`, `p` and
            `partial_eta_squared`. Empty unless both the augmentation and the format vary.
        welch: For each group and each pair (`augmentation`, `against`), its `difference`, `t`,
            `df`, `p` and `p_bonferroni`.

    Example:
        >>> from pathlib import Path
        >>> rows = ["augmentation,value", "none,30", "none,32", "camera,40", "camera,43"]
        >>> _ = Path("scores.csv").write_text("\\n".join(rows))
        >>> comparison = gapkit.compare("scores.csv")
        >>> comparison.simulated, comparison.anova, comparison.welch[0]["difference"]
        (False, [], 10.5)
    """

    simulated: bool
    anova: list[dict[str, Any]]
    welch: list[dict[str, Any]]

    def to_dict(self) -> dict:
        """Convert the result for JSON.

        Returns:
            The fields as `--json` prints them.
        """
        return asdict(self)


def _simulated_episodes(mean: float, std: float, count: float) -> list[float]:
    """Return scores with exactly this mean and std. The tests depend on nothing else."""
    check_between("the number of episodes", count, 2, 10**5)
    check_between("the standard deviation", std, 0, 10**9)
    steps = np.linspace(-1, 1, int(count))
    return (mean + std * steps / steps.std(ddof=1)).tolist()


def compare(table: PathLike, *, episodes: int = 10) -> Comparison:
    """Test published results for effects of augmentation and format, as `evaluate` tests its own.

    Each task, metric and number of shots is tested separately. Domains count as replicates.

    Args:
        table: A CSV file with the columns `augmentation`, optionally `format`, and either `mean`
            and `std`, or `value` for single scores.
        episodes: The number of episodes behind each mean, if there is no `episodes` column.

    Returns:
        A two-way ANOVA, and Welch's t-test for each pair of augmentations.

    Raises:
        GapkitError: If a column is missing, a number is malformed, or there is nothing to compare.

    Example:
        >>> from pathlib import Path
        >>> rows = ["augmentation,format,mean,std", "none,jpg,30,2", "none,exr,31,2"]
        >>> rows += ["camera,jpg,40,2", "camera,exr,41,2"]
        >>> _ = Path("published.csv").write_text("\\n".join(rows))
        >>> [row["effect"] for row in gapkit.compare("published.csv").anova if row["p"] < 0.05]
        ['augmentation']
    """
    read = read_table(as_path(table))
    augmentation = read.column("augmentation", "arm", "aug", "method")
    format_column = read.find("format", "representation")
    count_column = read.find("episodes", "n")
    value_column = (
        None if read.find("mean") else read.find("value", "score", "map50", "miou", "map")
    )
    score_column = value_column or read.column("mean")
    std_column = read.find("std", "sd", "stdev", "sigma")
    group_columns = {name: column for name in GROUP_COLUMNS if (column := read.find(name))}
    groups: dict[tuple[str, ...], list[Observation]] = defaultdict(list)
    spellings, simulated = dict[str, str](), set[tuple[str, ...]]()

    def first_spelling(cell: str) -> str:
        return spellings.setdefault(plain_value(cell.rstrip(".")), cell)

    for line, row in read.rows.items():
        names = [row[augmentation], row[format_column] if format_column else "any"]
        if not all(names):
            continue  # A baseline, such as real images alone.
        group = tuple(first_spelling(row[column]) for column in group_columns.values())
        with within(f"{read.path}: line {line}"):
            cells = re.split(r"±|\+/?-", row[score_column])
            cells += [row[std_column]] if std_column else []
            if len(cells) == 1 and not value_column:
                raise GapkitError("a mean needs its std, in a column `std` or as `35.4 ± 2.8`")
            values = list(map(number, cells))
            if len(values) > 1:
                episode_count = number(row[count_column]) if count_column else episodes
                values = _simulated_episodes(values[0], values[1], episode_count)
                simulated.add(group)
        first, second = map(first_spelling, names)
        groups[group] += [Observation(first, second, value) for value in values]
    tests: list[list[dict]] = [[], []]
    for group, observations in groups.items():
        labels = dict(zip(group_columns, group, strict=True)) | {"simulated": group in simulated}
        for results, test in zip(tests, (anova, welch), strict=True):
            results += [labels | row for row in test(observations)]
    if not any(tests):
        cause = "it needs two augmentations, each with a std or several scores"
        raise BadFile(read.path, f"nothing to compare: {cause}")
    return Comparison(bool(simulated), *tests)
