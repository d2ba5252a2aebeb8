"""The training settings that `train` and `evaluate` share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from gapkit.augment.recipe import Recipe, working_size_of
from gapkit.errors import check_between, unknown
from gapkit.models.evaluator import Evaluator
from gapkit.training.course import MIXINGS
from gapkit.training.pretrained import Pretrained

# The labelled real images for which the usual steps are enough, in an episode and in `train`.
EPISODE_LABELLED, FINAL_LABELLED = 10, 100
MAX_STEPS_FACTOR = 4


def mixing_named(name: str) -> str:
    """Return the canonical spelling of a `--mixing` value."""
    canonical = name.lower().replace("_", "-")
    canonical = canonical.replace("finetune", "fine-tune").replace("tuning", "tune")
    if canonical not in MIXINGS:
        raise unknown("mixing", name, MIXINGS)
    return canonical


@dataclass(frozen=True)
class TrainingSettings:
    """Fields of `Course`. None stands for the evaluator's default."""

    size: int
    tile: bool
    steps: int | None
    batch_size: int | None
    learning_rate: float | None
    seed: int
    mixing: str = "balanced"

    @classmethod
    def resolve(
        cls,
        recipes: Sequence[Recipe],
        start: Pretrained,
        size: int | None,
        tile: bool,
        **options: Any,
    ) -> TrainingSettings:
        """Check the options. Size and tiling follow the recipes, or else the pretrained model."""
        if recipes:
            tile = tile or any(recipe.tile for recipe in recipes)
        else:
            size, tile = start.size if size is None else size, tile or start.tile
        limits = {
            "steps": (1, 10**8),
            "batch_size": (2, 4096),
            "learning_rate": (1e-8, 10),
            "seed": (0, 2**62),
        }
        for name, (low, high) in limits.items():
            if options[name] is not None:
                check_between(name.replace("_", " "), options[name], low, high)
        return cls(working_size_of(recipes, size), tile, **options)

    def for_evaluator(
        self, evaluator: Evaluator, labelled: int = 0, final: bool = False
    ) -> TrainingSettings:
        """Fill in the evaluator's defaults for an episode, or for the `final` model of `train`.

        A built-in evaluator's steps follow the root of the number of `labelled` real images.
        """
        steps = evaluator.final_steps if final else evaluator.steps
        if evaluator.built_in:
            ratio = labelled / (FINAL_LABELLED if final else EPISODE_LABELLED)
            least = evaluator.min_final_factor if final else 1
            steps = round(steps * min(max(ratio**0.5, least), MAX_STEPS_FACTOR))
        batch_size = evaluator.final_batch_size if final else evaluator.batch_size
        return replace(
            self,
            steps=self.steps or steps,
            batch_size=self.batch_size or batch_size,
            learning_rate=self.learning_rate or evaluator.learning_rate,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def schedule(self) -> dict[str, Any]:
        """Return the settings that `results.json` records for each evaluator."""
        return {
            name: getattr(self, name) for name in ("size", "steps", "batch_size", "learning_rate")
        }
