"""Pooling the frames of each plot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gapkit.datasets.metadata import Metadata
from gapkit.formats.images.discovery import Sample
from gapkit.formats.text import is_blank
from gapkit.thermal.results import BORROWED
from gapkit.thermal.temperature.summaries import Histogram

Row = dict[str, Any]


def _is_missing(cell: str) -> bool:
    """`None`, `null` and `Na` are names of treatments and lines."""
    return is_blank(cell) and cell.lower() not in ("none", "null") and cell != "Na"


class Plots:
    """Pools the histograms of each plot's frames, one frame at a time."""

    def __init__(self, metadata: Metadata, by: Sequence[str], samples: Sequence[Sample]) -> None:
        self.columns = metadata.plot_columns(by)
        in_plots = [
            sample
            for sample in samples
            if any(self._names_a_plot(row) for row in metadata.rows(sample).values())
        ]
        self.keys = metadata.keys(in_plots, self.columns)
        self.histograms: dict[tuple, Histogram] = {}
        self.rows: dict[tuple, list[Row]] = defaultdict(list)

    def _names_a_plot(self, row: Mapping[str, str]) -> bool:
        return not any(_is_missing(row[column]) for column in self.columns)

    def cells(self, sample: Sample) -> Row:
        """The cells that name the frame's plot, blank if it is in none."""
        return dict(zip(self.columns, self.keys.get(sample, [""] * len(self.columns)), strict=True))

    def add(self, sample: Sample, row: Row, histogram: Histogram) -> None:
        if sample in self.keys and row["pixels"]:
            key = *self.keys[sample], row["class"]
            if key in self.histograms:
                histogram = Histogram.pooled([self.histograms[key], histogram])
            self.histograms[key] = histogram
            self.rows[key].append(row)

    def table(self) -> list[Row]:
        table = []
        for key, frames in self.rows.items():
            row: Row = dict(zip([*self.columns, "class"], key, strict=True))
            row |= {"frames": len(frames)} | self.histograms[key].statistics()
            if "status" in frames[0]:
                row[BORROWED] = sum(frame["status"] == BORROWED for frame in frames)
            if stress := [(frame["cwsi"], frame["pixels"]) for frame in frames if "cwsi" in frame]:
                cwsi, pixels = np.transpose(stress)
                row["cwsi"] = round(float(np.average(cwsi, weights=pixels)), 4)
            table.append(row)
        return table
