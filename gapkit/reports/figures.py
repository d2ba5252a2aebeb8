"""The figures of reports. Each is drawn from the plain data in `report.json`."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from gapkit.errors import unknown

Series = Mapping[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, as journals refuse Type 3 fonts
    "svg.hashsalt": "gapkit",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.cycler(color=COLOURS),  # type: ignore[attr-defined]
    "legend.frameon": False,
}
MARKERS = "osD^vP*X"
MAX_LABEL_LENGTH = 48


def _short(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"…{label[1 - MAX_LABEL_LENGTH :]}"


def _legend(figure: Figure, handles: Sequence[Any], labels: Any) -> None:
    figure.legend(handles, list(map(_short, labels)), loc="outside right upper")


def radar(figure: Figure, terms: Sequence[str], series: Series) -> None:
    axes = figure.add_subplot(projection="polar")
    angles = np.linspace(0, 2 * np.pi, len(terms), endpoint=False)
    shapes = [
        axes.fill(angles, values, facecolor=f"{colour}30", edgecolor=colour, linewidth=1.5)[0]
        for values, colour in zip(series.values(), COLOURS, strict=False)
    ]
    axes.set_xticks(angles, terms)
    axes.tick_params("x", pad=14)
    _legend(figure, shapes, series)


def distributions(figure: Figure, panels: Mapping[str, Series]) -> None:
    figure.set_size_inches(11, 2.4)
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, series) in zip(all_axes, panels.items(), strict=True):
        edges = np.histogram_bin_edges(np.concatenate(list(series.values())), 16)
        histograms = (np.histogram(values, edges)[0] / len(values) for values in series.values())
        shapes = [axes.stairs(histogram, edges, fill=True, alpha=0.5) for histogram in histograms]
        axes.set(title=title, yticks=[])
        axes.locator_params("x", nbins=3)
    _legend(figure, shapes, series)


def scatter(
    figure: Figure,
    series: Series,
    x: str = "",
    y: str = "",
    colours: Mapping[str, int] | None = None,
    limits: tuple[float, float] = (-np.inf, np.inf),
    shapes: bool = False,
) -> None:
    """Plot points. Without axis labels, the ticks are hidden too. `shapes` suits single points."""
    axes, marks = figure.add_subplot(xlabel=x, ylabel=y), []
    for number, (name, points) in enumerate(series.items()):
        colour = _style((colours or {}).get(name, number))["color"]
        marker, size = (MARKERS[number % len(MARKERS)], 9) if shapes else ("o", 5)
        marks += axes.plot(*np.transpose(points), marker, ms=size, alpha=0.7, color=colour)
    axes.set_ylim(*np.clip(axes.get_ylim(), *limits))
    if not x:
        axes.set(xticks=[], yticks=[])
    _legend(figure, marks, series)


def _style(number: int) -> dict[str, Any]:
    """The colour of a series, and a dash pattern once the colours run out."""
    rounds, place = divmod(number, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": ["-", "--", ":", "-."][rounds % 4]}


def curves(
    figure: Figure,
    ticks: Sequence[str],
    series: Series,
    x: str,
    y: str,
    colours: Mapping[str, int] | None = None,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> None:
    """Plot lines with error bars. A point is (tick index, value, half-width of its interval).

    `colours` numbers the series, so that each looks the same in every figure.
    """
    axes, marks = figure.add_subplot(xlabel=x, ylabel=y), []
    for number, (name, points) in enumerate(series.items()):
        positions, values, half_widths = np.transpose(points)
        positions = positions + 0.04 * (number - (len(series) - 1) / 2)
        style = _style((colours or {}).get(name, number))
        marks.append(axes.errorbar(positions, values, half_widths, marker="o", ms=4, **style))
    tilt: dict[str, Any] = {"rotation": 35, "ha": "right"} if max(map(len, ticks)) > 4 else {}
    axes.set_xticks(range(len(ticks)), ticks, **tilt)
    axes.set_ylim(*np.clip(axes.get_ylim(), *limits))
    _legend(figure, marks, series)


def intervals(
    figure: Figure,
    rows: Sequence[Sequence],
    x: str,
    zero: bool = False,
    colours: Sequence[int] = (),
) -> None:
    """Draw a forest plot. A row is (label, value, lower bound, upper bound)."""
    figure.set_size_inches(9, 1 + 0.28 * len(rows))
    axes, (labels, values, lows, highs) = figure.add_subplot(xlabel=x), zip(*rows, strict=True)
    shades = [_style(number)["color"] for number in colours or [0]]
    axes.hlines(range(len(rows)), lows, highs, shades)
    axes.scatter(values, range(len(rows)), color=shades)
    axes.set_yticks(range(len(rows)), list(map(_short, labels)))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if zero:
        axes.axvline(0, color="grey", linewidth=1)


def lines(figure: Figure, series: Series, references: Series, x: str, y: str) -> None:
    """Plot series of (x, y) points, with `references` in grey behind them."""
    axes, marks = figure.add_subplot(xlabel=x, ylabel=y), []
    for number, points in enumerate(series.values()):
        marks += axes.plot(*np.transpose(points), marker="o", ms=3, **_style(number))
    for points, dashes in zip(references.values(), (":", "--"), strict=False):
        marks += axes.plot(*np.transpose(points), dashes, color="grey", zorder=1)
    _legend(figure, marks, [*series, *references])


def matrix(figure: Figure, names: Sequence[str], shares: Sequence, numbers: Sequence) -> None:
    """Draw a confusion matrix: `numbers` on cells that are shaded by `shares`."""
    side, labels = 2.6 + 0.3 * len(names), list(map(_short, names))
    figure.set_size_inches(side + 0.06 * max(map(len, labels)), side)
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), number in np.ndenumerate(numbers):
        if number:
            colour = "white" if shares[row][column] > 0.6 else "black"
            axes.text(column, row, str(number), color=colour, ha="center", va="center", size=9)
    axes.set_xticks(range(len(names)), labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)


def precision_recall(figure: Figure, series: Series, marked: int | None) -> None:
    """A series is its recalls and its precisions. The point at `marked` gets a dot."""
    axes, marks = figure.add_subplot(xlabel="recall", ylabel="precision"), []
    for number, values in enumerate(series.values()):
        dots = [] if marked is None else [marked]
        points = 100 * np.array(values, float)
        marks += axes.plot(*points, marker="o", markevery=dots, clip_on=False, **_style(number))
    axes.set(xlim=(0, 100), ylim=(0, 100))
    _legend(figure, marks, series)


KINDS = {
    kind.__name__: kind
    for kind in (radar, distributions, scatter, curves, intervals, lines, matrix, precision_recall)
}


def figure_files(kind: str, data: Mapping[str, Any], with_pdf: bool = False) -> dict[str, bytes]:
    """Draw a figure, and return the bytes of its files by suffix."""
    if kind not in KINDS:
        raise unknown("figure", kind, KINDS)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has its own fonts.
        figure, svg, png = Figure((8, 4), layout="constrained"), io.BytesIO(), io.BytesIO()
        KINDS[kind](figure, **data)
        figure.savefig(png, format="png", dpi=120, pil_kwargs={"compress_level": 1})
        figure.set_layout_engine("none")
        figure.savefig(svg, format="svg", metadata={"Date": None})
        files = {"svg": svg.getvalue(), "png": png.getvalue()}
        if with_pdf:
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            files["pdf"] = pdf.getvalue()
    return files
