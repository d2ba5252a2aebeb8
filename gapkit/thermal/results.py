"""What the thermal commands give back."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gapkit.errors import BadFile

VERSION = 1


@dataclass(frozen=True)
class Alignment:
    FILE: ClassVar = "alignment.json"

    out: Path
    pairs: list[dict[str, Any]]  # one for each thermal frame that had a candidate
    classes: dict[int, str]  # by their number in the masks
    clock: dict[str, float] | None  # how far the thermal clock is ahead, and how it drifts
    unmatched: list[str]  # thermal frames without a candidate
    unused: list[str]  # RGB frames that no thermal frame chose
    skipped: list[str]  # a line for each unreadable file, with the cause

    @property
    def verdict(self) -> list[str]:
        counts = Counter(pair["status"] for pair in self.pairs)
        borrowed = f", {counts['borrowed']} of them from their neighbours" * bool(
            counts["borrowed"]
        )
        total = len(self.pairs) + len(self.unmatched)
        lines = [
            f"Aligned {len(self.pairs) - counts['rejected']} of {total} thermal frames{borrowed}."
        ]
        if self.clock:
            lines.append(
                f"The thermal clock starts {self.clock['offset_s']:+g} s from the RGB one."
            )
        return lines

    def to_dict(self) -> dict:
        pairs = [{k: v for k, v in pair.items() if k != "bend"} for pair in self.pairs]
        return vars(self) | {"out": str(self.out), "pairs": pairs}

    def to_json(self) -> str:
        stored = {name: value for name, value in vars(self).items() if name != "out"}
        return json.dumps({"version": VERSION} | stored)

    @classmethod
    def load(cls, out: Path) -> "Alignment":
        try:
            stored = json.loads((out / cls.FILE).read_bytes())
            if (version := stored.pop("version")) != VERSION:
                raise BadFile(out / cls.FILE, f"version {version}; this gapkit reads {VERSION}")
            classes = {int(number): name for number, name in stored.pop("classes").items()}
            return cls(out, classes=classes, **stored)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BadFile(out / cls.FILE, "not an alignment, or a damaged one") from error


@dataclass(frozen=True)
class Translation:
    out: Path
    frames: int
    held_out: bool  # whether the scores are on frames that the translator never saw
    groups: list[dict[str, Any]]  # each with its FID, that of plain grey, and the floor
    skipped: list[str]

    def to_dict(self) -> dict:
        return vars(self) | {"out": str(self.out)}


@dataclass(frozen=True)
class Temperatures:
    out: Path
    frames: list[dict[str, Any]]  # a row for each frame and class
    plots: list[dict[str, Any]]
    plots_out: Path | None
    skipped: list[str]  # a line for each frame without a temperature, with the cause

    def to_dict(self) -> dict:
        return vars(self) | {
            "out": str(self.out),
            "plots_out": self.plots_out and str(self.plots_out),
        }
