"""From finished episodes to tables and verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from gapkit.datasets.examples import Example
from gapkit.episodes import verdicts
from gapkit.episodes.answer import VERDICTS, Answer, allows_stopping
from gapkit.episodes.conditions import (
    ALL_REAL,
    COUNTERPARTS,
    REAL,
    SYNTHETIC,
    VARIANTS,
    Condition,
    Shots,
    varying,
)
from gapkit.episodes.effects import Observation
from gapkit.episodes.folds import Fold
from gapkit.episodes.regimes import SEEN
from gapkit.episodes.resampling import Resampled, Series, paired_difference, weighted_mean
from gapkit.episodes.results import Row
from gapkit.formats.names import natural_order
from gapkit.tasks.metrics import class_mean, plain_number
from gapkit.training.job import TrainingResult

ARM_PHRASES = {
    "recipe": "this recipe",
    "synthetic": "unaugmented renders",
    "hand-set": "the hand-set recipe",
    "pseudo-labels": "this recipe and pseudo-labels",
}
BASELINE_PHRASES = {
    "real": "the labels alone",
    "real-pseudo-labels": "the labels with pseudo-labels",
    "synthetic": "unaugmented renders",
}

Cell = tuple[Condition, str]  # a condition, and the name of a test set


@dataclass(frozen=True)
class Episode:
    condition: Condition
    number: int
    fold: Fold
    drawn: list[Example]
    key: str  # of its training job, which other episodes may share


def _moments(values: Sequence[float] | np.ndarray) -> Row:
    kept = np.compress(np.isfinite(values), values)
    std = float(kept.std(ddof=1)) if len(kept) > 1 else 0.0
    return {"mean": float(kept.mean()), "std": std} if len(kept) else {"mean": None, "std": None}


def _cell_keys(cell: Cell) -> Row:
    return asdict(cell[0]) | {"regime": cell[1] or None}


class Summary:
    def __init__(
        self, finished: Sequence[tuple[Episode, TrainingResult]], classes: list[str]
    ) -> None:
        self.finished, self.classes = finished, classes
        self.cells: dict[Cell, list[tuple[Episode, TrainingResult]]] = defaultdict(list)
        for episode, result in finished:
            for test in episode.fold.tests:
                self.cells[episode.condition, test].append((episode, result))

    def results(self) -> Iterator[Row]:
        for cell, runs in self.cells.items():
            scores = [result.scores[cell[1]].by_class for _, result in runs]
            for metric in scores[0]:
                table = np.array([score[metric] for score in scores])
                by_class = dict(zip(self.classes, map(_moments, table.T), strict=True))
                row = _cell_keys(cell) | {"metric": metric, "episodes": len(runs)}
                yield row | _moments(class_mean(table)) | {"classes": by_class}

    def episodes(self) -> Iterator[Row]:
        for cell, runs in self.cells.items():
            for episode, result in runs:
                scores = result.scores[cell[1]].to_dict(self.classes)
                drawn = {"drawn": [example.sample.name for example in episode.drawn]}
                yield _cell_keys(cell) | {"episode": episode.number} | scores | result.facts | drawn

    @cached_property
    def _test_images(self) -> dict[tuple[str, str], dict[str, int]]:
        """For each domain and test set, the position of each image, by name."""
        tested: dict[tuple[str, str], set[str]] = defaultdict(set)
        for (condition, test), runs in self.cells.items():
            for episode, _ in runs:
                examples = episode.fold.tests[test]
                tested[condition.domain, test].update(example.sample.name for example in examples)
        return {
            key: {name: index for index, name in enumerate(sorted(names, key=natural_order))}
            for key, names in tested.items()
        }

    @cached_property
    def series(self) -> dict[Cell, Series]:
        """Each cell's bootstrapped scores, by episode."""
        series: dict[Cell, dict[int, Resampled]] = defaultdict(dict)
        for (condition, test), runs in self.cells.items():
            order = self._test_images[condition.domain, test]
            for episode, result in runs:
                examples = episode.fold.tests[test]
                positions = np.array([order[example.sample.name] for example in examples])
                resampled = Resampled.of(result.scores[test], positions, len(order))
                series[condition, test][episode.number] = resampled
        return dict(series)

    def _columns(self) -> dict[int, str | None]:
        """Name the score columns: None for the mean, then each class if there are several."""
        return {0: None} | dict(enumerate(self.classes, 1) if len(self.classes) > 1 else [])

    def _mean(self, cell: Cell, column: int = 0) -> float:
        values = [resampled.value[column] for resampled in self.series[cell].values()]
        return float(class_mean(np.array(values)))

    def differences(self) -> Iterator[Row]:
        """Compare the conditions that differ in one factor, other than the domain or the shots."""
        for other, cell in combinations(self.series, 2):
            factors = cell[0].differences(other[0])
            if cell[1] != other[1] or len(factors) != 1 or factors[0] in ("domain", "shots"):
                continue
            contrast = {"factor": factors[0], "against": getattr(other[0], factors[0])}
            variants = {
                name: getattr(cell[0], name) or getattr(other[0], name) for name in VARIANTS
            }
            for column, name in self._columns().items():
                paired = paired_difference(self.series[cell], self.series[other], column)
                figures = paired.to_dict() | {"detectable": paired.detectable}
                yield _cell_keys(cell) | variants | contrast | {"class": name} | figures

    def observations(self) -> Iterator[tuple[Row, list[Observation]]]:
        """Group the scores of the arms with renders for the ANOVA. Domains are replicates."""
        groups: dict[Cell, list[Observation]] = defaultdict(list)
        for (condition, test), series in self.series.items():
            if condition.format:
                values = filter(np.isfinite, (scores.value[0] for scores in series.values()))
                key = replace(condition, domain="", arm="", format=None), test
                groups[key] += [Observation(condition.arm, condition.format, v) for v in values]
        for cell, observations in groups.items():
            pooled = ("domain", "arm", "format")
            yield {k: v for k, v in _cell_keys(cell).items() if k not in pooled}, observations

    def regimes(self) -> Iterator[Row]:
        for cell in (cell for cell in self.series if cell[1]):
            mean, seen = self._mean(cell), self._mean((cell[0], SEEN))
            loss = plain_number((seen - mean) / seen) if seen else None
            yield _cell_keys(cell) | {"mean": plain_number(mean), "relative_loss": loss}

    def _label_count(self, cell: Cell) -> int:
        return round(np.mean([len(episode.drawn) for episode, _ in self.cells[cell]]))

    def _verdict(self, cell: Cell, column: int) -> str | None:
        condition, series = cell[0], self.series[cell]
        real_only, comparisons = {}, {}
        for other in (other for other in self.series if other[1] == cell[1]):
            factors = set(condition.differences(other[0]))
            if other[0].arm in (REAL, ALL_REAL) and factors <= {"arm", "shots"}:
                real_only[self._label_count(other)] = self.series[other]
            if factors == {"arm"} and other[0].arm in BASELINE_PHRASES:
                paired = paired_difference(series, self.series[other], column)
                comparisons[other[0].arm] = paired, BASELINE_PHRASES[other[0].arm]
        matches = None
        # Only a detectable difference from the real arm is converted to a number of labels.
        if real_only and (REAL not in comparisons or comparisons[REAL][0].detectable):
            matches = verdicts.equivalent_labels(series, real_only, column)
        if not np.isfinite(self._mean(cell, column)) or not (matches or comparisons):
            return None
        count, treatment = self._label_count(cell), ARM_PHRASES[condition.arm]
        return verdicts.sentence(count, treatment, matches, [*comparisons.values()])

    def _answers_by_arm(self, domain: str, test: str) -> list[Answer]:
        """For each arm with renders that has a real-only counterpart, in its first variant."""
        cells = [cell[0] for cell in self.series if (cell[0].domain, cell[1]) == (domain, test)]
        answers = []
        for arm, counterpart in COUNTERPARTS.items():
            pairs: dict[Shots, tuple[Series, Series]] = {}
            for ours, theirs in product(cells, cells):
                is_pair = (ours.arm, theirs.arm) == (arm, counterpart)
                if is_pair and ours.differences(theirs) == ["arm"]:
                    pair = self.series[ours, test], self.series[theirs, test]
                    pairs.setdefault(ours.shots, pair)
            if pairs:
                arm_mean, counterpart_mean = map(weighted_mean, zip(*pairs.values(), strict=True))
                images = len(self._test_images[domain, test])
                answers.append(
                    Answer(arm, [*pairs], paired_difference(arm_mean, counterpart_mean), images)
                )
        return answers

    @cached_property
    def _answers(self) -> dict[tuple[str, str], list[Answer]]:
        return {key: by_arm for key in self._test_images if (by_arm := self._answers_by_arm(*key))}

    @property
    def is_clear(self) -> bool:
        """Whether more episodes are unlikely to change any answer."""
        return bool(self._answers) and all(map(allows_stopping, self._answers.values()))

    def answer_rows(self) -> Iterator[Row]:
        """For each domain and test set, the answer of the arm that speaks best for the renders."""
        for (domain, test), by_arm in self._answers.items():
            answer = min(by_arm, key=lambda answer: VERDICTS.index(answer.verdict()))
            where = ", ".join(filter(None, [domain, test])) + ": "
            text = where * (len(self._answers) > 1) + answer.text(ARM_PHRASES[answer.arm])
            yield {"domain": domain, "regime": test or None} | answer.to_dict() | {"text": text}

    def verdicts(self) -> Iterator[str]:
        """Yield a sentence for each arm with a recipe, or else for the unaugmented renders."""
        cells = [cell for cell in self.series if cell[0].arm in ARM_PHRASES]
        arms = {cell[0].arm for cell in cells}
        arms = arms - {SYNTHETIC} or arms
        rows = [_cell_keys(cell) for cell in cells]
        names = ("domain", "regime", *VARIANTS)
        qualifiers = varying(rows, names)
        for column, name in self._columns().items():
            subject = name or ("all classes" if len(self.classes) > 1 else self.classes[0])
            for cell, row in zip(cells, rows, strict=True):
                if cell[0].arm in arms and (sentence := self._verdict(cell, column)):
                    where = [
                        f"{row[key]} renders" if key == "renders" else row[key]
                        for key in qualifiers
                        if row[key]
                    ]
                    yield f"{', '.join([subject, *where])}: {sentence}"
