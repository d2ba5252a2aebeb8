"""JPEG decoding that, unlike Pillow's, notices damage inside a file."""

import re

import numpy as np
import simplejpeg

# A JPEG decoded at a fraction of its size keeps its sharpness if it is still shrunk this much.
# At 6, the sharpness and noise terms were already off by 4%.
MIN_SHRINK_AFTER_DECODING = 8
MAX_STRAY_BYTES = 32


def _harmless(warning: str, content: bytes) -> bool:
    """Some cameras pad their JPEGs or bend the standard. Lost image data is another matter."""
    if stray := re.search(r"(\d+) extraneous bytes before marker 0xd[0-79]", warning):
        padding = content[: content.rfind(b"\xff\xd9")][-8:]
        return int(stray[1]) < MAX_STRAY_BYTES or not padding.strip(b"\x00")
    return not re.search(r"(?i)premature|bad huffman|bad arithmetic|instead of RST", warning)


def decode_jpeg(content: bytes, size: tuple[int, int], long_side: int | None) -> np.ndarray | None:
    """No larger than `long_side` needs. None if the file is odd but whole: Pillow can read it."""
    min_side = MIN_SHRINK_AFTER_DECODING * (long_side or max(size))
    # Only a whole fraction: a part-filled last block would shift the picture against its labels.
    fractions = (n for n in (8, 4, 2) if max(size) >= n * min_side and not np.mod(size, n).any())
    fraction = next(fractions, 1)
    width, height = (side // fraction for side in size)
    try:
        return simplejpeg.decode_jpeg(content, min_width=width, min_height=height)
    except ValueError as warning:
        if _harmless(str(warning), content):
            return None
        raise
