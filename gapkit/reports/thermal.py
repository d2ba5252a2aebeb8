"""The report pages of the thermal commands."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import numpy as np

from gapkit.annotations.categories import BACKGROUND
from gapkit.datasets.sampling import spaced
from gapkit.formats.images.reading import read_image
from gapkit.formats.names import natural_order
from gapkit.reports.page import PICTURES, TABLE, Page, Section, picture
from gapkit.thermal.results import Alignment, Temperatures, Translation

MAX_IMAGES, MAX_POINTS, MAX_ROWS = 12, 1500, 100
MAX_DAYS, MAX_SERIES = 4, 14
OVERLAY_PX = 760


def _problem_table(title: str, lines: Sequence[str]) -> Iterator[Section]:
    """A section that lists the lines, if there are any."""
    if lines:
        truncated = f" These are the first {MAX_ROWS}." if len(lines) > MAX_ROWS else ""
        rows = [["file and cause"], *([line] for line in lines[:MAX_ROWS])]
        yield Section(title, f"{len(lines)} in all.{truncated}", TABLE, rows)


def _scatter(title: str, text: str, points: Mapping[str, list], x: str, y: str) -> Section:
    series = {name: spaced(values, MAX_POINTS) for name, values in points.items()}
    return Section(title, text, "scatter", {"series": series, "x": x, "y": y})


def of_alignment(result: Alignment) -> Page:
    by_status, points = defaultdict(list), defaultdict(list)
    for number, pair in enumerate(result.pairs):
        by_status[pair["status"]].append(pair)
        points[pair["status"]].append((number, pair["confidence"]))
    rows = {
        status: [
            picture(
                read_image(result.out / pair["overlay"]),
                f"{pair['name']}: confidence {pair['confidence']}",
                OVERLAY_PX,
            )
            for pair in spaced(sorted(pairs, key=lambda pair: pair["confidence"]), MAX_IMAGES)
        ]
        for status, pairs in by_status.items()
    }
    text = "Lowest confidence first. Left: thermal edges on the RGB frame. Right: the mask."
    notes = [f"{pair['name']}: {pair['note']}" for pair in result.pairs if pair["note"]]
    notes += [f"{path}: no RGB frame to try" for path in result.unmatched]
    threshold = "Frames are accepted at 0.5 and above."
    sections = [
        Section("Overlays", text, PICTURES, {"rows": rows, "wide": True}),
        _scatter("Confidence", threshold, points, "thermal frame", "confidence"),
        *_problem_table("Without a mask", notes + result.skipped),
    ]
    return Page("Thermal alignment", result.verdict, sections)


def of_translation(result: Translation) -> Page:
    verdict = [
        f"{row['group']}, on {row['features']} features: the FID is {row['fid']}, "
        f"against {row['grey_fid']} for plain grey and {row['floor']} for other real frames."
        for row in result.groups
    ]
    sections = []
    if paths := spaced(sorted((result.out / "images").rglob("*.png")), MAX_IMAGES):
        rows = {"": [picture(read_image(path), path.stem) for path in paths]}
        sections.append(Section("Translations", "A sample.", PICTURES, {"rows": rows}))
    sections += _problem_table("Unreadable", result.skipped)
    return Page("RGB to thermal", verdict or ["There are too few frames for a FID."], sections)


def _day_and_hour(time: str | float) -> tuple[str, float]:
    if not isinstance(time, str):
        return "", time / 3600
    moment = datetime.fromisoformat(time)
    return str(moment.date()), moment.hour + moment.minute / 60 + moment.second / 3600


def _series_name(row: dict, keys: list[str]) -> str:
    """A number follows its column's name, as `2, plant` would read as a count."""
    return ", ".join(f"{key} " * row[key].isdecimal() + row[key] for key in keys)


def _over_the_day(result: Temperatures) -> Iterator[Section]:
    """Each plot's temperature and water stress against the time, for each of a few days."""
    columns = list(result.plots[0]) if result.plots else ["class", "frames"]
    keys, by_day = columns[: columns.index("frames")], defaultdict(list)
    timed = [row for row in result.frames if row["pixels"] and "time" in row]
    # Only plants have a stress index.
    plants = [row for row in timed if "cwsi" in row] or [
        r for r in timed if r["class"] != BACKGROUND
    ]
    for row in (row for row in plants if all(map(row.get, keys))):
        day, hour = _day_and_hour(row["time"])
        by_day[day].append((hour, _series_name(row, keys), row))
    for day in spaced(sorted(by_day), MAX_DAYS):
        rows = sorted(by_day[day], key=lambda entry: entry[0])
        names = sorted({name for _, name, _ in rows}, key=natural_order)

        def points(column: str, name: str | None = None, rows: list = rows) -> list:
            found = [
                (h, row[column]) for h, own, row in rows if column in row and name in (own, None)
            ]
            return list(spaced(found, MAX_POINTS))

        text = (
            f"{min(len(names), MAX_SERIES)} of {len(names)} series, on one of {len(by_day)} days."
        )
        for column, title, unit in (
            ("mean_c", "Temperature", "°C"),
            ("cwsi", "Water stress", "CWSI"),
        ):
            series = {name: points(column, name) for name in spaced(names, MAX_SERIES)}
            ends = {
                f"{end} reference": points(f"{end}_c") for end in ("wet", "dry") if unit == "°C"
            }
            if len(rows) > 1 and all(series.values()):
                data = {"series": series, "references": {n: p for n, p in ends.items() if p}}
                heading = f"{title} over the day" + f": {day}" * bool(day)
                yield Section(heading, text, "lines", data | {"x": "hour", "y": unit})


def of_temperatures(result: Temperatures) -> Page:
    frames = dict.fromkeys(row["frame"] for row in result.frames)
    frame_numbers = {name: number for number, name in enumerate(frames)}
    points = defaultdict(list)
    for row in result.frames:
        if row["pixels"]:
            points[row["class"]].append((frame_numbers[row["frame"]], row["mean_c"]))
    verdict = [f"{len(frames)} frames have a temperature, and {len(result.skipped)} have none."]
    for name, series in points.items():
        low, median, high = np.quantile([mean_c for _, mean_c in series], [0, 0.5, 1])
        verdict.append(f"{name}: {median:.1f} °C in a typical frame, from {low:.1f} to {high:.1f}.")
    sections = []
    if points:
        sections.append(_scatter("Each frame", "In name order.", points, "frame", "mean °C"))
    sections += _over_the_day(result)
    if result.plots:
        columns = list(result.plots[0])
        keys = columns[: columns.index("frames")]  # those that name the plot and the class
        rows = [
            [_series_name(row, keys), row["median_c"], row["p25_c"], row["p75_c"]]
            for row in sorted(spaced(result.plots, MAX_ROWS), key=lambda row: row["median_c"])
        ]
        text = f"Medians and quartiles of the pixels, for {len(rows)} of {len(result.plots)}."
        sections.append(Section("Each plot", text, "intervals", {"rows": rows, "x": "°C"}))
    sections += _problem_table("Without a temperature", result.skipped)
    return Page("Temperatures", verdict, sections)
