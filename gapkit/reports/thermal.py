"""The pages of the thermal commands."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gapkit.datasets.sampling import spaced
from gapkit.formats.images.reading import read_image
from gapkit.reports.page import PICTURES, TABLE, Page, Section, picture
from gapkit.thermal.results import Alignment, Temperatures, Translation

OVERLAYS, OVERLAY_PX, MOST_POINTS, MOST_ROWS = 12, 760, 1500, 100


def _listed(title: str, lines: Sequence[str]) -> Iterator[Section]:
    if lines:
        text = f"{len(lines)} in all." + f" These are the first {MOST_ROWS}." * (
            len(lines) > MOST_ROWS
        )
        yield Section(
            title, text, TABLE, [["file and cause"], *([one] for one in lines[:MOST_ROWS])]
        )


def of_alignment(result: Alignment) -> Page:
    groups, points = defaultdict(list), defaultdict(list)
    for number, pair in enumerate(result.pairs):
        groups[pair["status"]].append(pair)
        points[pair["status"]].append((number, pair["confidence"]))
    rows = {
        status: [
            picture(
                read_image(result.out / one["overlay"]),
                f"{one['name']}: confidence {one['confidence']}",
                OVERLAY_PX,
            )
            for one in spaced(sorted(pairs, key=lambda one: one["confidence"]), OVERLAYS)
        ]
        for status, pairs in groups.items()
    }
    text = "Least sure first. Left: the photograph under the thermal edges. Right: the mask."
    series = {status: spaced(own, MOST_POINTS) for status, own in points.items()}
    data = {"series": series, "x": "thermal frame", "y": "confidence"}
    notes = [f"{pair['name']}: {pair['note']}" for pair in result.pairs if pair["note"]]
    notes += [f"{path}: no RGB frame to try" for path in result.unmatched]
    sections = [
        Section("Overlays", text, PICTURES, {"rows": rows, "wide": True}),
        Section("Confidence", "Frames are accepted from 0.5.", "scatter", data),
        *_listed("Without a mask", notes + result.skipped),
    ]
    return Page("Thermal alignment", result.verdict, sections)


def of_translation(result: Translation) -> Page:
    verdict = [
        f"{row['group']}, on {row['features']} features: the FID is {row['fid']}, "
        f"against {row['grey_fid']} for plain grey and {row['floor']} for other real frames."
        for row in result.groups
    ]
    paths = spaced(sorted((result.out / "images").rglob("*.png")), OVERLAYS)
    rows = {"": [picture(read_image(path), path.stem) for path in paths]}
    sections = [Section("Translations", "A sample.", PICTURES, {"rows": rows})] * bool(paths)
    verdict = verdict or ["There are too few frames for a FID."]
    return Page("RGB to thermal", verdict, [*sections, *_listed("Unreadable", result.skipped)])


def of_temperatures(result: Temperatures) -> Page:
    places = {
        name: n for n, name in enumerate(dict.fromkeys(row["frame"] for row in result.frames))
    }
    points = defaultdict(list)
    for row in (row for row in result.frames if row["pixels"]):
        points[row["class"]].append((places[row["frame"]], row["mean_c"]))
    verdict = [f"{len(places)} frames have a temperature, and {len(result.skipped)} have none."]
    for name, own in points.items():
        low, middle, high = np.quantile(np.array(own)[:, 1], [0, 0.5, 1])
        verdict.append(f"{name}: {middle:.1f} °C in a typical frame, from {low:.1f} to {high:.1f}.")
    series = {name: spaced(own, MOST_POINTS) for name, own in points.items()}
    data = {"series": series, "x": "frame", "y": "mean °C"}
    sections = [Section("Each frame", "In the order of their names.", "scatter", data)] * bool(
        series
    )
    if result.plots:
        keys = list(result.plots[0])[: list(result.plots[0]).index("frames")]
        rows = [
            [" ".join(row[key] for key in keys), row["median_c"], row["p25_c"], row["p75_c"]]
            for row in sorted(spaced(result.plots, MOST_ROWS), key=lambda row: row["median_c"])
        ]
        text = f"Medians and quartiles of the pixels, for {len(rows)} of {len(result.plots)}."
        sections.append(Section("Each plot", text, "intervals", {"rows": rows, "x": "°C"}))
    return Page(
        "Temperatures", verdict, [*sections, *_listed("Without a temperature", result.skipped)]
    )
