"""What `search` finds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from gapkit.augment.recipe import Recipe
from gapkit.gap.results import Measurement

UNAUGMENTED, GENERIC_JITTER = "unaugmented renders", "generic jitter"
MIN_GAIN = 0.04  # a smaller one is within the noise of a quick training


@dataclass(frozen=True)
class StageLoss:
    camera: str
    stage: str
    loss: float  # on the images that the search fitted to, so it is optimistic


@dataclass(frozen=True)
class Candidate:
    name: str
    accuracy: float  # of a quick model that was trained through it, from 0 to 1
    gap: float  # on the searched images


@dataclass(frozen=True)
class Ranking:
    """One camera's candidates, and the photographs that they were scored on."""

    camera: str
    chosen: str
    candidates: list[Candidate]
    metric: str
    labelled: int
    pseudo_labelled: int

    def _accuracy(self, name: str) -> float:
        return next(candidate.accuracy for candidate in self.candidates if candidate.name == name)

    @property
    def baseline(self) -> str:
        return max((GENERIC_JITTER, UNAUGMENTED), key=self._accuracy)

    @property
    def gain(self) -> float:
        """Of the chosen candidate, over the better baseline."""
        return self._accuracy(self.chosen) - self._accuracy(self.baseline)

    @property
    def verdict(self) -> str:
        counts = {"labelled": self.labelled, "pseudo-labelled": self.pseudo_labelled}
        images = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        evidence = f"a quick model on {images} photograph{'s' * (sum(counts.values()) > 1)}"
        if self.chosen in (GENERIC_JITTER, UNAUGMENTED):
            return (
                f"No fitted recipe is better than {self.chosen}, by {evidence}. The recipe is that."
            )
        claim = "better" if self.gain >= MIN_GAIN else "no better"
        return (
            f"The recipe is {claim} than {self.baseline}: {100 * self.gain:+.1f} points of "
            f'{self.metric}, by {evidence}. It is the candidate "{self.chosen}".'
        )

    def to_dict(self) -> dict:
        return asdict(self) | {"baseline": self.baseline, "gain": self.gain, "text": self.verdict}


def verdicts(rankings: Sequence[Ranking]) -> list[str]:
    """A line for each camera, with those that gain least first."""
    ordered = sorted(rankings, key=lambda ranking: ranking.gain)
    return [f"{r.camera}: " * (len(rankings) > 1) + r.verdict for r in ordered]


@dataclass(frozen=True)
class SearchResult:
    """What `search` found.

    Attributes:
        recipe: The recipe.
        recipe_path: Its file: `recipe.yaml` in `run`, or a numbered one if that had been edited.
        run: The run folder, which also holds `result.json` and `split.json`.
        stages: The best `loss` after each `stage` of the search, for each `camera`. It is measured
            on the images that the search fitted to, so it is optimistic.
        before: The gap without the recipe. Its diagnoses hold the advice for the renderer.
        after: The gap with it.
        held_out: Whether both gaps are on held-out images. If a folder had too few images to hold
            any out, its searched ones were measured.
        skipped: A line for each image that could not be read, with the cause.
        rankings: For each `camera` whose scene was searched: the `candidates` with their `accuracy`
            and `gap`, the `chosen` one, its `gain` over the better `baseline`, and a `verdict`.

    Example:
        >>> quick = {"stages": ["exposure"], "size": 64, "rounds": 1, "trials": 0}
        >>> found = gapkit.search("renders", "photographs", out="searched", **quick)
        >>> [step.stage for step in found.stages], found.held_out
        (['start', 'fit'], True)
        >>> gapkit.Recipe.load(found.recipe_path) == found.recipe
        True
    """

    recipe: Recipe
    recipe_path: Path
    run: Path
    stages: list[StageLoss]
    before: Measurement
    after: Measurement
    held_out: bool
    skipped: list[str]
    rankings: list[Ranking]

    def to_dict(self) -> dict:
        """Return the result as `--json` prints it, with the recipe as its path."""
        return {
            "recipe": str(self.recipe_path),
            "run": str(self.run),
            "stages": [asdict(stage) for stage in self.stages],
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "held_out": self.held_out,
            "skipped": self.skipped,
            "rankings": [ranking.to_dict() for ranking in self.rankings],
        }
