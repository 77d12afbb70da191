"""XYZ and PTS: one point per line. Columns after the third are ignored."""

import re

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.io.formats.tokenizer import tokenize_lines

DELIMITER_SEARCH_BYTES = 4096
# "1,5 2,5 3,5" has decimal commas. In "1.5,2.5,3.5" and "1, 2, 3", commas are delimiters.
_DECIMAL_COMMA_PATTERN = re.compile(rb"(?m)^[ \t]*-?\d+,\d+[ \t;]+-?\d")


def read_xyz(data: bytes) -> Shape:
    """Return the points in file order."""
    if b"," in data:
        has_decimal_commas = _DECIMAL_COMMA_PATTERN.search(data[:DELIMITER_SEARCH_BYTES])
        data = data.replace(b",", b"." if has_decimal_commas else b" ")
    lines = tokenize_lines(data.replace(b";", b" "))
    if len(lines) and lines.keywords[0]:  # header row
        lines = lines[1:]
    is_count_line = (lines.counts == 1) & (lines.keywords == b"")  # in PTS, a point count precedes each scan
    declared_count = lines.values[lines.starts[is_count_line]].sum()
    point_lines = lines[~is_count_line]
    point_lines.validate_rows(point_lines.keywords == b"", "three finite coordinates")
    if declared_count > len(point_lines):
        raise InputError(f"it is truncated: it declares {declared_count:.0f} points, but has {len(point_lines)}")
    return Shape(point_lines.extract_points())
