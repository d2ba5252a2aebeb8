"""The colours in which gapkit writes masks."""

import colorsys
import io
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from PIL import Image

from gapkit.datasets.classes import COLOUR_NAMES


def palette(classes: Mapping[int, str]) -> np.ndarray:
    """(256, 3) uint8, black but for the objects. A class that is named after a colour keeps it."""
    codes = {name: code for code, name in COLOUR_NAMES.items()}
    colours = np.zeros((256, 3), np.uint8)
    for place, (index, name) in enumerate(one for one in classes.items() if one[0]):
        colours[index] = colorsys.hsv_to_rgb((1 / 3 + 0.618 * place) % 1, 1, 255)
        with suppress(ValueError):
            if (code := codes.get(name, name)).startswith("#") and len(code) == 7:
                colours[index] = list(bytes.fromhex(code[1:]))
    return colours


def mask_png(mask: np.ndarray, classes: Mapping[int, str]) -> bytes:
    image = Image.fromarray(mask)
    image.putpalette(palette(classes)[: max(*classes, mask.max()) + np.int16(1)].tobytes())
    image.save(content := io.BytesIO(), "PNG", compress_level=1, bits=8)
    return content.getvalue()
