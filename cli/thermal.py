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
    help="Transfer RGB masks to thermal frames, and measure plant temperature.",
)
MAX_LISTED = 20

Rgb = Annotated[str, Argument(metavar="RGB", help="The RGB frames.")]
Thermal = Annotated[str, Argument(metavar="THERMAL", help="The thermal frames, or one of them.")]
Out = Annotated[str, Option(metavar="DIR", help="A new or empty folder.")]
Translated = Annotated[
    str | None, Option(metavar="DIR", help="Translated RGB frames, named after the originals.")
]
Table = Annotated[str | None, Option(metavar="CSV", help="A table with a row for each frame.")]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN...", help="The --metadata columns to group by.")
]
Number = float | None


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


def _print_list(title: str, lines: list[str]) -> None:
    if lines:
        print(f"\n{title} ({len(lines)}):", *lines[:MAX_LISTED], sep="\n  ")
    if len(lines) > MAX_LISTED:
        print("  and more, which --json lists")


def _show_alignment(result: Alignment) -> None:
    print(*result.verdict, sep="\n")
    notes = [f"{pair['thermal']}: {pair['note']}" for pair in result.pairs if pair["note"]]
    _print_list("No mask", notes)
    _print_list("No RGB frame to try", result.unmatched)
    _print_list("Unreadable", result.skipped)
    print(f"\nTransforms, masks and overlays: {result.out}")


def _show_translation(result: Translation) -> None:
    from .console import table

    print("FID against real frames" + (" held out of training" if result.held_out else ""))
    cells = (list(map(str, row.values())) for row in result.groups)
    table([("group", "frames", "features", "translated", "plain grey", "floor"), *cells])
    _print_list("Unreadable", result.skipped)
    print(f"\n{result.frames} translated frames; results in {result.out}")


def _show_temperatures(result: Temperatures) -> None:
    plots = f", and their plots to {result.plots_out}" if result.plots_out else ""
    skipped = f"; {len(result.skipped)} have no temperature" if result.skipped else ""
    frames = len({row["frame"] for row in result.frames})
    print(f"Wrote {frames} frames to {result.out}{plots}{skipped}.")


@app.command(cls=ManyValues)
def align(
    rgb: Rgb,
    thermal: Thermal,
    out: Out,
    masks: Annotated[
        str | None, _option("DIR", "Masks of the RGB frames, as from predict.")
    ] = None,
    times: Annotated[
        list[str] | None, _option("CSV...", "Capture times: one table, or RGB then thermal.")
    ] = None,
    window: Annotated[
        Number, Option(help="Seconds to search on each side. Default: the 5 nearest frames.")
    ] = None,
    offset: Annotated[float, Option(help="About how many seconds the thermal clock is ahead.")] = 0,
    scales: Annotated[
        tuple[float, float] | None, _option("LOW HIGH", "Thermal pixels per RGB pixel (0.1 1).")
    ] = None,
    method: Annotated[str | None, Option(help="structure (the default), or template.")] = None,
    translated: Translated = None,
    retry: Annotated[
        bool, Option("--retry", help="Try rejected frames again, from translations to thermal.")
    ] = False,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Register each thermal frame to an RGB frame, and transfer that frame's mask."""
    from . import console

    with console.working(ray) as progress:
        options = only_given(masks=masks, times=times, window=window, offset=offset, scales=scales)
        options |= only_given(method=method, retry=retry, translated=translated, device=device)
        result = gapkit.align(rgb, thermal, out, progress=progress, **options)
    (console.show_json if as_json else _show_alignment)(result)
    console.leave_report(result)


@app.command(cls=ManyValues)
def translate(
    rgb: Rgb,
    thermal: Thermal,
    out: Out,
    model: Annotated[str | None, _option("FILE", "A translator from an earlier run.")] = None,
    translated: Translated = None,
    metadata: Table = None,
    by: By = None,
    unpaired: Annotated[
        bool, Option("--unpaired", help="Train a CycleGAN, even where frames can be aligned.")
    ] = False,
    steps: Annotated[int | None, Option(help="Training steps (2000).")] = None,
    size: Annotated[int | None, Option(help="The long side in pixels (256).")] = None,
    seed: Seed = 0,
    backbone: Annotated[str | None, Option(help="The timm model for FID (Inception-v3).")] = None,
    weights: Weights = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train an RGB-to-thermal translator, and score its output by FID."""
    from . import console

    with console.working() as progress:
        options = only_given(model=model, translated=translated, metadata=metadata, by=by)
        options |= only_given(steps=steps, size=size, seed=seed, backbone=backbone, weights=weights)
        result = gapkit.translate(
            rgb, thermal, out, unpaired=unpaired, device=device, progress=progress, **options
        )
    (console.show_json if as_json else _show_translation)(result)
    console.leave_report(result)


@app.command(cls=ManyValues)
def temperature(
    thermal: Thermal,
    out: Annotated[str, _option("FILE.csv", "A row for each frame and class.")],
    masks: Annotated[str | None, _option("DIR", "From align. Default: whole frames.")] = None,
    edge: Annotated[int, Option(help="Pixels to leave out along each class's edge.")] = 1,
    metadata: Table = None,
    by: By = None,
    wet: Annotated[Number, Option(help="Wet reference, for the stress index.")] = None,
    dry: Annotated[Number, Option(help="Dry reference. Both in °C, K or --unit.")] = None,
    references: Annotated[
        str | None, _option("CSV", "Wet and dry references by time or frame.")
    ] = None,
    times: Annotated[str | None, _option("CSV", "A table of files and capture times.")] = None,
    unit: Annotated[
        str | None, Option(help="celsius, kelvin or fahrenheit, after --scale.")
    ] = None,
    scale: Annotated[Number, Option(help="Degrees per count, such as 0.01.")] = None,
    offset: Annotated[Number, Option(help="Degrees at zero counts.")] = None,
    calibration: Annotated[str | None, _option("CSV", "Targets of known temperature.")] = None,
    emissivity: Annotated[Number, Option(help="Override a FLIR file's emissivity.")] = None,
    reflected: Annotated[Number, Option(help="Override its reflected temperature, in °C.")] = None,
    air: Annotated[Number, Option(help="Override its air temperature, in °C.")] = None,
    humidity: Annotated[Number, Option(help="Override its relative humidity, in percent.")] = None,
    distance: Annotated[Number, Option(help="Override its object distance, in metres.")] = None,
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
