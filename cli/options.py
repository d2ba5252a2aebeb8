"""The options that commands share."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

# The value that `ManyValues` inserts after a bare `--stages`.
EVERY_STAGE = "all"

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Seed = Annotated[int, typer.Option(help="The random seed.")]
Size = Annotated[
    int | None, typer.Option(help="The model's input size: the long side in pixels. Default: 416.")
]
Tile = Annotated[bool, typer.Option("--tile", help="Use tiles of --size at native resolution.")]
Backbone = Annotated[
    str | None, typer.Option(help="The timm model that embeds images. Default: DINOv2-S.")
]
Weights = Annotated[
    str | None, typer.Option(metavar="FILE", help="Local weights for the backbone.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:1 or mps.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Distribute the work over this Ray cluster.")
]
Run = Annotated[str | None, typer.Option(metavar="RUN", help="The run folder.")]
Metadata = Annotated[
    str | None, typer.Option(metavar="CSV", help="A table with a row for each real image.")
]
KeepTogether = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN...", help="Split by groups of these metadata columns."),
]
Classes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME[=OTHER,..]...", help="Keep, rename or merge classes."),
]
Folders = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SYNTH REAL...]",
        help="The renders, then one folder for each real domain. Default: those of the last run.",
        show_default=False,
    ),
]


def only_given(**options: Any) -> dict[str, Any]:
    """Drop the options that were not given, so that the library's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def _is_option(word: str) -> bool:
    return word.startswith("-") and not word[1:2].isdigit()


class ManyValues(TyperCommand):
    """Lets an option take all the words up to the next option, which Typer cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        greedy = {name for p in self.params if p.multiple for name in p.opts if name[0] == "-"}
        rewritten, current = [], None
        for index, word in enumerate(args):
            if _is_option(word):
                current = word if word in greedy else None
                bare = args[index + 1 :] == [] or _is_option(args[index + 1])
                if not current or bare:
                    rewritten += [word, EVERY_STAGE] if word == "--stages" else [word]
            else:
                rewritten += [current, word] if current else [word]
        return super().parse_args(ctx, rewritten)
