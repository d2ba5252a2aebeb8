"""What one command leaves under the working folder for the next."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gapkit.errors import BadFile, GapkitError
from gapkit.runs.files import enclosing, write_whole

RUNS = Path("gapkit-runs")
MANIFEST = RUNS / "manifest.json"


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
    def load(cls) -> "Manifest":
        if not MANIFEST.exists():
            raise GapkitError("name the folders, SYNTH and REAL, or run `gapkit measure` first")
        try:
            return cls(**json.loads(MANIFEST.read_bytes()))
        except (ValueError, TypeError) as error:
            raise BadFile(MANIFEST, "not a gapkit manifest; name the folders instead") from error

    def save(self) -> None:
        if folder := enclosing(MANIFEST, map(Path, [self.synthetic, *self.real, *self.test])):
            raise GapkitError(f"the working folder lies inside the input folder {folder}")
        write_whole(MANIFEST, json.dumps(asdict(self), indent=2))
