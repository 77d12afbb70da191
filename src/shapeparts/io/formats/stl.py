"""STL, ASCII or binary."""

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.io.formats.mesh import build_shape
from shapeparts.io.formats.tokenizer import tokenize_lines

HEADER_BYTES = 84  # an 80-byte comment and a uint32 facet count
FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(data: bytes) -> Shape:
    """Return the triangles in file order. Coincident vertices are not merged."""
    facet_count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    # Binary files may also start with "solid", so the size decides: ASCII read as a facet count implies gigabytes.
    if len(data) >= HEADER_BYTES + facet_count * FACET_DTYPE.itemsize:
        vertices = np.frombuffer(data, FACET_DTYPE, facet_count, HEADER_BYTES)["corners"].reshape(-1, 3)
    else:
        lines = tokenize_lines(data)
        vertices = lines[lines.keywords == b"vertex"].extract_points()
        if len(vertices) % 3 or not len(lines) or not lines.keywords[-1].startswith(b"end"):
            raise InputError("it is truncated, or is not STL")
    return build_shape(vertices, np.arange(len(vertices)), np.full(len(vertices) // 3, 3))
