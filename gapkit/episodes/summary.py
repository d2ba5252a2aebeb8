"""From finished episodes to tables and verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from gapkit.datasets.examples import Example
from gapkit.episodes import verdicts
from gapkit.episodes.conditions import ALL_REAL, REAL, SYNTHETIC, VARIANTS, Condition, varying
from gapkit.episodes.effects import Observation
from gapkit.episodes.folds import Fold
from gapkit.episodes.regimes import SEEN
from gapkit.episodes.resampling import Resampled, Series, paired_difference
from gapkit.episodes.results import Row
from gapkit.formats.names import natural_order
from gapkit.tasks.metrics import class_mean, plain_number
from gapkit.training.job import TrainingResult

MEANS = {"recipe": "this recipe", "synthetic": "the renders", "hand-set": "the hand-set recipe"}
MEANS |= {"pseudo-labels": "this recipe and pseudo-labels"}
BASELINES = {"real": "the labels alone", "synthetic": "unaugmented renders"}

Cell = tuple[Condition, str]  # and a test set's name


@dataclass(frozen=True)
class Episode:
    condition: Condition
    number: int
    fold: Fold
    drawn: list[Example]
    key: str  # of its training, which other episodes may share


def _moments(values: Sequence[float] | np.ndarray) -> Row:
    kept = np.compress(np.isfinite(values), values)
    spread = float(kept.std(ddof=1)) if len(kept) > 1 else 0.0
    return {"mean": float(kept.mean()), "std": spread} if len(kept) else {"mean": None, "std": None}


def _where(cell: Cell) -> Row:
    return asdict(cell[0]) | {"regime": cell[1] or None}


class Summary:
    def __init__(
        self, finished: Sequence[tuple[Episode, TrainingResult]], classes: list[str]
    ) -> None:
        self.classes = classes
        self.cells: dict[Cell, list[tuple[Episode, TrainingResult]]] = defaultdict(list)
        for episode, outcome in finished:
            for test in episode.fold.tests:
                self.cells[episode.condition, test].append((episode, outcome))

    def results(self) -> Iterator[Row]:
        for cell, runs in self.cells.items():
            scores = [outcome.scores[cell[1]].by_class for _, outcome in runs]
            for metric in scores[0]:
                table = np.array([score[metric] for score in scores])
                each = dict(zip(self.classes, map(_moments, table.T), strict=True))
                counted = {"metric": metric, "episodes": len(runs)}
                yield _where(cell) | counted | _moments(class_mean(table)) | {"classes": each}

    def episodes(self) -> Iterator[Row]:
        for cell, runs in self.cells.items():
            for episode, outcome in runs:
                scores = outcome.scores[cell[1]].to_dict(self.classes)
                drawn = {"drawn": [example.sample.name for example in episode.drawn]}
                yield _where(cell) | {"episode": episode.number} | scores | outcome.facts | drawn

    @cached_property
    def series(self) -> dict[Cell, Series]:
        tested: dict[tuple[str, str], set[str]] = defaultdict(set)
        for (condition, test), runs in self.cells.items():
            tested[condition.domain, test] |= {
                e.sample.name for r, _ in runs for e in r.fold.tests[test]
            }
        places = {
            key: {name: place for place, name in enumerate(sorted(names, key=natural_order))}
            for key, names in tested.items()
        }
        series: dict[Cell, dict[int, Resampled]] = defaultdict(dict)
        for (condition, test), runs in self.cells.items():
            order = places[condition.domain, test]
            for episode, outcome in runs:
                own = np.array([order[example.sample.name] for example in episode.fold.tests[test]])
                series[condition, test][episode.number] = Resampled.of(
                    outcome.scores[test], own, len(order)
                )
        return dict(series)

    def _columns(self) -> dict[int, str | None]:
        """The mean over the classes, and each class where there are several."""
        return {0: None} | dict(enumerate(self.classes, 1) if len(self.classes) > 1 else [])

    def _mean(self, cell: Cell, column: int = 0) -> float:
        values = [one.value[column] for one in self.series[cell].values()]
        return float(class_mean(np.array(values)))

    def differences(self) -> Iterator[Row]:
        """Between conditions that differ in one thing, other than the domain and the shots."""
        for other, cell in combinations(self.series, 2):
            factors = cell[0].differences(other[0])
            if cell[1] != other[1] or len(factors) != 1 or factors[0] in ("domain", "shots"):
                continue
            which = {"factor": factors[0], "against": getattr(other[0], factors[0])}
            variants = {
                name: getattr(cell[0], name) or getattr(other[0], name) for name in VARIANTS
            }
            for column, name in self._columns().items():
                found = paired_difference(self.series[cell], self.series[other], column)
                interval = [found.low, found.high] if np.isfinite(found.low) else None
                figures: Row = {"difference": plain_number(found.mean), "interval": interval}
                figures |= {"detectable": found.detectable}
                yield _where(cell) | variants | which | {"class": name} | figures

    def observations(self) -> Iterator[tuple[Row, list[Observation]]]:
        """The arms with renders, for each number of shots, with the domains as replicates."""
        groups: dict[Cell, list[Observation]] = defaultdict(list)
        for (condition, test), series in self.series.items():
            if condition.format:
                values = [one.value[0] for one in series.values() if np.isfinite(one.value[0])]
                apart = replace(condition, domain="", arm="", format=None), test
                groups[apart] += [Observation(condition.arm, condition.format, v) for v in values]
        for cell, observations in groups.items():
            pooled = ("domain", "arm", "format")
            yield {k: v for k, v in _where(cell).items() if k not in pooled}, observations

    def regimes(self) -> Iterator[Row]:
        for cell in (cell for cell in self.series if cell[1]):
            own, seen = self._mean(cell), self._mean((cell[0], SEEN))
            loss = plain_number((seen - own) / seen) if seen else None
            yield _where(cell) | {"mean": plain_number(own), "relative_loss": loss}

    def _count(self, cell: Cell) -> int:
        return round(np.mean([len(episode.drawn) for episode, _ in self.cells[cell]]))

    def _sentence(self, cell: Cell, column: int) -> str | None:
        condition, count, score = cell[0], self._count(cell), self._mean(cell, column)
        alone, comparisons = {}, {}
        for other in (other for other in self.series if other[1] == cell[1]):
            factors = set(condition.differences(other[0]))
            if other[0].arm in (REAL, ALL_REAL) and factors <= {"arm", "shots"}:
                alone[self._count(other)] = self._mean(other, column)
            if factors == {"arm"} and other[0].arm in BASELINES:
                found = paired_difference(self.series[cell], self.series[other], column)
                comparisons[other[0].arm] = found, BASELINES[other[0].arm]
        # Against its own labels, only a difference that is there is turned into a number of labels.
        shown = REAL not in comparisons or comparisons[REAL][0].detectable
        alone = {labels: mean for labels, mean in alone.items() if np.isfinite(mean)}
        matches = verdicts.worth(score, alone) if alone and shown else None
        if not np.isfinite(score) or not (matches or comparisons):
            return None
        return verdicts.sentence(count, MEANS[condition.arm], matches, [*comparisons.values()])

    def verdicts(self) -> Iterator[str]:
        """For the arms with a recipe, or else for the plain renders."""
        cells = [cell for cell in self.series if cell[0].arm in MEANS]
        arms = {cell[0].arm for cell in cells}
        arms = arms - {SYNTHETIC} or arms
        places = [_where(cell) for cell in cells]
        names = ("domain", "regime", *VARIANTS)
        apart = varying(places, names)
        for column, name in self._columns().items():
            subject = name or ("all classes" if len(self.classes) > 1 else self.classes[0])
            for cell, place in zip(cells, places, strict=True):
                if cell[0].arm in arms and (sentence := self._sentence(cell, column)):
                    where = [
                        f"{place[key]} renders" if key == "renders" else place[key]
                        for key in apart
                        if place[key]
                    ]
                    yield f"{', '.join([subject, *where])}: {sentence}"
