"""The commands that use a trained model."""

from typing import Annotated

from typer import Argument, Option

import gapkit
from gapkit.runs.files import as_path, check_outside

from .options import Classes, Device, Json, Metadata, Run

Model = Annotated[str, Argument(metavar="MODEL", help="From train, ultralytics or smp.")]
Size = Annotated[int | None, Option(help="The working size. Default: as it was trained.")]
Tile = Annotated[
    bool | None, Option(help="Use tiles at native resolution. Default: as it was trained.")
]
Evaluator = Annotated[
    str | None, Option(metavar="NAME", help="For bare smp weights, such as unet:resnet34.")
]
Columns = list[str] | None


def score(
    model: Model,
    test: Annotated[str, Argument(metavar="TEST", help="A folder of labelled images.")],
    out: Run = None,
    metadata: Metadata = None,
    by: Annotated[
        Columns, Option(metavar="COLUMN...", help="Group by these. Default: each column in turn.")
    ] = None,
    classes: Classes = None,
    size: Size = None,
    tile: Tile = None,
    evaluator: Evaluator = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on labelled images, and say what to render or label next."""
    from . import console, scores

    if out:
        check_outside(as_path(out), [as_path(test)])
    with console.working() as progress:
        result = gapkit.score(
            model,
            test,
            metadata=metadata,
            by=by or (),
            classes=classes or (),
            size=size,
            tile=tile,
            evaluator=evaluator,
            device=device,
            progress=progress,
        )
    (console.show_json if as_json else scores.show_scored)(result)
    console.leave_report(result, [test], out)


def predict(
    model: Model,
    images: Annotated[str, Argument(metavar="IMAGES", help="A folder, one image or a video.")],
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder.")],
    confidence: Annotated[float, Option(help="The minimum confidence of a box.")] = 0.25,
    overlays: Annotated[
        bool, Option("--overlays", help="Draw the predictions on the images.")
    ] = False,
    labels: Annotated[
        str | None,
        Option(metavar="FORMAT", help="Write a set to correct: coco (CVAT), yolo, voc or masks."),
    ] = None,
    metadata: Metadata = None,
    by: Annotated[
        Columns, Option(metavar="COLUMN...", help="Sum the counts by these. Default: plot.")
    ] = None,
    size: Size = None,
    tile: Tile = None,
    evaluator: Evaluator = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write a model's boxes or masks at the images' own size, and their counts."""
    from . import console

    with console.working() as progress:
        result = gapkit.predict(
            model,
            images,
            out,
            confidence=confidence,
            overlays=overlays,
            labels=labels,
            metadata=metadata,
            by=by or (),
            size=size,
            tile=tile,
            evaluator=evaluator,
            device=device,
            progress=progress,
        )
    if as_json:
        console.show_json(result)
    else:
        skipped = f"; skipped {len(result.skipped)}" * bool(result.skipped)
        if skipped and as_path(images).is_file():  # A single unreadable image is an error.
            skipped = "; the rest of the video could not be read"
        print(f"Wrote {result.task} for {result.images} images to {result.out}{skipped}.")


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="What train wrote, or its run folder.")],
    out: Annotated[str, Option(metavar="FILE", help="A new file.")],
    format: Annotated[
        str | None, Option(help="onnx, or pt for a YOLO. Default: the suffix of --out.")
    ] = None,
    check: Annotated[
        str | None, Option(metavar="IMAGES", help="Compare it with gapkit on these images too.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, or a YOLO as an ultralytics checkpoint, and check it."""
    from . import console

    with console.working() as progress:
        result = gapkit.export(model, out, format=format, check=check, progress=progress)
    if as_json:
        console.show_json(result)
    else:
        agreement = f"{result.agreement:.1%} of {result.compared:,} {result.unit}"
        print(f"Wrote {result.out}. It agrees with gapkit on {agreement}.")
