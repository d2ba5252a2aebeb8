"""What `evaluate` finds."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gapkit.formats.tables import csv_text

VERSION = 1

Row = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    run: Path
    task: str
    classes: list[str]
    settings: Row
    results: list[Row]  # each condition's mean and spread of each metric
    episodes: list[Row]
    differences: list[Row]
    anova: list[Row]
    welch: list[Row]
    regimes: list[Row]
    labelled: list[Row]
    verdicts: list[str]
    failed: list[Row]
    skipped: list[str]
    previews: list[tuple[Row, bytes]] = field(default_factory=list, repr=False)  # of conditions

    def to_dict(self) -> dict:
        return {k: v for k, v in vars(self).items() if k != "previews"} | {"run": str(self.run)}

    def files(self) -> dict[str, str]:
        by_class = []
        for row in self.results:
            where = {
                key: value for key, value in row.items() if key not in ("classes", "mean", "std")
            }
            whole = {"mean": row["mean"], "std": row["std"]}
            by_class += [
                where | {"class": n} | own for n, own in [("", whole), *row["classes"].items()]
            ]
        nested = ("classes", "drawn")
        episodes = [{k: v for k, v in row.items() if k not in nested} for row in self.episodes]
        return {
            "results.json": json.dumps({"version": VERSION} | self.to_dict(), indent=1),
            "results.csv": csv_text(by_class),
            "episodes.csv": csv_text(episodes),
        }
