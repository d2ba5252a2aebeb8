"""The HTML report of `evaluate`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scipy.special import stdtrit

from gapkit.episodes.conditions import ALL, VARIANTS, varying
from gapkit.episodes.results import Evaluation, Row
from gapkit.reports.page import PICTURES, TABLE, Page, Section, encoded

METRICS = {"map50": "AP50", "miou": "mIoU"}
MAX_ROWS = 60


def _label(row: Row, names: Sequence[str]) -> str:
    return ", ".join(str(row[name]) for name in names if row[name] is not None)


def _accuracy_curves(rows: Sequence[Row]) -> Iterator[Section]:
    panel_keys, series_keys = varying(rows, ["domain", "regime"]), ["arm", *varying(rows, VARIANTS)]
    shots = sorted({row["shots"] for row in rows}, key=lambda k: (k == ALL, 0 if k == ALL else k))
    panels: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: shots.index(row["shots"])):
        count = row["episodes"]
        half_width = float(stdtrit(count - 1, 0.975)) * row["std"] / count**0.5 if count > 1 else 0
        point = shots.index(row["shots"]), 100 * row["mean"], 100 * half_width
        panels[_label(row, panel_keys)][_label(row, series_keys)].append(point)
    for panel, series in panels.items():
        data = {"ticks": list(map(str, shots)), "series": dict(series)}
        data |= {"x": "labelled real images", "y": METRICS[rows[0]["metric"]]}
        text = "Means over the episodes, with 95% intervals. Paired comparisons are below."
        yield Section(f"Accuracy against shots{f': {panel}' * bool(panel)}", text, "curves", data)


def _differences(result: Evaluation) -> Iterator[Section]:
    rows = [row for row in result.differences if row["class"] is None and row["interval"]]
    extra = varying(rows, ["domain", "regime"])
    listed = [
        [
            f"{_label(row, extra)} k = {row['shots']}: {row[row['factor']]} minus {row['against']}",
            *(100 * value for value in (row["difference"], *row["interval"])),
        ]
        for row in rows[:MAX_ROWS]
    ]
    if listed:
        text = "Paired by episode, with 95% intervals. An interval that spans 0 is not significant."
        yield Section(
            "Effect sizes", text, "intervals", {"rows": listed, "x": "points", "zero": True}
        )
    if result.anova:
        names = "shots", "effect", "f", "p", "partial_eta_squared"
        cells = [
            [f"{v:.3g}" if isinstance(v, float) else v for v in map(row.get, names)]
            for row in result.anova
        ]
        table = [["shots", "effect", "F", "p", "partial η²"], *cells]
        yield Section("Augmentation by format", "A two-way analysis of variance.", TABLE, table)


def of_evaluation(result: Evaluation) -> Page:
    rows = [row for row in result.results if row["metric"] in METRICS and row["mean"] is not None]
    sections = [*_accuracy_curves(rows), *_differences(result)]
    previews: dict[str, list] = defaultdict(list)
    conditions = [row for row, _ in result.previews]
    panel_keys, series_keys = (
        varying(conditions, ["domain"]),
        ["arm", *varying(conditions, VARIANTS)],
    )
    for row, content in result.previews[:MAX_ROWS]:
        picture = {"jpeg": encoded(content), "caption": _label(row, series_keys)}
        previews[f"k = {row['shots']} {_label(row, panel_keys)}"].append(picture)
    if previews:
        text = "One test image in the first episode. The labels are outlined in white."
        sections.append(Section("Predictions", text, PICTURES, {"rows": dict(previews)}))
    series = defaultdict(list)
    for row in (row for row in result.regimes if row["mean"] is not None):
        series[row["regime"]].append((row["gap"], 100 * row["mean"]))
    if series:
        data = {"series": dict(series), "x": "gap from the training images", "y": "accuracy"}
        text = "A point for each arm and number of shots."
        sections.append(Section("Gap against accuracy", text, "scatter", data))
    verdict = result.verdicts or ["There are no two arms to compare."]
    failed = [f"{len(result.failed)} trainings failed."] * bool(result.failed)
    return Page("How many real labels the renders save", [*verdict, *failed], sections)
