"""8-bit RGB pictures as the bytes of a file."""

import imagecodecs
import numpy as np
import simplejpeg


def png_bytes(pixels: np.ndarray) -> bytes:
    # Noisy pictures hold few repeats, so searching for them buys little.
    png = imagecodecs.PNG
    strategy = png.STRATEGY.HUFFMAN_ONLY
    return bytes(imagecodecs.png_encode(pixels, level=1, strategy=strategy, filter=png.FILTER.SUB))


def jpeg_bytes(pixels: np.ndarray, quality: int | None) -> bytes:
    """As a camera compresses, with halved chroma; without a quality, as faithfully as JPEG can."""
    chroma = "420" if quality else "444"
    return simplejpeg.encode_jpeg(pixels, quality or 100, colorsubsampling=chroma)


def through_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    return simplejpeg.decode_jpeg(jpeg_bytes(pixels, quality))
