"""Reading tags: for each shape and part, HAS, LACKS or UNKNOWN."""

import logging
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shapeparts.core.errors import InputError, format_list
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.io.collection import NameIndex
from shapeparts.io.tags.cells import is_boolean_column, parse_number, parse_tag_value
from shapeparts.io.tags.table import MAX_LISTED_TITLES, TagTable, read_tag_table
from shapeparts.io.tags.text_columns import TextColumn, find_text_columns

logger = logging.getLogger(__name__)

MAX_SUGGESTED_TERMS = 30  # per column, in an error message


@dataclass(frozen=True)
class ShapeTags:
    parts: tuple[str, ...]
    values_by_name: dict[str, np.ndarray]  # (P,) HAS, LACKS or UNKNOWN, by shape name

    def get_known_tags(self) -> dict[str, dict[str, bool]]:
        """Return whether each shape has each part, by shape name and then by part, omitting UNKNOWN values."""
        return {
            name: {part: bool(value) for part, value in zip(self.parts, values, strict=True) if value != UNKNOWN}
            for name, values in self.values_by_name.items()
        }


def read_tags(
    path: Path, name_index: NameIndex, *, only: Sequence[str] = (), where: Mapping[str, str] | None = None
) -> ShapeTags:
    """Read the tags listed in `only`, or else all tags, from the rows whose cells equal the values in `where`."""
    table = read_tag_table(path, name_index)
    where = where or {}
    filter_titles = {title.casefold() for title in where}
    text_columns = find_text_columns(table, filter_titles)
    values_by_part = {}
    for part in dict.fromkeys(only) or _infer_parts(table, text_columns, filter_titles):
        values = parse_part_values(table, part, name_index, text_columns)
        if values is None:
            raise InputError(table.format_missing_column_error(part) + _format_term_suggestions(text_columns))
        values_by_part[part] = values
    return group_tags_by_shape(table, name_index, values_by_part, _filter_rows(table, where))


def read_known_tags(path: Path, name_index: NameIndex, parts: Sequence[str]) -> ShapeTags:
    """Read the tags for a model's `parts`. A part that the file or a description does not mention is UNKNOWN."""
    table = read_tag_table(path, name_index)
    text_columns = find_text_columns(table)
    parsed = {part: parse_part_values(table, part, name_index, text_columns, UNKNOWN) for part in parts}
    if all(values is None for values in parsed.values()):
        raise InputError(f"{path} has no column for any of the model's parts: {format_list(parts, MAX_LISTED_TITLES)}.")
    unknown_values = np.full(len(table.row_numbers), UNKNOWN)
    values_by_part = {part: unknown_values if values is None else values for part, values in parsed.items()}
    return group_tags_by_shape(table, name_index, values_by_part)


def parse_part_values(
    table: TagTable, part: str, name_index: NameIndex, text_columns: list[TextColumn], unmentioned_value: int = LACKS
) -> np.ndarray | None:
    """Return (R,) tag values for `part` from its column, or else from `text_columns`, or None if no row mentions it."""
    title = table.find_title(part)
    # An untitled text column may be named after the file, and so after the part.
    is_untitled_text = title in table.generated_titles and any(column.title == title for column in text_columns)
    if title is not None and not is_untitled_text:
        return _parse_boolean_column(table, part, name_index)
    column_values = (column.match_tag(part, unmentioned_value) for column in text_columns)
    mentions = [values for values in column_values if HAS in values]
    return np.max(mentions, 0) if mentions else None


def group_tags_by_shape(
    table: TagTable,
    name_index: NameIndex,
    values_by_part: Mapping[str, np.ndarray],
    row_mask: np.ndarray | None = None,
) -> ShapeTags:
    """Match the rows in the (R,) `row_mask` to shapes, and merge the (R,) `values_by_part` of each shape's rows."""
    if row_mask is None:
        row_mask = np.ones(len(table.row_numbers), bool)
    row_values = np.stack(list(values_by_part.values()), 1).astype(np.int8)
    values_by_name: dict[str, np.ndarray] = {}
    unmatched_cells = {}  # by location in the file
    for row in np.flatnonzero(row_mask):
        cell = table.shape_cells[row]
        location = f"{table.path}, row {table.row_numbers[row]}"
        names = name_index.find_names(cell)
        if len(names) > 1:
            raise InputError(f"{location}: {cell!r} could be {format_list(names)}. Specify more of its path.")
        if not names:
            unmatched_cells[location] = cell
            continue
        [name] = names
        values = row_values[row]
        if name in values_by_name:
            previous_values = values_by_name[name]
            both_known = (previous_values != UNKNOWN) & (values != UNKNOWN)
            if (both_known & (previous_values != values)).any():
                raise InputError(f"{location} contradicts an earlier row for {name}. Remove one of them.")
            values = np.maximum(previous_values, values)  # UNKNOWN is the smallest value
        values_by_name[name] = values

    untagged_names = [name for name in name_index.paths if name not in values_by_name]
    if unmatched_cells:
        _check_for_reformatted_ids(unmatched_cells, untagged_names)
        examples = format_list(map(repr, unmatched_cells.values()))
        logger.warning("%d row(s) of %s match no shape: %s.", len(unmatched_cells), table.path, examples)
    if row_mask.all() and untagged_names:
        examples = format_list(untagged_names)
        logger.warning("%d shape(s) have no row in %s: %s.", len(untagged_names), table.path, examples)
    return ShapeTags(tuple(values_by_part), values_by_name)


def _infer_parts(table: TagTable, text_columns: list[TextColumn], excluded_titles: Container[str]) -> list[str]:
    """Return the titles of the boolean columns or, if there are none, the frequent items of the only list column."""
    titles = [title for title in table.columns if title.casefold() not in excluded_titles]
    parts = [title for title in titles if is_boolean_column(table.columns[title])]
    if parts:
        ignored_titles = [title for title in titles if title not in parts]
        if ignored_titles:
            logger.info("Ignoring columns that are not has/lacks: %s.", format_list(ignored_titles, MAX_LISTED_TITLES))
        return parts
    list_columns = [column for column in text_columns if column.is_list and column.count_frequent_terms()]
    if len(list_columns) != 1:
        raise InputError(
            f"{table.path} has no column of tags. Add one per part, with 1 for has and 0 for lacks."
            + _format_term_suggestions(text_columns)
        )
    [column] = list_columns
    parts = list(column.count_frequent_terms())
    logger.info("Reading tags from the lists in column %r: %s.", column.title, format_list(parts, MAX_LISTED_TITLES))
    return parts


def _format_term_suggestions(text_columns: list[TextColumn]) -> str:
    """Return a suffix for an error message that lists each column's frequent terms, or an empty string."""
    lines = []
    for column in text_columns:
        terms = [f"{term} ({count})" for term, count in column.count_frequent_terms().items()]
        if terms:
            lines.append(f"  {column.title}: {format_list(terms, MAX_SUGGESTED_TERMS)}")
    if not lines:
        return ""
    return "\n".join([" Any of these frequent words can be passed as --tag WORD:", *lines])


def _filter_rows(table: TagTable, where: Mapping[str, str]) -> np.ndarray:
    """Return an (R,) mask of the rows whose cells equal all values in `where`, ignoring case."""
    row_mask = np.ones(len(table.row_numbers), bool)
    for title, value in where.items():
        cells = table.get_column(title)
        row_mask &= [cell.casefold() == value.strip().casefold() for cell in cells]
        if not row_mask.any():
            raise InputError(
                f"No row of {table.path} remains after the filter {title}={value}. "
                f"That column's values are {format_list(sorted(set(cells)), MAX_LISTED_TITLES)}."
            )
    return row_mask


def _parse_boolean_column(table: TagTable, part: str, name_index: NameIndex) -> np.ndarray:
    """Return the (R,) tag values in the column titled `part`."""
    cells = table.get_column(part)
    values = np.full(len(cells), UNKNOWN, np.int8)
    for row, cell in enumerate(cells):
        value = parse_tag_value(cell)
        if value is not None:
            values[row] = value
        elif name_index.find_names(table.shape_cells[row]):  # other rows, such as a total, may contain anything
            raise InputError(
                f"{table.path}, row {table.row_numbers[row]}: {cell!r} in column {part!r} must be has (1, yes, x), "
                "lacks (0, no) or blank. Correct it or, if this column is not a tag, select the tags with --tag."
            )
    if HAS in values and LACKS not in values and "" in cells:
        logger.info("Column %r has no explicit lacks value, so its blank cells are read as lacks.", part)
        values[[not cell for cell in cells]] = LACKS
    return values


def _check_for_reformatted_ids(unmatched_cells: Mapping[str, str], untagged_names: list[str]) -> None:
    """Raise InputError if a spreadsheet converted an id to a number: 000563 to 563, or 12e45 to 1.20E+46."""
    names_by_value = {parse_number(component): name for name in untagged_names for component in name.split("/")}
    for location, cell in unmatched_cells.items():
        value = parse_number(cell)
        if value is not None and value in names_by_value:
            raise InputError(
                f"{location}: {cell!r} matches no shape, but looks like {names_by_value[value]} after a spreadsheet "
                "converted it to a number. Format the column as text, and enter the names again."
            )
