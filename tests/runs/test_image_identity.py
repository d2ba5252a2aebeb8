"""Images are recognised by their content, across copies and across releases."""

import numpy as np
from helpers import STORED, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gapkit
from gapkit.datasets import duplicates


def test_copies_of_one_photograph_count_once(scenes, tiny):
    picture = Image.open(scenes[1] / "images/000.jpg")
    save("one/0.png", picture)
    for number in range(8):
        save(f"copies/{number}.jpg", picture.resize((192 - 4 * number,) * 2), quality=90)
        save(f"lights/{number}.png", (np.asarray(picture) * (1 - 0.07 * number)).astype("u1"))
    found = gapkit.measure(scenes[0], "one", "copies", "lights", size=96, **tiny).domains
    assert [domain.real_images for domain in found.values()] == [1, 1, 8]
    assert found["copies"].verdict == "No verdict: that takes 8 different real images, not 1."
    assert found["copies"].gap < 2 * found["one"].gap


@given(st.integers(0, 2**32), st.lists(st.integers(0, 70), max_size=20))
def test_near_duplicates_are_those_within_the_hamming_distance(seed, flips):
    rng = np.random.default_rng(seed)
    bits = rng.integers(2, size=(len(flips), 512), dtype=np.uint8)
    changed = [row ^ (rng.permutation(512) < count) for row, count in zip(bits, flips, strict=True)]
    ours, theirs = ([np.packbits(row).tobytes() for row in side] for side in (bits, changed))
    found = {row: [*matches] for row, matches in duplicates.near_duplicates(ours, theirs)}
    assert found == {row: [row] for row, count in enumerate(flips) if count <= 40}


def test_stored_hashes_keep_their_meaning():
    signature = duplicates.ImageSignature.of(STORED / "photos/images/0.png", 64)
    code = (
        "0NB3jubtbY5zpp4NOfHdgbO+va5L+XW67cIXxCzRONVm"
        + "vlxLhc5NxM83xTg84ZGCjiPSxKfs91uCJc7xFx6T5w=="
    )
    [stored] = duplicates.parse_signatures([f"digest {code}"])
    assert list(duplicates.near_duplicates([signature.hash], [stored.hash]))
