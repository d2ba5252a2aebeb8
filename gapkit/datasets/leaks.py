"""Refusing a test on an image that was learnt from."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gapkit.datasets.duplicates import ImageSignature, near_duplicates
from gapkit.datasets.provenance import Provenance
from gapkit.errors import GapkitError

Match = tuple[ImageSignature, ImageSignature]


class SearchedOn(GapkitError):
    """A test image shaped the recipe."""


def test_copies(tests: Sequence[ImageSignature], others: Iterable[ImageSignature]) -> list[Match]:
    """Each of `others` that shows a test image, after that image."""
    others, by_digest = list(others), {test.digest: test for test in tests}
    alike = dict(near_duplicates([other.hash for other in others], [test.hash for test in tests]))
    return [
        (by_digest.get(other.digest) or tests[alike[row][0]], other)
        for row, other in enumerate(others)
        if other.digest in by_digest or row in alike
    ]


def _alias(test: ImageSignature, other: ImageSignature) -> str:
    return "" if other.path in (test.path, Path(test.path.name), Path()) else f" as {other.path}"


def refuse_test_copies(
    tests: Sequence[ImageSignature], others: Iterable[ImageSignature], use: str = "training"
) -> None:
    if found := test_copies(tests, others):
        (test, other), count = found[0], len({test.path for test, _ in found})
        more = f", and so are {count - 1} more" if count > 1 else ""
        raise GapkitError(f"the test image {test.path} is also in {use}{_alias(test, other)}{more}")


def refuse_searched(tests: Sequence[ImageSignature], provenance: Provenance) -> None:
    if found := test_copies(tests, provenance.searched):
        test, other = found[0]
        advice = "search again with these images as --test, or leave out --recipe"
        raise SearchedOn(
            f"the recipe was searched on the test image {test.path}{_alias(test, other)}; {advice}"
        )
