"""Pascal VOC annotations."""

from pathlib import Path
from xml.etree import ElementTree

from gapkit.data.images import Size
from gapkit.data.labels.frames import scale_to
from gapkit.data.text import number
from gapkit.errors import BadFile, GapkitError


def resized_voc(path: Path, source: Size, size: Size, file_name: str) -> bytes | None:
    """The annotation for the resized image, or None if the file is some other XML."""
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            return None
        width, height = (
            round(number(root.findtext(f"size/{side}") or 0)) for side in ("width", "height")
        )
        scale = scale_to(size, (width, height) if width and height else source, path)
        for point in [*root.iterfind(".//bndbox/*"), *root.iterfind(".//polygon/*")]:
            if point.tag[0] in "xy":
                axis = "xy".index(point.tag[0])
                point.text = f"{min(max(number(point.text) * scale[axis], 0), size[axis]):.6g}"
    except BadFile:
        raise
    except (ElementTree.ParseError, GapkitError) as error:
        raise BadFile(path, error) from error
    changed = {"size/width": size[0], "size/height": size[1], "filename": file_name}
    for tag, value in (changed | {"path": file_name}).items():
        for element in root.iterfind(tag):
            element.text = str(value)
    return ElementTree.tostring(root, encoding="utf-8")
