"""The pretrained weights that a training run starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gapkit.datasets import leaks
from gapkit.datasets.duplicates import ImageSignature
from gapkit.models.checkpoint import StoredModel, model_file
from gapkit.runs.files import PathLike
from gapkit.runs.progress import Progress


@dataclass(frozen=True)
class Pretrained:
    """The `--pretrained` weights. A gapkit model also sets the evaluator, size and tiling."""

    weights: Path | None = None
    model: StoredModel | None = None

    @classmethod
    def of(cls, path: PathLike | None) -> Pretrained:
        return cls(file := model_file(path), StoredModel.read(file)) if path else cls()

    @property
    def evaluator(self) -> str | None:
        return self.model.installed_evaluator() if self.model else None

    @property
    def size(self) -> int | None:
        return self.model.size if self.model else None

    @property
    def tile(self) -> bool:
        return bool(self.model and self.model.tile)

    @property
    def trained_on(self) -> list[ImageSignature]:
        return self.model.trained_on if self.model else []

    def check(
        self, classes: Sequence[str], tests: Sequence[ImageSignature], progress: Progress
    ) -> None:
        """Refuse test images that the model was trained on, and report the classes it lacks."""
        if self.model:
            leaks.refuse_test_copies(tests, self.trained_on, f"the training of {self.weights}")
            pairs = zip(classes, self.model.sources_of(classes), strict=True)
            if new := [name for name, source in pairs if source is None]:
                progress.say(
                    f"{self.weights} lacks these classes, which start untrained: {', '.join(new)}"
                )
