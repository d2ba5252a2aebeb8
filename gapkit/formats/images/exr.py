"""OpenEXR files as linear Rec. 709 RGB."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import OpenEXR

from gapkit.annotations.geometry import Size
from gapkit.errors import BadFile
from gapkit.formats.images.resizing import resize_plane
from gapkit.formats.limits import check_pixel_count
from gapkit.formats.names import PASS_WORDS, words

REC709 = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, 0.3127, 0.3290)
BANDS = {"r": "R", "red": "R", "g": "G", "green": "G", "b": "B", "blue": "B"}
BANDS |= {"ry": "RY", "by": "BY", "y": "Y", "l": "Y", "v": "Y"}
BEAUTY_WORDS = {"combined", "composite", "beauty", "rgba", "rgb", "image", "color", "final"}
HALF_INFINITY = 0x7C00


def _parts(path: Path, header_only: bool) -> list[Any]:
    try:
        return OpenEXR.File(str(path), separate_channels=True, header_only=header_only).parts
    except (RuntimeError, ValueError) as error:
        raise BadFile(path, "not a readable EXR file") from error


def _layers(channels: Iterable[str]) -> dict[str, dict[str, str]]:
    """Channel names by layer and band: `ViewLayer.Combined.R`, `red` and `sun_red` are all R."""
    layers: dict[str, dict[str, str]] = {}
    for channel in channels:
        tokens = words(channel)
        at = max((i for i, token in enumerate(tokens) if token in BANDS), default=None)
        if at is not None:
            band = BANDS[tokens.pop(at)]
            layers.setdefault(" ".join(tokens), {})[band] = channel
    return layers


def _picture(parts: list[Any]) -> tuple[int, dict[str, str]] | None:
    """The part and channels that hold the finished render, not one of its passes."""
    candidates = []
    for index, part in enumerate(parts):
        names = [channel.name for channel in part.header["channels"]]
        for layer, bands in _layers(names).items():
            tokens = layer.split() or words(part.header.get("name", ""))
            colour = {"R", "G", "B"} <= bands.keys()
            # A Y beside an X is a vector's, not a luminance.
            grey = "Y" in bands and not layer and "X" not in names
            beauty = not tokens or tokens[-1] in BEAUTY_WORDS
            if (colour or grey) and not PASS_WORDS.intersection(tokens[-1:]):
                rank = (not colour, not beauty, "composite" not in tokens, len(tokens))
                candidates.append((rank, index, bands))
    return min(candidates, key=lambda candidate: candidate[:2])[1:] if candidates else None


def is_data_pass(path: Path) -> bool:
    """Whether the file holds only depth, normals or the like. A damaged file is not one."""
    try:
        parts = _parts(path, header_only=True)
    except BadFile:
        return False
    names = [channel.name for part in parts for channel in part.header["channels"]]
    data = PASS_WORDS | {"x", "y", "z", "a"}
    return _picture(parts) is None and all(data.intersection(words(name)) for name in names)


def _extent(window: Any) -> tuple[int, int]:
    (left, top), (right, bottom) = window
    return int(right) - int(left) + 1, int(bottom) - int(top) + 1


def _checked_headers(path: Path) -> list[Any]:
    parts = _parts(path, header_only=True)
    for part in parts:
        for window in ("dataWindow", "displayWindow"):
            check_pixel_count(path, *_extent(part.header[window]))
    return parts


def exr_size(path: Path) -> tuple[int, int]:
    return _extent(_checked_headers(path)[0].header["displayWindow"])


def _rgb_to_xyz(chromaticities: Iterable[float]) -> np.ndarray:
    xy = np.reshape(list(chromaticities), (4, 2))
    xyz = np.column_stack([xy, 1 - xy.sum(1)]).T
    primaries, white = xyz[:, :3], xyz[:, 3] / xyz[1, 3]
    return primaries * np.linalg.solve(primaries, white)


def _to_rgb(planes: dict[str, np.ndarray], to_xyz: np.ndarray) -> list[np.ndarray]:
    if {"R", "G", "B"} <= planes.keys():
        return [planes[band] for band in "RGB"]
    luminance = planes["Y"].astype(np.float32)
    if not {"RY", "BY"} <= planes.keys():
        return [luminance] * 3
    # The format stores (R - Y) / Y and (B - Y) / Y, at half resolution.
    red, blue = (
        (cv2.resize(planes[band], luminance.shape[::-1]) + 1) * luminance for band in ("RY", "BY")
    )
    weights = to_xyz[1].tolist()
    return [red, (luminance - weights[0] * red - weights[2] * blue) / weights[1], blue]


def finite_light(pixels: np.ndarray) -> np.ndarray:
    """NaN and negative values become black, and infinity the brightest finite value."""
    # Read as whole numbers, all such halves lie from infinity up.
    if pixels.dtype == np.float16 and pixels.view(np.uint16).max() < HALF_INFINITY:
        return pixels
    finite = np.isfinite(pixels := pixels.astype(np.float32, copy=False))
    if not finite.all():
        pixels = np.nan_to_num(pixels, posinf=pixels.max(where=finite, initial=1), neginf=0)
    # Some renderers write the largest float for the sky; squared, it would overflow.
    return pixels.clip(0, 1e15)


def _framed(pixels: np.ndarray, header: dict[str, Any]) -> np.ndarray:
    """The display window, which is the frame that labels refer to."""
    data, display = header["dataWindow"], header["displayWindow"]
    if np.array_equal(data, display):
        return pixels
    right, down = np.subtract(data[0], display[0])
    shift = np.array([[1, 0, right], [0, 1, down]], np.float32)
    return cv2.warpAffine(
        pixels.astype(np.float32), shift, _extent(display), flags=cv2.INTER_NEAREST
    )


def read_exr(path: Path, size: Size) -> np.ndarray:
    """(H, W, 3) float32. Alpha is premultiplied, so dropping it lays the render on black."""
    headers = _checked_headers(path)
    if not (picture := _picture(headers)):
        names = ", ".join(channel.name for part in headers for channel in part.header["channels"])
        raise BadFile(path, f"no red, green and blue among its channels ({names})")
    index, bands = picture
    parts = _parts(path, header_only=False)
    # The binding does not raise on a damaged part: it leaves the part out.
    if len(parts) != len(headers) or not set(bands.values()) <= parts[index].channels.keys():
        raise BadFile(path, "truncated or corrupt")
    part = parts[index]
    if any(part.channels[name].pixels.dtype == object for name in bands.values()):
        raise BadFile(path, "deep EXR is not supported; flatten it")
    planes = {
        band: finite_light(plane) if len(band) == 1 else np.nan_to_num(plane.astype(np.float32))
        for band, name in bands.items()
        for plane in [part.channels[name].pixels]
    }
    chromaticities = part.header.get("chromaticities", REC709)
    try:
        to_xyz = _rgb_to_xyz(chromaticities)
    except np.linalg.LinAlgError as error:
        raise BadFile(path, "its chromaticities describe no colour space") from error
    framed = (_framed(plane, part.header) for plane in _to_rgb(planes, to_xyz))
    pixels = cv2.merge([resize_plane(plane, size) for plane in framed])
    if not np.allclose(chromaticities, REC709, atol=1e-3):
        pixels = cv2.transform(pixels, np.linalg.solve(_rgb_to_xyz(REC709), to_xyz))
    return np.maximum(pixels, 0, out=pixels)
