"""The report pages of `measure` and `search`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gapkit.augment.camera.camera import Camera
from gapkit.features.extractor import ImageView
from gapkit.features.feature_set import STATISTICS, TERMS, Features
from gapkit.gap.results import DomainGap, Measurement
from gapkit.reports.page import PICTURES, TABLE, Page, Section, picture
from gapkit.runs.parallel import parallel_map
from gapkit.searches.results import Ranking, SearchResult, verdicts

SHOWN, MAX_POINTS, MAX_DOMAINS = 6, 300, 6
REAL = "real"


def polygon_area(radii: Sequence[float]) -> float:
    """The area of a radar plot, by which arXiv 2607.28796 summarises its terms."""
    return float(np.sin(2 * np.pi / len(radii)) / 2 * np.dot(radii, np.roll(radii, 1)))


def _thumbnail(view: ImageView, size: int) -> dict[str, str]:
    pixels = view.read(size)
    if view.camera.stages or pixels.dtype != np.uint8:
        import torch

        from gapkit.augment.camera.pipeline import apply_camera

        pixels = apply_camera(pixels, view.camera, view.key, torch.device("cpu"))
    return picture(pixels, view.sample.path.name)


def _thumbnails(views: Sequence[ImageView], size: int) -> list[dict[str, str]]:
    return list(parallel_map(partial(_thumbnail, size=size), views[:SHOWN]))


def _project(sets: Mapping[str, Features]) -> dict[str, list]:
    """Project the embeddings of all sets on to their first two principal components."""
    points = {name: features.embeddings[:MAX_POINTS] for name, features in sets.items()}
    stacked = np.vstack(list(points.values()))
    centre = stacked.mean(0)
    axes = np.linalg.eigh((stacked - centre).T @ (stacked - centre))[1][:, :-3:-1]
    return {
        name: ((embeddings - centre) @ axes).astype(float).round(2).tolist()
        for name, embeddings in points.items()
    }


def _worst_covered(renders: Features, real: Features) -> list[ImageView]:
    """The real images, from the furthest from its nearest render to the closest."""
    keys, queries = renders.embeddings[:2048], real.embeddings
    nearest = (np.square(keys).sum(1) - 2 * queries @ keys.T).min(1) + np.square(queries).sum(1)
    return [real.views[n] for n in np.argsort(-nearest)]


def _sections(gaps: Mapping[str, DomainGap], size: int, where: str) -> Iterator[Section]:
    """One domain's figures. `gaps` holds the plain renders' gap, and perhaps the recipe's."""
    last = list(gaps.values())[-1]
    renders, real = last.features
    render_sets = {name: gap.features[0] for name, gap in gaps.items()}
    # The photographs come first, so that they have one colour in every figure.
    sets = {REAL: real} | render_sets
    shown = render_sets | {REAL: last.examples if last.examples.images else real}
    rows = {name: _thumbnails(features.views, size) for name, features in shown.items()}
    yield Section(f"Side by side{where}", "A sample of each set.", PICTURES, {"rows": rows})
    terms = {"floor": last.term_floors} | {name: gap.terms for name, gap in gaps.items()}
    radii = {name: [values[term] for term in TERMS] for name, values in terms.items()}
    series = {f"{name} (area {polygon_area(radii[name]):.3g})": radii[name] for name in radii}
    text = "Each term in units of the real images' spread. The floor compares two real samples."
    yield Section(f"The seven terms{where}", text, "radar", {"terms": TERMS, "series": series})
    panels = {
        statistic: {
            name: features.statistics[:2048, n].astype(float).round(3).tolist()
            for name, features in sets.items()
        }
        for n, statistic in enumerate(STATISTICS)
    }
    text = "The share of the images at each value, in 8-bit levels."
    yield Section(f"Each statistic{where}", text, "distributions", {"panels": panels})
    text = "PCA of the backbone's embeddings. A separation that no camera removes is scene content."
    yield Section(f"The embedding map{where}", text, "scatter", {"series": _project(sets)})
    if last.examples.images:
        text = "These lie furthest from their nearest render. Render more like them, or label them."
        worst = {"rows": {"": _thumbnails(_worst_covered(renders, last.examples), size)}}
        yield Section(f"The real images that are covered worst{where}", text, PICTURES, worst)


def _by_domain(sets: Mapping[str, Measurement]) -> Iterator[Section]:
    last = list(sets.values())[-1]
    names = sorted(last.domains, key=lambda name: -last.domains[name].gap)
    if len(names) > 1:
        rows = [(name, last.domains[name].gap, *last.domains[name].interval) for name in names]
        text = f"With 95% intervals. The {min(len(names), MAX_DOMAINS)} largest follow in detail."
        yield Section("The gap to each domain", text, "intervals", {"rows": rows, "x": "gap"})
    for name in names[:MAX_DOMAINS]:
        gaps = {kind: measurement.domains[name] for kind, measurement in sets.items()}
        yield from _sections(gaps, last.size, f": {name}" * (len(names) > 1))


def _sentences(lines: Sequence[str]) -> list[str]:
    return [f"{line[0].upper()}{line[1:]}." for line in lines]


def _advice(gap: DomainGap) -> list[str]:
    return _sentences([*gap.findings, *gap.diagnosis["advice"]])


def of_measurement(result: Measurement) -> Page:
    verdict = []
    for name, gap in result.domains.items():
        verdict += [f"{name}: the gap is {gap.gap:.2f}. {gap.verdict}", *_advice(gap)]
    sections = list(_by_domain({"renders": result}))
    return Page("How the renders differ from the photographs", verdict, sections)


def _ranges(name: str, camera: Camera) -> Iterator[list[str]]:
    stages = dict(camera.stages)
    for kind, scene in camera.scenes.items():
        for (stage_name, category), stage in scene.stages.items():
            stages[": ".join(filter(None, [kind, stage_name, category]))] = stage
    for title, stage in stages.items():
        spans = {
            key: " to ".join(f"{end:g}" for end in dict.fromkeys(ends))
            for key, ends in stage.ranges.items()
        }
        yield [name, title, f"{stage.probability:.0%}", "; ".join(map(" ".join, spans.items()))]
    for other, mixed in camera.mix.items():
        yield from _ranges(f"{name}: {other}, for {mixed.weight:.0%}", mixed)


def _ranking_sections(ranking: Ranking, where: str) -> Iterator[Section]:
    ordered = sorted(ranking.candidates, key=lambda candidate: -candidate.accuracy)
    rows = [
        [c.name, f"{100 * c.accuracy:.1f}", f"{c.gap:.2f}", "chosen" * (c.name == ranking.chosen)]
        for c in ordered
    ]
    text = (
        "A quick model was trained on the renders through each, and scored on the searched images."
    )
    if ranking.pseudo_labelled:
        text += " Pseudo-labels rank the candidates, but overstate their accuracy."
    table = [["candidate", ranking.metric, "gap", ""], *rows]
    yield Section(f"The candidates{where}", text, TABLE, table)
    series = {c.name: [[c.gap, 100 * c.accuracy]] for c in ordered}
    data = {"series": series, "x": "gap", "y": ranking.metric, "limits": (0, 100), "shapes": True}
    text = "The smallest gap need not give the most accurate model."
    yield Section(f"Accuracy against gap{where}", text, "scatter", data)


def _renderer_advice(result: SearchResult) -> Iterator[Section]:
    for name, gap in result.before.domains.items():
        if advice := _sentences(gap.diagnosis["advice"]):
            source = "pseudo-labels" if gap.diagnosis.get("estimated") else "labels"
            text = f"From the {source} of the searched photographs, against the plain renders."
            title = "Advice for the renderer" + f": {name}" * (len(result.before.domains) > 1)
            yield Section(title, text, TABLE, [["finding"], *([line] for line in advice)])


def of_search(result: SearchResult) -> Page:
    seen, verdict = (
        "held-out images" if result.held_out else "the searched images",
        verdicts(result.rankings),
    )
    for name, after in result.after.domains.items():
        change = f"from {result.before.domains[name].gap:.2f} to {after.gap:.2f}"
        verdict.append(f"{name}: on {seen}, the recipe takes the gap {change}. {after.verdict}")
        verdict += _advice(after)
    sections = list(_renderer_advice(result))
    for ranking in result.rankings:
        sections += _ranking_sections(ranking, f": {ranking.camera}" * (len(result.rankings) > 1))
    sections += _by_domain({"renders": result.before, "through the recipe": result.after})
    ticks, series = list(dict.fromkeys(step.stage for step in result.stages)), dict[str, list]()
    for step in result.stages:
        series.setdefault(step.camera, []).append((ticks.index(step.stage), step.loss, 0))
    data = {"ticks": ticks, "series": series, "x": "", "y": "loss"}
    text = "Measured on the images that the search fitted to, so it is optimistic."
    sections.append(Section("Loss by stage", text, "curves", data))
    rows = [row for name, camera in result.recipe.cameras.items() for row in _ranges(name, camera)]
    table = [["camera", "stage", "share of images", "ranges"], *rows]
    sections.append(Section("The fitted ranges", f"As in {result.recipe_path.name}.", TABLE, table))
    return Page("The searched recipe", verdict, sections)
