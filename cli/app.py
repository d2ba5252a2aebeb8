"""The `gapkit` program."""

import gc
import os
import sys
from typing import Annotated

import typer

import gapkit
from gapkit.errors import GapkitError

from . import accuracy, commands, datasets, models, thermal
from .options import ManyValues

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(datasets.inspect, datasets.convert),
    *(commands.measure, commands.search, commands.apply, commands.select),
    *(accuracy.evaluate, accuracy.train, accuracy.compare),
    *(models.score, models.predict, models.export),
    *(commands.report, commands.demo),
):
    app.command(cls=ManyValues)(command)
app.add_typer(thermal.app, name="thermal")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gapkit {gapkit.__version__}")
        raise typer.Exit


@app.callback()
def program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Close the gap between renders and photographs, and see whether the model gets better."""


def main() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # A class name may hold characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch makes a million objects, which the garbage collector need not keep scanning.
    gc.set_threshold(100_000)
    try:
        app(prog_name="gapkit")
    except GapkitError as error:
        sys.exit(f"gapkit: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"gapkit: {place}{error.strerror or error}")
    finally:
        # Sparing the last collection saves time, but Triton reports what is left as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
