"""The HTML report of `evaluate`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scipy.special import stdtrit

from gapkit.episodes.conditions import ALL, ARMS, VARIANTS, varying
from gapkit.episodes.results import Evaluation, Row
from gapkit.reports.page import PICTURES, TABLE, Page, Section, encoded

METRICS = {"map50": "AP50", "miou": "mIoU"}
MAX_ROWS, POINTS = 60, (0, 100)


def _label(row: Row, names: Sequence[str]) -> str:
    return ", ".join(str(row[name]) for name in names if row[name] is not None)


def _points(row: Row) -> str:
    return f"{100 * row['mean']:.1f}" + f" ± {100 * row['std']:.1f}" * (row["episodes"] > 1)


class _Sections:
    """An arm has one name and one colour in all of them."""

    def __init__(self, result: Evaluation) -> None:
        self.result = result
        self.rows = [r for r in result.results if r["metric"] in METRICS and r["mean"] is not None]
        self.metric = next((METRICS[row["metric"]] for row in self.rows), "")
        self.panel_keys = varying(self.rows, ["domain", "regime"])
        self.series_keys = ["arm", *varying(self.rows, VARIANTS)]
        shots = {row["shots"] for row in self.rows}
        self.shots = sorted(shots, key=lambda k: (k == ALL, 0 if k == ALL else k))
        by_arm = sorted(self.rows, key=lambda row: ARMS.index(row["arm"]))
        names = dict.fromkeys(_label(row, self.series_keys) for row in by_arm)
        self.colours = {name: number for number, name in enumerate(names)}

    def scores(self) -> Iterator[Section]:
        keys, lines = [*self.panel_keys, *self.series_keys], defaultdict[tuple, dict](dict)
        for row in self.rows:
            lines[tuple(row[key] for key in keys)][row["shots"]] = _points(row)
        header = [*keys, *(f"{k} shot{'s' * (k != 1)}" for k in self.shots)]
        table = [[*names, *map(cells.get, self.shots)] for names, cells in lines.items()]
        text = f"{self.metric} on the test images: the mean and standard deviation over episodes."
        yield Section("Results", text, TABLE, [header, *table])

    def curves(self) -> Iterator[Section]:
        panels: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
        for row in sorted(self.rows, key=lambda row: self.shots.index(row["shots"])):
            count = row["episodes"]
            error = float(stdtrit(count - 1, 0.975)) * row["std"] / count**0.5 if count > 1 else 0
            point = self.shots.index(row["shots"]), 100 * row["mean"], 100 * error
            panels[_label(row, self.panel_keys)][_label(row, self.series_keys)].append(point)
        for panel, series in panels.items():
            data = {"ticks": list(map(str, self.shots)), "series": dict(series), "limits": POINTS}
            data |= {"x": "labelled real images", "y": self.metric, "colours": self.colours}
            text = "Means over the episodes, with 95% intervals. Paired comparisons are below."
            title = f"Accuracy against shots{f': {panel}' * bool(panel)}"
            yield Section(title, text, "curves", data)

    def differences(self) -> Iterator[Section]:
        rows = [row for row in self.result.differences if row["class"] is None and row["interval"]]
        listed = [
            [
                f"{_label(row, self.panel_keys)} k = {row['shots']}: "
                f"{row[row['factor']]} minus {row['against']}",
                *(100 * value for value in (row["difference"], *row["interval"])),
            ]
            for row in rows[:MAX_ROWS]
        ]
        if listed:
            colours = [self.colours.get(_label(row, self.series_keys), 0) for row in rows]
            data = {"rows": listed, "x": "points", "zero": True, "colours": colours[:MAX_ROWS]}
            text = "Paired by episode, with 95% intervals. One that spans 0 is not significant."
            yield Section("Effect sizes", text, "intervals", data)

    def anova(self) -> Iterator[Section]:
        names = "shots", "effect", "f", "p", "partial_eta_squared"
        cells = [
            [f"{v:.3g}" if isinstance(v, float) else v for v in map(row.get, names)]
            for row in self.result.anova
        ]
        if cells:
            table = [["shots", "effect", "F", "p", "partial eta squared"], *cells]
            yield Section("Augmentation by format", "A two-way analysis of variance.", TABLE, table)

    def predictions(self) -> Iterator[Section]:
        previews: dict[str, list] = defaultdict(list)
        domain = [key for key in self.panel_keys if key == "domain"]
        for row, content in self.result.previews[:MAX_ROWS]:
            picture = {"jpeg": encoded(content), "caption": _label(row, self.series_keys)}
            previews[f"k = {row['shots']} {_label(row, domain)}"].append(picture)
        if previews:
            text = "One test image in the first episode. The labels are outlined in white."
            yield Section("Predictions", text, PICTURES, {"rows": dict(previews), "large": True})

    def regimes(self) -> Iterator[Section]:
        series = defaultdict(list)
        for row in (row for row in self.result.regimes if row["mean"] is not None):
            series[_label(row, self.series_keys)].append((row["gap"], 100 * row["mean"]))
        if series:
            data: Row = {"series": dict(series), "x": "gap from the training images"}
            data |= {"y": self.metric, "colours": self.colours, "limits": POINTS}
            text = "A point for each regime and number of shots."
            yield Section("Gap against accuracy", text, "scatter", data)

    def setup(self) -> Iterator[Section]:
        settings = self.result.settings
        episodes = max((row["episodes"] for row in self.rows), default=0)
        table: list[list] = [["episodes", episodes]]
        for domain, folds in settings["test_images"].items():
            in_folds = f", in {len(folds)} folds" * (len(folds) > 1)
            table.append([f"test images of {domain}", f"{len(set().union(*folds))}{in_folds}"])
        for label, model in settings["evaluators"].items():
            runs = (row for row in self.result.episodes if row["evaluator"] == label)
            counts = sorted({row.get("steps") or model["steps"] for row in runs})
            steps = " or ".join(f"{count:,}" for count in counts)
            table.append([f"{label}: steps", f"{steps} of {model['batch_size']} crops"])
            if model["parameters"]:
                table.append([f"{label}: parameters", f"{model['parameters']:,}"])
        table += [["checkpoint", settings["checkpoint"]], ["seed", settings["seed"]]]
        text = "Beside this page, tables/ has each table as CSV and LaTeX, and figures/ has PDFs."
        yield Section("Setup", text, TABLE, [["setting", "value"], *table])


def of_evaluation(result: Evaluation) -> Page:
    parts = _Sections(result)
    sections = [*parts.scores(), *parts.curves(), *parts.differences(), *parts.anova()]
    sections += [*parts.predictions(), *parts.regimes(), *parts.setup()]
    failed = [f"{len(result.failed)} trainings failed."] * bool(result.failed)
    verdict = [*result.answer_lines(), *result.verdicts, *failed]
    return Page("How many real labels the renders save", verdict, sections, for_print=True)
