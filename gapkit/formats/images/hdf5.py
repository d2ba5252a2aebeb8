"""BlenderProc's HDF5 containers, each of which holds one render and its passes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from gapkit.annotations.geometry import Size
from gapkit.errors import BadFile
from gapkit.formats.limits import check_pixel_count

SUFFIXES = {".hdf5", ".h5"}
RENDER = "colors"


def _opened(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)


def array_names(path: Path) -> set[str]:
    """A damaged file has only a render, which is named as such when it is read."""
    with suppress(OSError), _opened(path) as file:
        return set(file)
    return {RENDER}


def render_size(path: Path) -> Size:
    with _opened(path) as file:
        shape = file[RENDER].shape
    if len(shape) != 3:
        raise BadFile(path, f"its render has the shape {shape}; write stereo pairs apart")
    return shape[1], shape[0]


def read_array(path: Path, name: str) -> Any:
    with _opened(path) as file:
        check_pixel_count(path, file[name].size // 4, 1)
        return file[name][()]
