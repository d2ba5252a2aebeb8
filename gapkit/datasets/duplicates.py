"""Recognising a picture under another name, size or compression."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
from scipy import sparse

from gapkit.datasets.images import READING, working_copy
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.images.resizing import is_linear
from gapkit.runs.cache import THUMBNAILS
from gapkit.runs.files import file_digest, fingerprint
from gapkit.runs.parallel import catch_bad_file, parallel_map

THUMBNAIL_PX = 96
HASH_BYTES = 64
# Thumbnails that correlate at 0.97 lie 14 degrees apart, so 8% of their 512 bits differ.
MAX_DIFFERING_BITS = 40
SAME_BRIGHTNESS = 3
BLOCK_ROWS = 256


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Local detail at unit length, which resizing and recompression leave alone."""
    grey = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
    grey = np.sqrt(grey) if is_linear(pixels) else grey
    small = cv2.resize(grey, (THUMBNAIL_PX, THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / max(float(np.linalg.norm(detail)), 1e-3)


def file_thumbnail(path: Path, size: int) -> np.ndarray:
    """The cached thumbnail of an image at the working size."""
    key = fingerprint(READING, file_digest(path), size, THUMBNAIL_PX)
    return THUMBNAILS.get(key, lambda: thumbnail(working_copy(path, size)))


@cache
def _projection() -> tuple[np.ndarray, np.ndarray]:
    # Recipes and models store hashes, and NumPy never changes the legacy generator's stream.
    rng = np.random.RandomState(0)
    signs = rng.choice(np.array([-1, 1], np.float32), (THUMBNAIL_PX, THUMBNAIL_PX))
    return signs, rng.permutation(signs.size)[: 8 * HASH_BYTES]


def perceptual_hash(detail: np.ndarray, digest: str) -> bytes:
    """A thumbnail's SimHash. A blank picture has no detail, so it matches only its own digest."""
    if np.linalg.norm(detail) < 0.99:
        return hashlib.sha512(digest.encode()).digest()
    signs, kept = _projection()
    return np.packbits(cv2.dct(detail * signs).take(kept) > 0).tobytes()


@dataclass(frozen=True)
class ImageSignature:
    """What identifies an image without its pixels."""

    path: Path
    digest: str  # of the file
    hash: bytes  # of the picture

    @classmethod
    def of(cls, path: Path, size: int) -> ImageSignature:
        digest = file_digest(path)
        return cls(path, digest, perceptual_hash(file_thumbnail(path, size), digest))

    def __str__(self) -> str:
        return f"{self.digest} {base64.b64encode(self.hash).decode()} {self.path.name}".strip()


def parse_signatures(lines: object) -> list[ImageSignature]:
    """The inverse of `str` on each signature, with file names in place of paths."""
    found = []
    try:
        for line in lines:  # type: ignore[attr-defined]
            digest, code, *name = line.split(" ", 2)
            found.append(ImageSignature(Path(*name), digest, base64.b64decode(code)))
        if any(len(signature.hash) != HASH_BYTES for signature in found):
            raise ValueError
    except TypeError, ValueError, AttributeError:
        raise GapkitError("these image signatures are damaged") from None
    return found


def signatures(paths: Iterable[Path], size: int) -> Iterator[ImageSignature | BadFile]:
    return parallel_map(catch_bad_file(partial(ImageSignature.of, size=size)), paths)


def _bands(words: np.ndarray) -> sparse.csr_array:
    """One-hot codes of each hash's 16-bit bands."""
    bands = words.view(np.uint16)
    columns = bands + np.arange(bands.shape[1]) * 2**16
    starts = np.arange(len(bands) + 1) * bands.shape[1]
    shape = len(bands), bands.shape[1] * 2**16
    return sparse.csr_array((np.ones(bands.size, np.int8), columns.ravel(), starts), shape)


def near_duplicates(
    hashes: Sequence[bytes], others: Sequence[bytes]
) -> Iterator[tuple[int, np.ndarray]]:
    """The index of each of `hashes` that has near-duplicates, with their indices in `others`.

    Only hashes that share a band are compared (locality-sensitive hashing), which misses
    under one pair in 10,000 at the threshold and keeps the time close to linear.
    """
    ours, theirs = (
        np.frombuffer(b"".join(side), np.uint64).reshape(-1, HASH_BYTES // 8)
        for side in (hashes, others)
    )
    index = _bands(theirs).T.tocsr()
    for start in range(0, len(ours), BLOCK_ROWS):
        shared = _bands(ours[start : start + BLOCK_ROWS]) @ index
        for row, candidates in enumerate(np.split(shared.indices, shared.indptr[1:-1]), start):
            distances = np.bitwise_count(theirs[candidates] ^ ours[row]).sum(1)
            if len(matches := candidates[distances <= MAX_DIFFERING_BITS]):
                yield row, matches


def distinct(hashes: Sequence[bytes], brightness: Sequence[float] = ()) -> list[int]:
    """The indices of the pictures that repeat no earlier one.

    With each one's `brightness` in 8-bit levels, one scene under two lights counts twice.
    """
    repeats, levels = np.zeros(len(hashes), bool), np.resize(brightness, len(hashes))
    for row, matches in near_duplicates(hashes, hashes):
        if not repeats[row]:
            alike = np.abs(levels[matches] - levels[row]) < SAME_BRIGHTNESS
            repeats[matches[alike & (matches > row)]] = True
    return np.flatnonzero(~repeats).tolist()
