"""The page of `score`, which `train` leaves too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gapkit.errors import GapkitError
from gapkit.reports.page import PICTURES, TABLE, Page, Section
from gapkit.scoring.results import METRIC_TITLES, Row, Scored
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD

if TYPE_CHECKING:
    from gapkit.training.train import Trained

TITLE = "How accurate the model is, and where it errs"
MAX_CURVES, MAX_CONFUSED = 8, 30  # classes


def _table(rows: Sequence[Row]) -> list[list]:
    """Metrics are shown in points, and whole numbers and text as they are."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{100 * value:.1f}"
        return f"{value:,}" if isinstance(value, int) else value

    header = [METRIC_TITLES.get(name, name) for name in rows[0]]
    return [header, *(list(map(cell, row.values())) for row in rows)]


def _errors(scored: Scored, errors: float) -> str:
    if scored.confusion["unit"] == "pixels":
        return f"{errors:.1%} of the pixels wrong"
    return f"{round(errors, 1):g} error{'s' * (errors != 1)}"


def _tables(scored: Scored) -> Iterator[Section]:
    at = f" Precision and recall are at a confidence of {CONFIDENCE_THRESHOLD}." * bool(
        scored.curves
    )
    known = {name: row for name, row in scored.classes.items() if row[scored.metric] is not None}
    rows = [{"class": name} | row for name, row in known.items()]
    if len(rows) > 1:
        rows.append(dict.fromkeys(rows[0]) | {"class": "mean"} | scored.scores)
    if rows:
        yield Section("By class", f"In points, from 0 to 100.{at}", TABLE, _table(rows))
    sizes = [
        {"size": row["size"], "side in pixels": "{:.0f} to {:.0f}".format(*row["side_px"])}
        | {name: value for name, value in row.items() if name != "side_px"}
        for row in scored.sizes
    ]
    if sizes:
        text = "Thirds of the labelled objects, by the square root of their area in the image."
        text += " An object is a connected region of one class." * (not scored.curves)
        yield Section("By object size", text, TABLE, _table(sizes))
    if groups := [row | {"errors": _errors(scored, row["errors"])} for row in scored.groups]:
        text = "Errors are means over the images. A group of few images scores noisily."
        yield Section("By group", text, TABLE, _table(groups))


def _confusion(scored: Scored) -> Section:
    names, counts = np.array(scored.confusion["classes"]), np.array(scored.confusion["counts"])
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    present = np.flatnonzero(counts.any(0) | counts.any(1))
    worst_first: np.ndarray = np.argsort(-errors[present], kind="stable")
    shown: np.ndarray = np.union1d(present[worst_first[:MAX_CONFUSED]], [0])
    cells = counts / counts.sum(1, keepdims=True).clip(1)
    unit = scored.confusion["unit"]
    text = f"Each row shares out the {unit} of a true class, in percent."
    if scored.curves:
        text = "Each row counts the objects of a true class, and is shaded by their share. The "
        text += "background's column has the missed objects, and its row the false detections."
    text += f" These {MAX_CONFUSED} classes have the most errors." * (len(present) > MAX_CONFUSED)
    labels = counts if scored.curves else (100 * cells).round().astype(int)
    data = {"shares": cells.round(4), "numbers": labels}
    data = {key: values[np.ix_(shown, shown)].tolist() for key, values in data.items()}
    return Section("Confusion matrix", text, "matrix", data | {"names": names[shown].tolist()})


def _precision_and_recall(scored: Scored) -> Iterator[Section]:
    title, rows = "Precision against recall", scored.classes
    known = [name for name in scored.colours if rows[name][scored.metric] is not None]
    shown = sorted(known, key=lambda name: rows[name][scored.metric])[:MAX_CURVES]
    text = f"The {MAX_CURVES} weakest classes. " * (len(known) > MAX_CURVES)
    if scored.curves:
        by_class, best = scored.curves["classes"], scored.threshold
        series = {name: [by_class[name]["recall"], by_class[name]["precision"]] for name in shown}
        marked = scored.curves["thresholds"].index(best["confidence"]) if best else None
        if best:
            text += f"The dots are at the suggested confidence of {best['confidence']:g}, where F1 "
            text += f"is highest: {100 * best['f1']:.0f}. These images chose it, so that F1 is "
            text += "optimistic, and no other figure here uses it."
    else:
        series = {n: [[rows[n]["recall"]], [rows[n]["precision"] or 0]] for n in shown}
        text, marked = f"{text}Each pixel takes its best class, so there is no threshold.", 0
    if series:
        yield Section(title, text, "precision_recall", {"series": series, "marked": marked})


def _worst(scored: Scored) -> Iterator[Section]:
    rows = {
        f"{place}. {Path(row['image']).name}: {_errors(scored, row['errors'])}": [
            {"jpeg": jpeg, "caption": caption}
            for jpeg, caption in zip(pair, ("labels", "prediction"), strict=True)
        ]
        for place, (row, pair) in enumerate(zip(scored.worst, scored.pictures, strict=True), 1)
    }
    if rows:
        text = "Check the labels too: a false detection may be an object that was not labelled."
        data = {"rows": rows, "wide": True, "legend": scored.colours}
        yield Section("Worst images", text, PICTURES, data)


def _sections(scored: Scored) -> list[Section]:
    return [*_tables(scored), _confusion(scored), *_precision_and_recall(scored), *_worst(scored)]


def of_scored(scored: Scored) -> Page:
    skipped = [f"{len(scored.skipped)} images could not be read."] * bool(scored.skipped)
    verdict = [scored.headline(), *scored.advice, *skipped]
    return Page(TITLE, verdict, _sections(scored), for_print=True)


def of_trained(trained: Trained) -> Page:
    if not trained.analyses:
        raise GapkitError("a model without test images has no report; run `gapkit score` on some")
    verdict, sections = [], []
    for domain, scored in trained.analyses.items():
        page, prefix = of_scored(scored), f"{domain}: " * (len(trained.analyses) > 1)
        verdict += [prefix + line for line in page.verdict]
        sections += [replace(part, title=prefix + part.title) for part in page.sections]
    return Page(TITLE, verdict, sections, for_print=True)
