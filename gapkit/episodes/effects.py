"""The tests of arXiv 2607.28796: a two-way ANOVA, and Welch's test between augmentations."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from gapkit.tasks.metrics import plain_number


class Observation(NamedTuple):
    augmentation: str
    format: str
    value: float


def anova(observations: Iterable[Observation]) -> list[dict[str, Any]]:
    """Run a type II ANOVA with partial eta squared. Both factors must vary, with no empty cell."""
    rows = list(observations)
    levels = [{row[factor] for row in rows} for factor in (0, 1)]
    cells = {row[:2] for row in rows}
    if min(map(len, levels)) < 2 or not len(levels[0]) * len(levels[1]) == len(cells) < len(rows):
        return []
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    data = dict(zip(Observation._fields, map(list, zip(*rows, strict=True)), strict=True))
    if np.ptp(data["value"]) == 0:
        return []
    with warnings.catch_warnings(action="ignore"):  # about cells with zero variance
        table = anova_lm(ols("value ~ augmentation * format", data).fit(), typ=2)
    residual, residual_df = table.loc["Residual", ["sum_sq", "df"]]
    return [
        {
            "effect": effect.replace(":", " x "),
            "f": plain_number(row["F"]),
            "df": [int(row["df"]), int(residual_df)],
            "p": plain_number(row["PR(>F)"]),
            "partial_eta_squared": plain_number(row["sum_sq"] / (row["sum_sq"] + residual)),
        }
        for effect, row in table.iloc[:-1].iterrows()
    ]


def welch(observations: Iterable[Observation]) -> list[dict[str, Any]]:
    """Run Welch's t-test on each pair of augmentations, pooled over formats, with Bonferroni."""
    groups = defaultdict(list)
    for row in observations:
        groups[row.augmentation].append(row.value)
    pairs, results = list(combinations([name for name in groups if len(groups[name]) > 1], 2)), []
    for against, name in pairs:
        with warnings.catch_warnings(action="ignore"):
            test = stats.ttest_ind(groups[name], groups[against], equal_var=False)
        results.append(
            {
                "augmentation": name,
                "against": against,
                "difference": float(np.mean(groups[name]) - np.mean(groups[against])),
                "t": plain_number(test.statistic),
                "df": plain_number(test.df),
                "p": plain_number(test.pvalue),
                "p_bonferroni": plain_number(np.minimum(test.pvalue * len(pairs), 1)),
            }
        )
    return results
