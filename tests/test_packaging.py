import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gapkit

ROOT = Path(__file__).parents[1]
FOLDERS = {"gapkit": "gapkit", "cli": "gapkit/cli", "search_spaces": "gapkit/search_spaces"}


def test_the_wheel_holds_every_file_and_only_gapkit():
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    wanted = {
        f"{home}/{path.relative_to(folder).as_posix()}"
        for folder, home in FOLDERS.items()
        for path in Path(folder).rglob("*.*")
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    [wheel] = Path("dist").iterdir()
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name
    } == wanted


@pytest.mark.parametrize(
    ("typed", "offered"), [("gapkit sel", "select"), ("gapkit thermal al", "align")]
)
def test_the_shell_completes_commands(run, monkeypatch, typed, offered):
    monkeypatch.setenv("_GAPKIT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert run()[1].split() == [offered]


def test_the_version(run):
    assert run("--version")[1] == f"gapkit {gapkit.__version__}\n"
