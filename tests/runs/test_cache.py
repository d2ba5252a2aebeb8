import os

import numpy as np
import pytest
from helpers import save, texture

from gapkit.datasets import images
from gapkit.formats.images.reading import read_image
from gapkit.runs import cache, files


def test_a_large_image_is_decoded_once_and_again_when_it_changes(monkeypatch):
    decoded = []
    monkeypatch.setattr(images, "read_image", lambda *args: decoded.append(1) or read_image(*args))
    for seed in (0, 1):
        path = save("large.bmp", texture(2000, 1000, seed))
        for _ in range(2):
            assert np.array_equal(images.working_copy(path, 64), read_image(path, 64))
        assert len(decoded) == seed + 1


def test_a_store_keeps_what_was_used_last_and_shows_it_to_no_one_else():
    store, directory = cache.Store("kept", 3600), cache.folder() / "kept"
    for age, key in enumerate("abc"):
        store.get(key, lambda: np.zeros(1000, np.uint8))
        os.utime(directory / key, (age, age))
    store.get("a", pytest.fail)
    store.get("d", lambda: np.ones(1000, np.uint8))
    assert {path.name for path in directory.iterdir()} == {*"acd"}
    assert os.name != "posix" or not directory.stat().st_mode & 0o077


def test_a_damaged_entry_or_an_unwritable_cache_costs_no_result(monkeypatch):
    store = cache.Store("kept", 10**6)
    store.get("a", lambda: np.arange(9))
    save(entry := cache.folder() / "kept/a", entry.read_bytes()[:-1] + b"!")
    assert store.get("a", lambda: np.arange(9)).tolist() == [*range(9)]
    monkeypatch.setenv("GAPKIT_CACHE", str(entry))
    assert store.get("a", lambda: np.arange(3)).tolist() == [0, 1, 2]


def test_a_remembered_digest_follows_its_file(monkeypatch):
    monkeypatch.setattr(files, "MIN_CACHED_AGE_S", -1)
    first = files.file_digest(save("a.txt", "one"))
    assert files.file_digest(save("a.txt", "other")) != first
