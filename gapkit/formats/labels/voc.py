"""Pascal VOC annotations."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gapkit.annotations.geometry import Size
from gapkit.annotations.placement import Placement, scale_to
from gapkit.errors import BadFile, GapkitError
from gapkit.formats.text import number


def drawn_on(root: ElementTree.Element, path: Path, source: Size) -> Size:
    """The frame that the annotation states, which must have its image's shape."""
    width, height = (round(number(root.findtext(f"size/{s}") or 0)) for s in ("width", "height"))
    scale_to(source, frame := (width, height) if width and height else source, path)
    return frame


def _moved(path: Path, source: Size, tile: Placement) -> ElementTree.Element | None:
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            return None
        frame = drawn_on(root, path, source)
        for thing in root.findall("object"):
            ends = [*thing.iterfind(".//bndbox/*"), *thing.iterfind(".//polygon/*")]
            axes = [[end for end in ends if end.tag[0] == axis] for axis in "xy"]
            points = tile.points(np.transpose([[number(e.text) for e in a] for a in axes]) / frame)
            if len(points) and not tile.shows(points):
                root.remove(thing)
            for end, value in zip(axes[0] + axes[1], tile.clipped(points).T.ravel(), strict=True):
                end.text = f"{value:.6g}"
    except BadFile:
        raise
    except (ElementTree.ParseError, GapkitError, ValueError) as error:
        raise BadFile(path, error) from error
    return root


def tiled_voc(parts: Sequence[tuple[Path, Size, Placement]], file_name: str) -> bytes | None:
    """One annotation for the frame, or None if the files are some other XML."""
    roots = [root for part in parts if (root := _moved(*part)) is not None]
    if not roots:
        return None
    root, (width, height) = roots[0], parts[0][2].frame
    root.extend([thing for other in roots[1:] for thing in other.iterfind("object")])
    changed = {"size/width": width, "size/height": height, "filename": file_name, "path": file_name}
    for tag, value in changed.items():
        for element in root.iterfind(tag):
            element.text = str(value)
    return ElementTree.tostring(root, encoding="utf-8")
