"""The layout of a point cloud in text: its header, delimiter and coordinate columns, from the start of the file."""

import csv
import math
import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from shapeparts.io.formats.tokenizer import convert_to_utf8, decode_name

SAMPLE_BYTES = 16_384
SAMPLE_ROW_COUNT = 64
MIN_UNTITLED_ROW_COUNT = 16  # a matrix, such as a camera pose, has fewer rows
MIN_INDEX_ROW_COUNT = 8  # fewer integers increase by chance
RASTER_SIGNATURE = b"ncols"  # of an Esri ASCII grid, whose suffix is also .asc
TAG_VALUES = {-1, 0, 1}
_AXIS_TITLES = (
    ("x", "y", "z"),
    *(("easting", "northing", title) for title in ("elevation", "height", "altitude", "z")),
)
_TITLE_DECORATION_PATTERN = re.compile(r"^(pos(ition)?|coord|point)[_. ]?|[_ ]?(coord\w*|[(\[].*[)\]]|_[cm]?m)$")
_PARAVIEW_TITLE_PATTERN = re.compile(r"points[:_]([012])")
_COMMENT_PATTERN = re.compile(r"^(//|#|%)\s*")
_SEPARATOR_PATTERN = re.compile(r"[\s,;]")
_DELIMITER_COMMA_PATTERN = re.compile(r"(?<!\d),|,(?!\d)|,\d+[,.]|\.\d+,")
# Tabs are only whitespace if spaces or commas also separate numbers, or if one of the first three cells is empty.
_TAB_PADDING_PATTERN = re.compile(r"\d +-?\d|,\t|^([^\t]*\t){0,2}\t")


class TextLayout(NamedTuple):
    header_line_count: int  # the lines before the first point
    delimiter: str | None  # None for runs of whitespace
    has_decimal_commas: bool
    titles: list[str]  # of each column; empty if there is no header
    rows: list[list[str]]  # the cells of the first few points

    def split_cells(self, line: str) -> list[str]:
        if self.delimiter is None:
            return line.split()
        if '"' in line:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))]
        return [cell.strip() for cell in line.split(self.delimiter)]

    def parse_number(self, cell: str) -> float | None:
        """Return the cell's value, which is NaN if it is empty, or None if it is text."""
        return _parse_number(cell.replace(",", ".") if self.has_decimal_commas else cell)

    def find_titled_axes(self) -> list[int]:
        """Return the indices of the columns whose titles name x, y and z, or an empty list."""
        keys = list(map(_normalize_title, self.titles))
        return next((list(map(keys.index, axes)) for axes in _AXIS_TITLES if set(axes) <= set(keys)), [])

    def has_leading_identifiers(self) -> bool:
        """Return whether the first of 4 or more columns holds text or increasing integers, in `rows`."""
        if not self.rows or min(map(len, self.rows)) < 4:
            return False
        values = [self.parse_number(row[0]) for row in self.rows]
        if all(value is None for value in values):
            return True
        integers = [value for value in values if value is not None and value.is_integer()]
        return len(integers) == len(values) >= MIN_INDEX_ROW_COUNT and all(a < b for a, b in pairwise(integers))


def detect_layout(data: bytes) -> TextLayout:
    """Return the layout of the UTF-8 `data`. The first point is the first line with three numbers."""
    encoded_lines = data[:SAMPLE_BYTES].splitlines()
    if len(data) > SAMPLE_BYTES:
        encoded_lines.pop()  # it may be incomplete
    first_index = next((i for i, line in enumerate(encoded_lines) if _is_point_line(_decode_line(line))), None)
    if first_index is None:
        return TextLayout(0, None, False, [], [])
    lines = list(map(_decode_line, encoded_lines[: first_index + SAMPLE_ROW_COUNT]))
    point_lines = list(filter(_has_several_cells, lines[first_index:]))
    layout = TextLayout(first_index, *_detect_delimiter(point_lines), [], [])
    rows = list(map(layout.split_cells, point_lines))
    header_rows = [_split_titles(layout, line, len(rows[0])) for line in lines[:first_index]]
    titled_layouts = [layout._replace(titles=titles) for titles in reversed(header_rows) if titles]
    axis_layouts = [candidate for candidate in titled_layouts if candidate.find_titled_axes()]
    return [*axis_layouts, *titled_layouts, layout][0]._replace(rows=rows)


def is_point_cloud_file(path: Path) -> bool:
    """Return whether a file of a generic text format holds points, rather than tags, labels or other data."""
    try:
        with path.open("rb") as file:
            data = convert_to_utf8(file.read(4 * SAMPLE_BYTES))
    except OSError:
        return False
    if data.lstrip().lower().startswith(RASTER_SIGNATURE):
        return False
    layout = detect_layout(data)
    if layout.titles:
        return bool(layout.find_titled_axes())
    if len(layout.rows) < MIN_UNTITLED_ROW_COUNT or len(set(map(len, layout.rows))) > 1:
        return False
    first_column = 1 if layout.has_leading_identifiers() else 0
    columns = [{layout.parse_number(row[first_column + i]) for row in layout.rows} for i in range(3)]
    if any(None in column for column in columns):
        return False
    fractional_count = sum(any(value and value % 1 > 0 for value in column) for column in columns)
    has_tag_column = any(all(value in TAG_VALUES or math.isnan(value or 0) for value in column) for column in columns)
    return fractional_count >= 2 or not has_tag_column


def _decode_line(line: bytes) -> str:
    return decode_name(line).strip(" ")


def _parse_number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell or "nan")
    except ValueError:
        return None


def _has_several_cells(line: str) -> bool:
    return not _COMMENT_PATTERN.match(line) and bool(_SEPARATOR_PATTERN.search(line.strip()))


def _is_point_line(line: str) -> bool:
    """Return whether `line` has three consecutive numbers, after at most one text cell unless it has delimiters."""
    if not _has_several_cells(line):
        return False
    layout = TextLayout(0, *_detect_delimiter([line]), [], [])
    is_number = [bool(cell) and layout.parse_number(cell) is not None for cell in layout.split_cells(line)]
    if layout.delimiter:
        return sum(is_number) >= 3
    return len(is_number) >= 3 and (all(is_number[:3]) or sum(is_number[1:4]) == 3)


def _detect_delimiter(lines: list[str]) -> tuple[str | None, bool]:
    """Return the delimiter, and whether a comma is a decimal separator: it is in "0 1,5 2,5", but not in "0, 1, 2"."""
    line = lines[0]
    if line.count(";") >= 2:
        return ";", True
    has_tab_columns = line.count("\t") >= 2 and len({line.count("\t") for line in lines}) == 1
    if has_tab_columns and not _TAB_PADDING_PATTERN.search(line):
        return "\t", True
    if len(line.split()) >= 3 and not _DELIMITER_COMMA_PATTERN.search(line):
        return None, True
    return ("," if "," in line else None), False


def _split_titles(layout: TextLayout, line: str, column_count: int) -> list[str]:
    """Return the column titles in a line before the points, or an empty list if it is not a header."""
    text = _COMMENT_PATTERN.sub("", line)
    for titles in layout.split_cells(text), re.split(r"\s*[,;\t]\s*", text), re.findall(r"\S+(?: [(\[]\S+)?", text):
        may_be_prose = text != line or (layout.delimiter is None and column_count == 3)
        has_axes = bool(layout._replace(titles=titles).find_titled_axes())
        if (has_axes and len(titles) <= column_count) or (len(titles) == column_count and not may_be_prose):
            return titles
    return []


def _normalize_title(title: str) -> str:
    key = title.casefold().strip("\"' ")
    if match := _PARAVIEW_TITLE_PATTERN.fullmatch(key):
        return "xyz"[int(match[1])]
    return _TITLE_DECORATION_PATTERN.sub("", key)
