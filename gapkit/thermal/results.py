"""The results of the thermal commands."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from gapkit.errors import BadFile
from gapkit.formats.text import read_json
from gapkit.runs.files import PathLike, as_path

VERSION = 1
MATCHED, BORROWED, REJECTED = "matched", "borrowed", "rejected"  # the status of an alignment


@dataclass(frozen=True)
class Alignment:
    """The result of `align`.

    Attributes:
        out: The folder of transforms, masks and overlays.
        pairs: A dict for each thermal frame that had an RGB frame to try. It has the paths `rgb`
            and `thermal`, the thermal frame's `name`, `accepted`, `status` (`matched`, `borrowed`
            or `rejected`), `confidence` (0 to 1, accepted from 0.5), `note` (why there is no
            mask), `mask` and `overlay` (relative to `out`), `lag_s` (thermal time minus RGB time),
            `rgb_size` and `thermal_size` (width, height), `transform` (3x3, from RGB to thermal
            pixels) and `bend` (9x9x2 residual displacements, in thermal pixels).
        classes: The class names by their values in the masks. It is empty without masks.
        clock: How far the thermal clock is ahead at the first frame, `offset_s`, and its drift,
            `drift_s_an_hour`. It is None if frames were paired by name, or none matched.
        unmatched: The thermal frames that had no RGB frame to try.
        unused: The RGB frames that are in no accepted pair.
        skipped: A line for each unreadable file, with the cause.

    Example:
        >>> aligned = gapkit.align("rgb", "thermal", "aligned", masks="masks")
        >>> aligned.classes
        {0: 'background', 1: 'plant'}
        >>> aligned.verdict
        ['Aligned 6 of 6 thermal frames.']
    """

    FILE: ClassVar = "alignment.json"

    out: Path
    pairs: list[dict[str, Any]]
    classes: dict[int, str]
    clock: dict[str, float] | None
    unmatched: list[str]
    unused: list[str]
    skipped: list[str]

    @property
    def verdict(self) -> list[str]:
        """The number of aligned frames and the clock offset, as sentences."""
        counts = Counter(pair["status"] for pair in self.pairs)
        aligned, total = len(self.pairs) - counts["rejected"], len(self.pairs) + len(self.unmatched)
        borrowed = counts["borrowed"]
        from_neighbours = f", {borrowed} of them from their neighbours" if borrowed else ""
        lines = [f"Aligned {aligned} of {total} thermal frames{from_neighbours}."]
        if self.clock:
            offset_s = self.clock["offset_s"]
            lines.append(f"The thermal clock starts {offset_s:+g} s from the RGB one.")
        return lines

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them, without each pair's `bend`."""
        pairs = [{k: v for k, v in pair.items() if k != "bend"} for pair in self.pairs]
        return vars(self) | {"out": str(self.out), "pairs": pairs}

    def to_json(self) -> str:
        """Return the text of `alignment.json`."""
        stored = {name: value for name, value in vars(self).items() if name != "out"}
        return json.dumps({"version": VERSION} | stored)

    @classmethod
    def load(cls, out: PathLike) -> Alignment:
        """Read the result of an earlier `align`.

        Args:
            out: The folder that it wrote.

        Returns:
            The result that `align` returned.

        Raises:
            GapkitError: If `alignment.json` is missing, damaged, or of another format version.

        Example:
            >>> aligned = gapkit.align("rgb", "thermal", "aligned", masks="masks")
            >>> gapkit.Alignment.load(aligned.out) == aligned
            True
        """
        stored = read_json((out := as_path(out)) / cls.FILE)
        try:
            if (version := stored.pop("version")) != VERSION:
                raise BadFile(out / cls.FILE, f"version {version}; this gapkit reads {VERSION}")
            classes = {int(number): name for number, name in stored.pop("classes").items()}
            return cls(out, classes=classes, **stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadFile(out / cls.FILE, "not an alignment, or a damaged one") from error


@dataclass(frozen=True)
class Translation:
    """The result of `translate`.

    Attributes:
        out: The folder with `fid.csv`, and the translator and images if this call made them.
        frames: The number of translated frames.
        held_out: Whether this call trained the translator, and scored only frames left out of that.
        groups: A dict for each group and feature layer, as in `fid.csv`: `group`, `frames` (the
            sample size), `features` (the dimension), and the FID against real thermal frames of
            the translations (`fid`), of the RGB frames in plain grey (`grey_fid`) and of other
            real frames (`floor`). A group with too few frames has none.
        skipped: A line for each unreadable file, with the cause.

    Example:
        >>> small = "mobilenetv4_conv_small.e2400_r224_in1k"
        >>> result = gapkit.translate("rgb", "thermal", "fakes", steps=2, size=64, backbone=small)
        >>> result.held_out  # Six frames are too few to hold any out.
        False
        >>> list(result.groups[0])
        ['group', 'frames', 'features', 'fid', 'grey_fid', 'floor']
    """

    out: Path
    frames: int
    held_out: bool
    groups: list[dict[str, Any]]
    skipped: list[str]

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return vars(self) | {"out": str(self.out)}


@dataclass(frozen=True)
class Temperatures:
    """The result of `temperature`.

    Attributes:
        out: The CSV file that holds `frames`.
        frames: A row for each frame and class: `frame`, `class`, `pixels`, and in °C `mean_c`,
            `median_c`, `std_c`, `min_c`, `p05_c`, `p25_c`, `p75_c`, `p95_c` and `max_c`. References
            add `wet_c`, `dry_c` and `cwsi`. A class with no pixels left has no statistics. Where
            they apply, it also has the frame's `time`, the `status` of its alignment, and a `note`
            on parts of its file that were not read.
        plots: A row for each plot and class, with its number of `frames`, the same statistics over
            all their pixels, `cwsi`, and how many of the frames are `borrowed`. It is empty
            without `metadata`.
        plots_out: The CSV file that holds `plots`, or None if there are none.
        skipped: A line for each frame without a temperature, with the cause.

    Example:
        >>> row = gapkit.temperature("thermal", "whole-frames.csv").frames[0]
        >>> row["class"], row["pixels"], round(row["max_c"])
        ('all', 19200, 40)
    """

    out: Path
    frames: list[dict[str, Any]]
    plots: list[dict[str, Any]]
    plots_out: Path | None
    skipped: list[str]

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return vars(self) | {
            "out": str(self.out),
            "plots_out": self.plots_out and str(self.plots_out),
        }
