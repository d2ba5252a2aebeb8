"""What `search` finds."""

from dataclasses import asdict, dataclass
from pathlib import Path

from gapkit.augment.recipe import Recipe
from gapkit.gap.results import Measurement


@dataclass(frozen=True)
class StageLoss:
    camera: str
    stage: str
    loss: float  # on the search's own batch, so it flatters


@dataclass(frozen=True)
class SearchResult:
    recipe: Recipe
    recipe_path: Path
    run: Path
    stages: list[StageLoss]
    before: Measurement
    after: Measurement
    held_out: bool  # false if images were too few to spare, and the gaps are on searched ones
    skipped: list[str]

    def to_dict(self) -> dict:
        return {
            "recipe": str(self.recipe_path),
            "run": str(self.run),
            "stages": [asdict(stage) for stage in self.stages],
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "held_out": self.held_out,
            "skipped": self.skipped,
        }
