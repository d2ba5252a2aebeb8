"""What `search` finds."""

from dataclasses import asdict, dataclass
from pathlib import Path

from gapkit.augment.recipe import Recipe
from gapkit.gap.results import Measurement


@dataclass(frozen=True)
class StageLoss:
    camera: str
    stage: str
    loss: float  # on the images that the search fitted to, so it is optimistic


@dataclass(frozen=True)
class SearchResult:
    """What `search` found.

    Attributes:
        recipe: The recipe.
        recipe_path: Its file: `recipe.yaml` in `run`, or a numbered one if that had been edited.
        run: The run folder, which also holds `result.json` and `split.json`.
        stages: The best `loss` after each `stage` of the search, for each `camera`. It is measured
            on the images that the search fitted to, so it is optimistic.
        before: The gap without the recipe.
        after: The gap with it.
        held_out: Whether both gaps are on held-out images. If a folder had too few images to hold
            any out, its searched ones were measured.
        skipped: A line for each image that could not be read, with the cause.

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
        }
