"""The commands that read and convert a dataset."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import gapkit

from .options import Json

if TYPE_CHECKING:
    from gapkit import Converted, Inspection

Set = Annotated[str, Argument(metavar="SET", help="A folder of images and their labels.")]
MAX_LISTED = 30


def _show_inspection(result: Inspection) -> None:
    from .console import table

    print(*result.headline(), sep="\n")
    if result.classes:
        print()
        table([("class", "objects"), *((name, str(n)) for name, n in result.objects.items())])
    if result.unread:
        lines = [line.removeprefix(f"{result.folder}/") for line in result.unread]
        print(f"\nNot read ({len(lines)}):", *lines[:MAX_LISTED], sep="\n  ")
    if len(result.unread) > MAX_LISTED:
        print("  and more, which --json lists")


def _show_converted(result: Converted) -> None:
    skipped = f"; skipped {len(result.skipped)}" * bool(result.skipped)
    print(f"Wrote {result.images} images to {result.out}, {result.labelled} with labels{skipped}.")


def inspect(
    dataset: Set,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the page of samples goes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what is read in a folder, and every file that is not."""
    from . import console

    with console.working() as progress:
        result = gapkit.inspect(dataset, progress=progress)
    (console.show_json if as_json else _show_inspection)(result)
    console.leave_report(result, [str(result.folder)], out)


def convert(
    dataset: Set,
    labels: Annotated[str, Option(metavar="FORMAT", help="yolo, coco, voc or masks.")],
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder.")],
    task: Annotated[
        str | None, Option(help="boxes, or masks for polygons. Default: as the labels are.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy a dataset, with its labels in another format."""
    from . import console

    with console.working() as progress:
        result = gapkit.convert(dataset, out, labels=labels, task=task, progress=progress)
    (console.show_json if as_json else _show_converted)(result)
