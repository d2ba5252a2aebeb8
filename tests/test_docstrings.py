"""Every public function and class is documented, with an example that runs."""

import doctest
import inspect
import re
import shutil
from contextlib import chdir
from dataclasses import fields, is_dataclass

import pytest
from helpers import STORED, save
from thermal_scenes import write_frame_pair

import gapkit
from gapkit.demo import make_scenes

NAMES = sorted(gapkit.__all__)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What the examples may read. They share it, so that a repeated call finds its work done."""
    with chdir(folder := tmp_path_factory.mktemp("examples")):
        make_scenes(folder, renders=12, photographs=12)
        shutil.copytree(STORED / "detector", "model")
        save("recipe.yaml", (STORED / "recipes/2.yaml").read_text().replace("size: 32", "size: 64"))
        for number in range(6):
            write_frame_pair(number, f"{number}")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_its_parameters_and_result_are_documented(name):
    public = getattr(gapkit, name)
    text = inspect.getdoc(public)
    if is_dataclass(public):
        wanted = [field.name for field in fields(public) if field.repr]
    elif inspect.isclass(public) and "__init__" not in vars(public):
        wanted = []
    else:
        wanted = list(inspect.signature(public).parameters)
    assert [word for word in wanted if not re.search(rf"(?m)^ +\**{word}:", text)] == []
    assert inspect.isclass(public) or re.search("Returns:|Yields:", text)
    assert ">>> " in text


@pytest.mark.parametrize("name", NAMES)
def test_its_examples_run(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GAPKIT_CACHE", str(folder / "cache"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(getattr(gapkit, name), globs={"gapkit": gapkit}):
        runner.run(example)
    assert runner.tries and not runner.failures
