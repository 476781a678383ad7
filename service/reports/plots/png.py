"""An opaque picture as a PNG file.

Pillow's encoder tries several filters on each row, which takes a third as long as drawing a plot.
A plot is mostly flat colour, and is no larger with no filter at all.
"""

import struct

import numpy as np
from isal import isal_zlib
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_INCHES_PER_METRE = 1 / 0.0254
_DEPTH, _TRUE_COLOR, _METRES = 8, 2, 1


def encode_png(image: Image.Image, dpi: int) -> bytes:
    """Any alpha channel is left out."""
    pixels = np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, -1)
    rows = np.pad(pixels, ((0, 0), (1, 0)))  # Each begins with its filter's number; 0 is none.
    density = round(dpi * _INCHES_PER_METRE)
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", *image.size, _DEPTH, _TRUE_COLOR),
        b"pHYs": struct.pack(">IIB", density, density, _METRES),
        b"IDAT": isal_zlib.compress(rows.data),
        b"IEND": b"",
    }
    return _SIGNATURE + b"".join(_chunk(*each) for each in chunks.items())


def _chunk(name: bytes, content: bytes) -> bytes:
    checksum = isal_zlib.crc32(name + content)
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", checksum)
