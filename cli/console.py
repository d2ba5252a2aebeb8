"""Progress on stderr, and results on stdout."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from gapkit.errors import GapkitError
from gapkit.runs.cluster import cluster
from gapkit.runs.files import as_path, check_outside
from gapkit.runs.progress import Progress

if TYPE_CHECKING:
    from gapkit import Applied, DomainGap, Measurement, SearchResult, Selection

MAX_SILENCE_S = 7


class Bars(Progress):
    """Progress bars on a terminal. In a log, a heartbeat line after each long silence."""

    def __init__(self) -> None:
        self.bar: tqdm | None = None
        self.task, self.state = "", "working"
        self.started = self.written = time.monotonic()

    def advance(self, task: str, done: int, total: int) -> None:
        if task != self.task or self.bar is None:
            self.close()
            self.bar = tqdm(desc=task, total=total, initial=done, leave=False, disable=None)
        self.task, self.state = task, f"{task}: {done} of {total}"
        self.bar.update(done - self.bar.n)
        if done == total:
            self.close()

    def say(self, line: str) -> None:
        tqdm.write(line, file=sys.stderr)
        self.written = time.monotonic()

    def keep_alive(self, stopped: Event) -> None:
        while not stopped.wait(1):
            if (bar := self.bar) is not None and not bar.disable:
                bar.refresh()
                self.written = time.monotonic()
            elif time.monotonic() - self.written > MAX_SILENCE_S:
                self.say(f"[{tqdm.format_interval(time.monotonic() - self.started)}] {self.state}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar, self.state = None, "working"


@contextmanager
def working(ray: str | None = None) -> Iterator[Bars]:
    """Show progress, and redirect stdout to stderr, as some libraries print warnings there."""
    bars, stopped = Bars(), Event()
    Thread(target=bars.keep_alive, args=[stopped], daemon=True).start()
    try:
        with redirect_stdout(sys.stderr), cluster(ray):
            yield bars
    finally:
        stopped.set()
        bars.close()


def leave_report(result: Any, inputs: Sequence[str] = (), out: str | None = None) -> None:
    """Write the result's report. Failing to is only a warning, as the result still stands."""
    from gapkit.reports.reporting import folder_for, report

    try:
        check_outside(as_path(out) if out else folder_for(result), map(as_path, inputs))
        with working():
            print(f"Report: {report(result, out)}")
    except (GapkitError, OSError) as error:
        print(f"No report was written: {error}", file=sys.stderr)


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(" ", name.ljust(widths[0]), *padded, sep="  ")


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.2f} to {interval[1]:.2f}"


def _headline(result: Measurement | DomainGap) -> str:
    return f"{result.gap:.2f} (95% interval {_span(result.interval)}; floor {result.floor:.2f})"


def _show_diagnosis(domain: DomainGap) -> None:
    print(f"  {domain.verdict}")
    for finding in domain.findings:
        print(f"  - {finding}")
    if domain.findings:
        camera, content = (domain.diagnosis[f"{p}_over_floor"] for p in ("camera", "content"))
        print(f"  Times their floors: median camera term {camera:.1f}, content {content:.1f}.")
    for advice in domain.diagnosis["advice"]:
        print(f"  - {advice}")


def show_json(result: Any, **more: Any) -> None:
    print(json.dumps(result.to_dict() | more))


def show_measurement(result: Measurement) -> None:
    for folder, domain in result.domains.items():
        counts = f"{domain.renders} renders, {domain.real_images} real images"
        print(f"\n{folder} ({counts}, at {result.size} px)")
        rows = [("term", "raw", "normalised", "95% interval", "floor")]
        for name, value in domain.terms.items():
            span, floor = _span(domain.term_intervals[name]), domain.term_floors[name]
            rows.append((name, f"{domain.raw[name]:.2f}", f"{value:.2f}", span, f"{floor:.2f}"))
        table(rows)
    if result.tone_mapping:
        print(f"\nLinear images went through the {result.tone_mapping} tone mapping.")
    if len(result.domains) > 1:
        print(f"\nCombined gap {_headline(result)}")
    for folder, domain in result.domains.items():
        print(f"\nGap to {folder}: {_headline(domain)}")
        _show_diagnosis(domain)


def show_search(result: SearchResult) -> None:
    from gapkit.searches.results import verdicts

    for line in verdicts(result.rankings):
        print(line)
    for ranking in result.rankings:
        print(f"\nCandidates for {ranking.camera}")
        ordered = sorted(ranking.candidates, key=lambda candidate: -candidate.accuracy)
        scores = [(c.name, f"{100 * c.accuracy:.1f}", f"{c.gap:.2f}") for c in ordered]
        table([("candidate", ranking.metric, "gap"), *scores])
    seen = "held-out images" if result.held_out else "searched images (too few to hold any out)"
    print(f"\nGap on {seen}")
    rows = [("domain", "before", "after", "95% interval", "floor", "real images")]
    for folder, after in result.after.domains.items():
        gaps = (f"{result.before.domains[folder].gap:.2f}", f"{after.gap:.2f}")
        floor = f"{after.floor:.2f}"
        rows.append((folder, *gaps, _span(after.interval), floor, str(after.real_images)))
    table(rows)
    for folder, after in result.after.domains.items():
        print(f"\nRemaining gap to {folder}:")
        _show_diagnosis(after)
        if (diagnosis := result.before.domains[folder].diagnosis)["advice"]:
            print(
                f"\nAdvice for the renderer{', from pseudo-labels' * ('estimated' in diagnosis)}:"
            )
            print(*(f"  - {advice}" for advice in diagnosis["advice"]), sep="\n")
    print(f"\nRecipe: {result.recipe_path}")


def show_applied(result: Applied) -> None:
    skipped = f"; skipped {len(result.skipped)} renders" if result.skipped else ""
    print(f"Wrote {result.images} images to {result.out}, {result.labelled} with labels{skipped}.")


def show_ranking(ranked: dict[str, Measurement]) -> None:
    print("\nRenders, smallest gap first")
    rows = [(name, f"{result.gap:.2f}", _span(result.interval)) for name, result in ranked.items()]
    table([("folder", "gap", "95% interval"), *rows])


def show_selection(result: Selection) -> None:
    total = result.candidates
    print(
        f"Label these, in this order. Beside each is how many of the {total} images it represents:"
    )
    table([(image["path"], str(image["stands_for"])) for image in result.images])
