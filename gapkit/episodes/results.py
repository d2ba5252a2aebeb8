"""The result of `evaluate`, and its files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gapkit.formats.tables import csv_text

VERSION = 1

Row = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    A condition is a `domain`, `arm`, `shots`, `evaluator`, `format`, `renders`, `mixing` and
    `regime`. Rows are dicts that name theirs with those keys. Scores run from 0 to 1.

    Attributes:
        run: The run folder, which holds `results.json`, `results.csv` and `episodes.csv`.
        answers: For each domain, whether the renders help: the `verdict` (`help`, `do not help` or
            `cannot tell`), the `difference` with its `interval`, the `more_episodes` and
            `more_test_images` that would decide it, and all of that as `text`.
        task: `boxes` or `masks`.
        classes: The class names. For masks, the first is the background.
        settings: Each evaluator's schedule and `parameters`, the seed, and each fold's test images.
        results: For each condition and `metric`, the `mean` and `std` over the episodes, and under
            `classes` the same for each class.
        episodes: For each condition and `episode`, its scores and the images `drawn`.
        differences: For conditions that differ in one `factor`, the paired `difference`, its 95%
            `interval`, and whether it is `detectable`.
        anova: A two-way ANOVA of augmentation by format, if both vary.
        welch: Welch's t-test for each pair of augmentations, with Bonferroni's correction.
        regimes: With `unseen`, each regime's `mean`, `relative_loss` and `gap`.
        labelled: For each k, the mean labelled `pixels` and `boxes` of each class.
        verdicts: A sentence for each k and class, on how many labels the renders save.
        failed: The condition, `episode` and `error` of each training run that failed.
        skipped: A line for each image that could not be used, with the cause.
        previews: For the report, each condition with a JPEG of one test prediction.

    Example:
        >>> quick = {"shots": 1, "episodes": 1, "steps": 2, "arms": ["real", "recipe"]}
        >>> result = gapkit.evaluate("renders", "photographs", recipe="recipe.yaml", **quick)
        >>> [(row["arm"], row["shots"]) for row in result.results if row["metric"] == "map50"]
        [('real', 1), ('recipe', 1)]
    """

    run: Path
    answers: list[Row]
    task: str
    classes: list[str]
    settings: Row
    results: list[Row]
    episodes: list[Row]
    differences: list[Row]
    anova: list[Row]
    welch: list[Row]
    regimes: list[Row]
    labelled: list[Row]
    verdicts: list[str]
    failed: list[Row]
    skipped: list[str]
    previews: list[tuple[Row, bytes]] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict:
        """Convert the result for JSON.

        Returns:
            The fields as `--json` prints them, without the previews.
        """
        return {k: v for k, v in vars(self).items() if k != "previews"} | {"run": str(self.run)}

    def answer_lines(self) -> list[str]:
        """Return the answer for each domain, or what an answer would need."""
        needs = "that needs the real arm and an arm with renders, at one shot or more"
        lines = [answer["text"] for answer in self.answers]
        return lines or [f"Cannot tell whether the renders help: {needs}."]

    def files(self) -> dict[str, str]:
        """Return the text of each file in the run folder, by name."""
        by_class = []
        for row in self.results:
            condition = {k: v for k, v in row.items() if k not in ("classes", "mean", "std")}
            overall = {"mean": row["mean"], "std": row["std"]}
            for name, moments in [("", overall), *row["classes"].items()]:
                by_class.append(condition | {"class": name} | moments)
        nested = ("classes", "drawn", "pseudo_labels")
        episodes = [{k: v for k, v in row.items() if k not in nested} for row in self.episodes]
        return {
            "results.json": json.dumps({"version": VERSION} | self.to_dict(), indent=1),
            "results.csv": csv_text(by_class),
            "episodes.csv": csv_text(episodes),
        }
