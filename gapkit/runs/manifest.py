"""The folders and settings of the last command, which the next one uses as its defaults."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gapkit.errors import BadFile, GapkitError
from gapkit.runs.files import as_path, atomic_write, enclosing

RUNS = Path("gapkit-runs")
# Any command writes `MANIFEST` until a search has. Other commands then write `SINCE_SEARCH`.
MANIFEST = RUNS / "manifest.json"
SINCE_SEARCH = RUNS / "since-search.json"


@dataclass(frozen=True)
class Manifest:
    synthetic: str
    real: list[str]
    size: int
    backbone: str
    weights: str | None = None
    test: list[str] = field(default_factory=list)
    recipe: str | None = None
    metadata: str | None = None
    keep_together: list[str] = field(default_factory=list)
    version: int = 1

    @classmethod
    def load(cls, path: Path = MANIFEST) -> Manifest:
        if not path.exists():
            raise GapkitError("name the folders, SYNTH and REAL, or run `gapkit measure` first")
        try:
            return cls(**json.loads(path.read_bytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise BadFile(path, "not a gapkit manifest; name the folders instead") from error

    def save(self, path: Path = MANIFEST) -> None:
        if folder := enclosing(path, map(Path, [self.synthetic, *self.real, *self.test])):
            raise GapkitError(f"the working folder lies inside the input folder {folder}")
        atomic_write(path, json.dumps(asdict(self), indent=2))

    def _resolved_folders(self) -> list[Path]:
        return [as_path(folder).resolve() for folder in (self.synthetic, *self.real)]

    def has_folders_of(self, other: Manifest) -> bool:
        return self._resolved_folders() == other._resolved_folders()

    def overlaps_tests_of(self, other: Manifest) -> bool:
        """Whether a real folder holds, or lies in, one of the other's test folders."""
        real, tests = list(map(as_path, self.real)), list(map(as_path, other.test))
        return any(enclosing(f, tests) for f in real) or any(enclosing(f, real) for f in tests)
