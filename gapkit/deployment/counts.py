"""Tables of each class's count or cover: by image, and by plot."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gapkit.datasets.metadata import Metadata, refuse_without_metadata
from gapkit.errors import GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.formats.tables import csv_text
from gapkit.runs.files import PathLike
from gapkit.tasks.base import Task

COUNTS, BY_PLOT = "counts.csv", "counts-plots.csv"
OWN_COLUMNS = {"image", "images", "class", "count", "cover", "total", "mean", "std"}

Plots = Mapping[str, dict[str, str]]  # each image's values in the grouping columns, by its name


def read_plots(path: PathLike | None, by: Sequence[str], samples: Sequence[Sample]) -> Plots:
    if not path:
        refuse_without_metadata("--by", by)
        return {}
    if not samples:
        raise GapkitError("--metadata has a row for each image, so it does not apply to a video")
    by = (metadata := Metadata(path, samples)).plot_columns(by)
    columns = [f"metadata {c}" if c in OWN_COLUMNS else c for c in by]
    keys = metadata.keys(samples, by)
    return {sample.name: dict(zip(columns, key, strict=True)) for sample, key in keys.items()}


def count_tables(
    records: Iterable[dict], task: Task, classes: Sequence[str], plots: Plots
) -> dict[str, str]:
    """Return the CSV files by name. Each has a row for every class, even where none is found."""
    rows, by_plot = list[dict[str, Any]](), defaultdict(list)
    for record in records:
        plot = plots.get(record["name"], {})
        start = {"image": record["file_name"]} | record["columns"] | plot
        for name, value in list(zip(classes, record["measured"], strict=True))[task.first_object :]:
            rows.append(start | {"class": name, task.measure_name: value})
            by_plot[*plot.items(), ("class", name)].append(value)
    summaries = [
        dict(key)
        | {"images": len(values)}
        | ({} if task.pixel_exact else {"total": sum(values)})
        | {"mean": round(float(np.mean(values)), 6)}
        | {"std": round(float(np.std(values, ddof=1)), 6) if values[1:] else None}
        for key, values in by_plot.items()
    ]
    return {COUNTS: csv_text(rows)} | ({BY_PLOT: csv_text(summaries)} if plots else {})
