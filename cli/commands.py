"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gapkit
from gapkit.errors import check_between

from .options import (
    EVERY_STAGE,
    Backbone,
    Classes,
    Device,
    Folders,
    Json,
    KeepTogether,
    Metadata,
    Ray,
    Run,
    Seed,
    Size,
    Tile,
    Weights,
    only_given,
)

EXIT_GAP_TOO_LARGE = 3  # 1 is for bad input, and 2 for a bad command line


def measure(
    folders: Folders = None,
    recipe: Annotated[
        str | None, Option(metavar="FILE", help="Measure the renders through this recipe.")
    ] = None,
    metadata: Metadata = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN...", help="Group the real images by these.")
    ] = None,
    classes: Classes = None,
    rank: Annotated[
        list[str] | None,
        Option(metavar="DIR...", help="More folders of renders, to rank beside SYNTH."),
    ] = None,
    max_gap: Annotated[
        float | None,
        Option(help=f"Exit with status {EXIT_GAP_TOO_LARGE} if SYNTH's gap is larger."),
    ] = None,
    size: Size = None,
    tile: Tile = False,
    limit: Annotated[
        int | None, Option(help="Images per folder, or 0 for all. Default: 512.")
    ] = None,
    seed: Seed = 0,
    backbone: Backbone = None,
    weights: Weights = None,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Say how the renders differ from each real domain."""
    from . import console, inputs

    with console.working(ray) as progress:
        given = inputs.resolve(folders, progress, size=size, backbone=backbone, weights=weights)
        if max_gap is not None:
            check_between("--max-gap", max_gap, 0, 10**6)
        run: Callable[..., Any] = partial(
            gapkit.measure,
            tile=tile,
            recipe=recipe,
            metadata=metadata,
            by=by or [],
            classes=classes or [],
            size=size if recipe else given.size,
            seed=seed,
            backbone=given.backbone,
            weights=given.weights,
            device=device,
            progress=progress,
            **only_given(limit=limit),
        )
        render_folders = [given.synthetic, *(rank or [])]
        measurements = {folder: run(folder, *given.real) for folder in render_folders}
        result = measurements[given.synthetic]
        ranked = dict(sorted(measurements.items(), key=lambda item: item[1].gap))
        inputs.remember(inputs.with_last_split(replace(given, size=result.size)), progress)
    if as_json:
        rows = [
            {"synthetic": name, "gap": measurement.gap, "interval": measurement.interval}
            for name, measurement in ranked.items()
        ]
        console.show_json(result, **({"ranking": rows} if rank else {}))
    else:
        console.show_measurement(result)
        if rank:
            console.show_ranking(ranked)
    console.leave_report(result, [*measurements, *given.real])
    if max_gap is not None and result.gap > max_gap:
        typer.echo(f"gapkit: the gap, {result.gap:.3f}, is over --max-gap {max_gap:g}", err=True)
        raise typer.Exit(EXIT_GAP_TOO_LARGE)


def select(
    real: Annotated[str, Argument(metavar="REAL", help="The photographs, labelled or not.")],
    shots: Annotated[int, Option(help="How many to pick.")] = 5,
    size: Size = None,
    backbone: Backbone = None,
    weights: Weights = None,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Say which real images to label."""
    from . import console

    with console.working(ray) as progress:
        options = only_given(shots=shots, size=size, backbone=backbone, weights=weights)
        result = gapkit.select(real, device=device, progress=progress, **options)
    (console.show_json if as_json else console.show_selection)(result)


def report(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="Default: the latest.", show_default=False)
    ] = None,
) -> None:
    """Redraw a run's HTML report and figures."""
    typer.echo(gapkit.report(run))


def search(
    folders: Folders = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="DIR...", help="A test folder for each domain. Default: hold out a fifth."),
    ] = None,
    metadata: Metadata = None,
    keep_together: KeepTogether = None,
    classes: Classes = None,
    stages: Annotated[
        list[str] | None,
        Option(metavar="[NAME...]", help="Stage families to search. No names means all."),
    ] = None,
    method: Annotated[
        str, Option(help="gradient, or random for the published search.")
    ] = "gradient",
    objective: Annotated[
        str | None, Option(help="accuracy, or gap to fit only the camera. Default: accuracy.")
    ] = None,
    space: Annotated[str | None, Option(metavar="FILE", help="Your own search space.")] = None,
    size: Size = None,
    tile: Tile = False,
    seed: Seed = 0,
    trials: Annotated[int | None, Option(help="Trials for each family.")] = None,
    rounds: Annotated[
        int | None, Option(help="Rounds of the fit; quick models train to match.")
    ] = None,
    out: Run = None,
    storage: Annotated[
        str | None, Option(metavar="URL", help="An Optuna database. Default: the run folder.")
    ] = None,
    backbone: Backbone = None,
    weights: Weights = None,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Find the scene and camera that train the best model, and write them as a recipe."""
    from . import console, inputs

    names = [name for word in stages or [] for name in word.split(",") if name]
    if not folders and len(paths := [name for name in names if Path(name).is_dir()]) > 1:
        # `--stages synth real`: the option consumed the folders as stage names.
        folders, names = paths, [name for name in names if name not in paths]
    with console.working(ray) as progress:
        given = inputs.resolve(
            folders,
            progress,
            size=size,
            backbone=backbone,
            weights=weights,
            test=test,
            metadata=metadata,
            keep_together=keep_together,
        )
        result = gapkit.search(
            given.synthetic,
            *given.real,
            test=given.test,
            metadata=given.metadata,
            keep_together=given.keep_together,
            classes=classes or [],
            stages=[] if EVERY_STAGE in names else names,
            method=method,
            objective=objective,
            space=space,
            size=given.size,
            tile=tile,
            seed=seed,
            out=out,
            storage=storage,
            backbone=given.backbone,
            weights=given.weights,
            device=device,
            progress=progress,
            **only_given(trials=trials, rounds=rounds),
        )
        inputs.remember(replace(given, recipe=str(result.recipe_path)), progress, searched=True)
    (console.show_json if as_json else console.show_search)(result)
    console.leave_report(result)


def apply(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A recipe, or a search's folder.")],
    synthetic: Annotated[str, Argument(metavar="SYNTH", help="The renders.")],
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder.")],
    camera: Annotated[str | None, Option(metavar="NAME", help="Use only this camera.")] = None,
    copies: Annotated[int, Option(help="Copies of each render.")] = 1,
    file_format: Annotated[str, Option("--format", help="png or jpg.")] = "png",
    seed: Seed = 0,
    labels: Annotated[
        str | None,
        Option(metavar="FORMAT", help="yolo, coco, voc or masks. Default: as they came."),
    ] = None,
    no_labels: Annotated[bool, Option("--no-labels", help="Write only the images.")] = False,
    task: Annotated[str | None, Option(help="With --labels: boxes, or masks for polygons.")] = None,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Write a training set: the renders through a recipe, with their labels."""
    from . import console

    with console.working(ray) as progress:
        result = gapkit.apply(
            recipe,
            synthetic,
            out,
            camera=camera,
            copies=copies,
            format=file_format,
            seed=seed,
            labels=not no_labels and (labels or True),
            task=task,
            device=device,
            progress=progress,
        )
    (console.show_json if as_json else console.show_applied)(result)


def demo(
    out: Annotated[str | None, Option(metavar="DIR", help="A new or empty folder.")] = None,
    backbone: Backbone = None,
    weights: Weights = None,
    device: Device = "auto",
) -> None:
    """Make some small scenes, then measure, search and apply."""
    from gapkit.demo import SIZE, make_scenes

    from . import console

    names = (f"gapkit-demo-{number}" if number > 1 else "gapkit-demo" for number in count(1))
    folder = Path(out or next(name for name in names if not Path(name).exists())).expanduser()
    if folder.exists() and any(folder.iterdir()):
        raise gapkit.GapkitError(f"{folder} already holds files; choose a new or empty folder")
    renders, real = make_scenes(folder)
    options = only_given(size=SIZE, backbone=backbone, weights=weights, device=device)
    progress = console.Bars()
    typer.secho(f"$ gapkit measure {renders} {real} --size {SIZE}", bold=True)
    console.show_measurement(gapkit.measure(renders, real, progress=progress, **options))
    typer.secho(f"\n$ gapkit search --objective gap --out {folder / 'run'}", bold=True)
    found = gapkit.search(
        renders, real, objective="gap", out=folder / "run", progress=progress, **options
    )
    console.show_search(found)
    applied = folder / "training-set"
    typer.secho(f"\n$ gapkit apply {found.recipe_path} {renders} --out {applied}", bold=True)
    console.show_applied(gapkit.apply(found.recipe, renders, applied, device=device))
    console.leave_report(found)
