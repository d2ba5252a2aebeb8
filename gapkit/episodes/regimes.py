"""Seen and unseen genotypes and environments, as arXiv 2607.28796 splits them."""

import math
from collections.abc import Sequence

from gapkit.datasets.metadata import Metadata, plain_value
from gapkit.errors import BadFile, GapkitError, unknown
from gapkit.formats.dates import YEAR_LAST
from gapkit.formats.images.discovery import Sample
from gapkit.formats.names import natural_order, words
from gapkit.formats.text import within

SEEN = "GsEs"
GENOTYPE_WORDS = {"g", "geno", "genotype", "cultivar", "variety", "accession", "line", "hybrid"}
ENVIRONMENT_WORDS = {"location", "site", "year", "date", "season", "environment", "field"}
UNSEEN_FRACTION = 0.25


def _unseen(table: Metadata, samples: Sequence[Sample], spec: str) -> tuple[str, set[Sample]]:
    """Select images by `COLUMN=VALUE,VALUE`, or by `COLUMN` for the last quarter of values."""
    column, _, listed = (part.strip() for part in spec.partition("="))
    values = {sample: table.value(sample, column) for sample in samples}
    known = sorted(set(values.values()), key=natural_order)
    plain = set(map(plain_value, known))
    parts = [listed] if plain_value(table.respelt(column, listed)) in plain else listed.split(",")
    chosen = [table.respelt(column, part.strip()) for part in parts if part]
    if not chosen and any(map(YEAR_LAST.fullmatch, known)):
        cause = f"{known[0]} could be day or month first; name the unseen values of {column}"
        raise BadFile(table.table.path, cause)
    for value in chosen:
        if plain_value(value) not in plain:
            with within(table.table.path):
                raise unknown(column, value, known)
    unseen = set(map(plain_value, chosen or known[-math.ceil(UNSEEN_FRACTION * len(known)) :]))
    return column, {sample for sample, value in values.items() if plain_value(value) in unseen}


def regimes(table: Metadata, samples: Sequence[Sample], unseen: Sequence[str]) -> dict[Sample, str]:
    """Name each image's regime, such as `GsEu` for a seen genotype in an unseen environment.

    The genotype is a column named like one, or else the first of several that is no environment.
    """
    selections = [_unseen(table, samples, spec) for spec in unseen]
    named = [column for column, _ in selections if GENOTYPE_WORDS.intersection(words(column))]
    rest = [column for column, _ in selections if not ENVIRONMENT_WORDS.intersection(words(column))]
    genotypes = named or (rest[:1] if len(selections) > 1 else [])
    unseen_genotype = set().union(*(images for column, images in selections if column in genotypes))
    unseen_environment = set().union(
        *(images for column, images in selections if column not in genotypes)
    )
    result = {s: f"G{'su'[s in unseen_genotype]}E{'su'[s in unseen_environment]}" for s in samples}
    if SEEN not in result.values():
        raise GapkitError(f"--unseen {' '.join(unseen)} leaves no image to train on")
    return result
