"""Accuracy, on stdout. Scores are shown in points, from 0 to 100."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gapkit.episodes.conditions import varying
from gapkit.formats.names import natural_order

from .console import table

if TYPE_CHECKING:
    from gapkit import Comparison, Evaluation, Scored, Trained

Row = dict[str, Any]

CONDITION_KEYS = ("domain", "regime", "task", "metric", "evaluator", "format", "renders", "mixing")
TITLES = {"map50": "mAP50", "map50_95": "mAP50-95", "miou": "mIoU", "pixel_accuracy": "accuracy"}


def _points(value: float | None, std: float | None = None) -> str:
    if value is None:
        return "-"
    return f"{100 * value:.1f}" + (f" ± {100 * std:.1f}" if std else "")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _show(title: str, rows: Sequence[Row], keys: Sequence[str], cells: Sequence[Row]) -> None:
    """Print a table whose columns are the `keys` of each row, followed by its `cells`."""
    if not rows:
        return
    lines = [[*keys, *cells[0]]]
    for row, row_cells in zip(rows, cells, strict=True):
        labels = ["-" if row.get(key) is None else str(row[key]) for key in keys]
        lines.append([*labels, *row_cells.values()])
    print(f"\n{title}")
    table(lines)


def _show_results(result: Evaluation) -> None:
    metrics = list(dict.fromkeys(row["metric"] for row in result.results))
    groups = [
        result.results[n : n + len(metrics)] for n in range(0, len(result.results), len(metrics))
    ]
    order = list(dict.fromkeys((row["domain"], row["regime"]) for row in result.results))
    groups.sort(
        key=lambda rows: (
            order.index((rows[0]["domain"], rows[0]["regime"])),
            natural_order(str(rows[0]["shots"])),
        )
    )
    cells = []
    for rows in groups:
        row_cells = {
            TITLES.get(row["metric"]) or row["metric"]: _points(row["mean"], row["std"])
            for row in rows
        }
        if 1 < len(result.classes) <= 8:
            row_cells |= {
                f"({name})": _points(scores["mean"]) for name, scores in rows[0]["classes"].items()
            }
        cells.append(row_cells)
    firsts = [rows[0] for rows in groups]
    episodes = max(row["episodes"] for row in firsts)
    models = ", ".join(result.settings["evaluators"])
    title = f"{models}: mean ± standard deviation over {episodes} episode{'s' * (episodes > 1)}"
    _show(title, firsts, ["arm", "shots", *varying(firsts, CONDITION_KEYS)], cells)


def _show_tests(anova: list[Row], welch: list[Row], note: str = "") -> None:
    keys = varying(anova + welch, (*CONDITION_KEYS, "shots", "k"))
    cells = [
        {
            "F": _number(r["f"]),
            "p": _number(r["p"]),
            "partial eta²": _number(r["partial_eta_squared"]),
        }
        for r in anova
    ]
    _show(f"Two-way ANOVA{note}", anova, ["effect", *keys], cells)
    cells = [
        {name: _number(row[name]) for name in ("difference", "t", "p_bonferroni")} for row in welch
    ]
    _show(f"Welch's tests{note}", welch, ["augmentation", "against", *keys], cells)


def show_evaluation(result: Evaluation) -> None:
    print(*result.answer_lines(), sep="\n")
    _show_results(result)
    cells = [
        {"score": _points(r["mean"]), "loss %": _points(r["relative_loss"])}
        | {name: _number(r[name]) for name in ("gap", "gap_floor", "test_images")}
        for r in result.regimes
    ]
    keys = ["arm", "shots", *varying(result.regimes, CONDITION_KEYS)]
    _show("Regimes, against seen genotypes in seen environments", result.regimes, keys, cells)
    unit = "boxes" if any("boxes" in row for row in result.labelled) else "pixels"
    cells = [{name: f"{n:,.0f}" for name, n in row[unit].items()} for row in result.labelled]
    keys = ["shots", *varying(result.labelled, CONDITION_KEYS)]
    _show(f"Labelled {unit}, on average", result.labelled, keys, cells)
    if result.anova:
        _show_tests(result.anova, result.welch)
    print("", *result.verdicts, f"\nResults: {result.run}", sep="\n")


def show_comparison(result: Comparison) -> None:
    _show_tests(result.anova, result.welch, ", on simulated episodes" * result.simulated)


def show_trained(result: Trained) -> None:
    rows, cells = [], []
    for domain, scores in result.scores.items():
        by_class = scores["classes"] if len(result.classes) > 1 else {}
        for name, metrics in [("all", scores), *by_class.items()]:
            rows.append({"domain": domain, "class": name})
            cells.append(
                {TITLES.get(k, k): _points(v) for k, v in metrics.items() if k != "classes"}
            )
    _show("On the test images", rows, ["domain", "class"], cells)
    for domain, scored in result.analyses.items():
        prefix = f"{domain}: " * (len(result.analyses) > 1)
        print("", *(prefix + line for line in [scored.headline(), *scored.advice]), sep="\n")
    print(f"\nModel: {result.model}")


def show_scored(result: Scored) -> None:
    def cells(row: Row) -> Row:
        return {TITLES.get(k, k): _points(row[k]) for k in result.scores if k in row}

    print(result.headline())
    known = {name: row for name, row in result.classes.items() if row[result.metric] is not None}
    rows = {"all": result.scores} | (known if len(known) > 1 else {})
    _show("By class", [{"class": name} for name in rows], ["class"], [*map(cells, rows.values())])
    _show("By group", result.groups, ["column", "value", "images"], [*map(cells, result.groups)])
    print("", *result.advice, sep="\n")
