"""Knowing images by their content, and refusing a test on one that was learnt from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gapkit.augment.provenance import Provenance
from gapkit.data import splits
from gapkit.data.copies import READING, working_copy
from gapkit.errors import BadFile, GapkitError
from gapkit.runs.cache import THUMBNAILS
from gapkit.runs.executor import chunks, parallel_map, sparing
from gapkit.runs.files import file_digest, fingerprint


class SearchedOn(GapkitError):
    """A test image shaped the recipe."""


@dataclass(frozen=True, eq=False)
class Print:
    """What tells a picture under another name, size or compression."""

    path: Path
    digest: str
    thumbnail: np.ndarray

    @classmethod
    def of(cls, path: Path, size: int) -> "Print":
        key = fingerprint(READING, digest := file_digest(path), size, splits.THUMBNAIL_PX)
        return cls(
            path, digest, THUMBNAILS.get(key, lambda: splits.thumbnail(working_copy(path, size)))
        )


def prints(paths: Iterable[Path], size: int) -> Iterator[Print | BadFile]:
    return parallel_map(sparing(partial(Print.of, size=size)), paths)


def twins(tests: Sequence[Print], others: Iterable[Print]) -> Iterator[tuple[Print, Print]]:
    """Each of `others` that shows a test image, after that image. They need not fit in memory."""
    table = np.reshape([test.thumbnail for test in tests], (len(tests), splits.THUMBNAIL_PX**2))
    by_digest = {test.digest: test for test in tests}
    for some in chunks(others, 256):
        alike = splits.same_picture([other.thumbnail for other in some], table)
        for other, row in zip(some, alike, strict=True):
            if other.digest in by_digest or row.any():
                yield by_digest.get(other.digest) or tests[int(row.argmax())], other


def _named(test: Print, other: Path) -> str:
    return "" if test.path == other else f" as {other}"


def refuse_twins(tests: Sequence[Print], others: Iterable[Print], use: str = "training") -> None:
    if found := list(twins(tests, others)):
        (test, other), count = found[0], len({test.path for test, _ in found})
        more = f", and so are {count - 1} more" if count > 1 else ""
        named = _named(test, other.path)
        raise GapkitError(f"the test image {test.path} is also in {use}{named}{more}")


def refuse_searched(tests: Sequence[Print], provenance: Provenance, size: int) -> None:
    """By digest, and by look where the searched file is still as it was."""
    found = [
        (t, Path(provenance.searched[t.digest])) for t in tests if t.digest in provenance.searched
    ]
    if tests and not found:
        read = prints(map(Path, provenance.searched.values()), size)
        kept = (one for one in read if isinstance(one, Print) and one.digest in provenance.searched)
        found = [(test, other.path) for test, other in twins(tests, kept)]
    if found:
        test, path = found[0]
        named = _named(test, path)
        advice = "search again with these images as --test, or leave out --recipe"
        raise SearchedOn(f"the recipe was searched on the test image {test.path}{named}; {advice}")
