"""The commands under `gapkit thermal`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import gapkit

from .options import Device, Json, ManyValues, Ray, Seed, Weights, only_given

if TYPE_CHECKING:
    from gapkit import Alignment, Temperatures, Translation

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Carry RGB masks on to thermal frames, and read plant temperature.",
)
MOST_LISTED = 20

Rgb = Annotated[str, Argument(metavar="RGB", help="The photographs.")]
Thermal = Annotated[str, Argument(metavar="THERMAL", help="The thermal frames, or one of them.")]
Out = Annotated[str, Option(metavar="DIR", help="A new or empty folder.")]
Translated = Annotated[
    str | None, Option(metavar="DIR", help="RGB frames already translated, under their names.")
]
Table = Annotated[str | None, Option(metavar="CSV", help="A table with a row for each frame.")]
By = Annotated[list[str] | None, Option(metavar="COLUMN...", help="Its columns to group by.")]
Number = float | None


def _path(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


def _listed(title: str, lines: list[str]) -> None:
    if lines:
        print(f"\n{title} ({len(lines)}):", *lines[:MOST_LISTED], sep="\n  ")
    if len(lines) > MOST_LISTED:
        print("  and more, which --json lists")


def _show_alignment(result: "Alignment") -> None:
    print(*result.verdict, sep="\n")
    _listed("No mask", [f"{one['thermal']}: {one['note']}" for one in result.pairs if one["note"]])
    _listed("No RGB frame to try", result.unmatched)
    _listed("Unreadable", result.skipped)
    print(f"\nTransforms, masks and overlays: {result.out}")


def _show_translation(result: "Translation") -> None:
    from .console import table

    print(f"FID against real frames{' that the training never saw' * result.held_out}")
    cells = (list(map(str, row.values())) for row in result.groups)
    table([("group", "frames", "features", "translated", "plain grey", "floor"), *cells])
    _listed("Unreadable", result.skipped)
    print(f"\n{result.frames} translated frames; results in {result.out}")


def _show_temperatures(result: "Temperatures") -> None:
    plots = f", and their plots to {result.plots_out}" if result.plots_out else ""
    left = f"; {len(result.skipped)} have no temperature" if result.skipped else ""
    frames = len({row["frame"] for row in result.frames})
    print(f"Wrote {frames} frames to {result.out}{plots}{left}.")


@app.command(cls=ManyValues)
def align(
    rgb: Rgb,
    thermal: Thermal,
    out: Out,
    masks: Annotated[str | None, _path("DIR", "Masks of the RGB frames, as from predict.")] = None,
    times: Annotated[
        list[str] | None, _path("CSV...", "Files and times: one table, or one for each camera.")
    ] = None,
    window: Annotated[
        Number, Option(help="Seconds to search on each side. Left out: the 5 nearest frames.")
    ] = None,
    offset: Annotated[float, Option(help="About how many seconds the thermal clock is ahead.")] = 0,
    scales: Annotated[
        tuple[float, float] | None, _path("LOW HIGH", "Thermal pixels for each RGB pixel (0.1 1).")
    ] = None,
    method: Annotated[str | None, Option(help="structure (the default), or template.")] = None,
    translated: Translated = None,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Find each thermal frame in the RGB frames, and carry their masks over."""
    from . import console

    with console.working(ray) as progress:
        options = only_given(masks=masks, times=times, window=window, offset=offset, scales=scales)
        options |= only_given(method=method, translated=translated, device=device)
        result = gapkit.align(rgb, thermal, out, progress=progress, **options)
    (console.show_json if as_json else _show_alignment)(result)
    console.leave_report(result)


@app.command(cls=ManyValues)
def translate(
    rgb: Rgb,
    thermal: Thermal,
    out: Out,
    model: Annotated[str | None, _path("FILE", "A translator from an earlier run.")] = None,
    translated: Translated = None,
    metadata: Table = None,
    by: By = None,
    steps: Annotated[int | None, Option(help="Training steps (2000).")] = None,
    size: Annotated[int | None, Option(help="The long side in pixels (256).")] = None,
    seed: Seed = 0,
    backbone: Annotated[str | None, Option(help="The timm model for FID (Inception-v3).")] = None,
    weights: Weights = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Learn to turn RGB frames into thermal ones, and score the result."""
    from . import console

    with console.working() as progress:
        options = only_given(model=model, translated=translated, metadata=metadata, by=by)
        options |= only_given(steps=steps, size=size, seed=seed, backbone=backbone, weights=weights)
        result = gapkit.translate(rgb, thermal, out, device=device, progress=progress, **options)
    (console.show_json if as_json else _show_translation)(result)
    console.leave_report(result)


@app.command(cls=ManyValues)
def temperature(
    thermal: Thermal,
    out: Annotated[str, _path("FILE.csv", "A row for each frame and class.")],
    masks: Annotated[str | None, _path("DIR", "From align. Left out: whole frames.")] = None,
    edge: Annotated[int, Option(help="Pixels to leave out along each class's edge.")] = 1,
    metadata: Table = None,
    by: By = None,
    wet: Annotated[Number, Option(help="The wet reference, for the water stress index.")] = None,
    dry: Annotated[Number, Option(help="The dry reference.")] = None,
    references: Annotated[str | None, _path("CSV", "Wet and dry, by time or by frame.")] = None,
    times: Annotated[str | None, _path("CSV", "Files and times.")] = None,
    unit: Annotated[str | None, Option(help="celsius, kelvin or fahrenheit, once scaled.")] = None,
    scale: Annotated[Number, Option(help="Degrees for each count, such as 0.01.")] = None,
    offset: Annotated[Number, Option(help="Degrees at zero counts.")] = None,
    calibration: Annotated[str | None, _path("CSV", "Targets of known temperature.")] = None,
    emissivity: Annotated[Number, Option(help="In place of a FLIR file's own.")] = None,
    reflected: Annotated[Number, Option(help="The reflected temperature in °C, likewise.")] = None,
    air: Annotated[Number, Option(help="The air's temperature in °C, likewise.")] = None,
    humidity: Annotated[Number, Option(help="In percent, likewise.")] = None,
    distance: Annotated[Number, Option(help="In metres, likewise.")] = None,
    as_json: Json = False,
) -> None:
    """Write each class's temperature and water stress, by frame and by plot."""
    from . import console

    with console.working() as progress:
        options = only_given(masks=masks, edge=edge, metadata=metadata, by=by, times=times)
        options |= only_given(wet=wet, dry=dry, references=references, calibration=calibration)
        options |= only_given(unit=unit, scale=scale, offset=offset, emissivity=emissivity)
        options |= only_given(reflected=reflected, air=air, humidity=humidity, distance=distance)
        result = gapkit.temperature(thermal, out, progress=progress, **options)
    (console.show_json if as_json else _show_temperatures)(result)
    console.leave_report(result)
