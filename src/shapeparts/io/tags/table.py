"""Inferring the layout of a tag table: its delimiter or worksheet, its shape column and its header row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from shapeparts.core.errors import InputError, format_list
from shapeparts.io.collection import NameIndex
from shapeparts.io.tags.cells import is_boolean_column, parse_tag_value
from shapeparts.io.tags.spreadsheet import is_workbook, read_cell_grids

MAX_CELL_COUNT = 50_000_000
MAX_LISTED_TITLES = 12  # in a message
SHAPE_COLUMN_TITLES = {"file", "filename", "id", "mesh", "model", "name", "path", "shape"}


@dataclass(frozen=True)
class TagTable:
    """The data rows of a tag file by column, with their positions in the file. The defaults are an empty table."""

    path: Path
    row_numbers: list[int] = field(default_factory=list)  # 1-based, as a spreadsheet displays them
    shape_cells: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)  # by title, excluding the shape column
    column_indices: dict[str, int] = field(default_factory=dict)  # by title
    generated_titles: set[str] = field(default_factory=set)  # of the columns that have no title in the file
    shape_column_index: int = 0
    header_row_number: int | None = None
    delimiter: str = ","  # meaningful only for a CSV file

    def find_title(self, query: str) -> str | None:
        """Return the column title that equals `query`, ignoring case, or None."""
        return next((title for title in self.columns if title.casefold() == query.strip().casefold()), None)

    def get_column(self, query: str) -> list[str]:
        title = self.find_title(query)
        if title is None:
            raise InputError(self.format_missing_column_error(query))
        return self.columns[title]

    def format_missing_column_error(self, query: str) -> str:
        return f"{self.path} has no column {query!r}. Its columns are {format_list(self.columns, MAX_LISTED_TITLES)}."


@dataclass(frozen=True)
class _CandidateLayout:
    """One choice of delimiter or worksheet, and of shape column."""

    grid_key: str  # the delimiter or the worksheet title
    row_numbers: list[int]  # of the non-blank rows
    columns: list[list[str]]
    shape_column_index: int
    unique_match_count: int  # distinct cells of the shape column that match exactly one shape
    match_count: int  # distinct cells that match at least one

    @property
    def score(self) -> tuple[int, int, int]:
        return self.unique_match_count, self.match_count, -self.shape_column_index


def read_tag_table(path: Path, name_index: NameIndex) -> TagTable:
    """Read a tag file with the delimiter or worksheet, and the shape column, that match the most shapes."""
    candidates = list(_generate_candidate_layouts(path, name_index))
    best = max(candidates, key=lambda candidate: candidate.score, default=None)
    if best is None or not best.match_count:
        raise InputError(
            f"No row of {path} names one of the shapes, whose names are {format_list(name_index.paths)}. "
            "It needs a column of those names and a column per tag, separated by commas, semicolons or tabs."
        )
    if is_workbook(path):
        worksheet_titles = dict.fromkeys(
            candidate.grid_key for candidate in candidates if 2 * candidate.unique_match_count > best.unique_match_count
        )
        if len(worksheet_titles) > 1:
            raise InputError(
                f"{path} names the shapes on several worksheets ({format_list(worksheet_titles)}). "
                "Save one of them as CSV."
            )
    return _build_table(path, best, name_index)


def _generate_candidate_layouts(path: Path, name_index: NameIndex) -> Iterator[_CandidateLayout]:
    for grid_key, grid in read_cell_grids(path).items():
        rows = {number: [cell.strip() for cell in row] for number, row in enumerate(grid, 1) if "".join(row).strip()}
        column_count = max(map(len, rows.values()), default=0)
        if len(rows) * column_count > MAX_CELL_COUNT:
            raise InputError(f"{path} exceeds the limit of {MAX_CELL_COUNT:,} cells.")
        row_numbers = list(rows)
        columns = [list(column) for column in zip_longest(*rows.values(), fillvalue="")]
        for column_index, column in enumerate(columns):
            name_counts = [len(name_index.find_names(cell)) for cell in set(column)]
            yield _CandidateLayout(
                grid_key,
                row_numbers,
                columns,
                column_index,
                unique_match_count=name_counts.count(1),
                match_count=len(name_counts) - name_counts.count(0),
            )


def _build_table(path: Path, layout: _CandidateLayout, name_index: NameIndex) -> TagTable:
    shape_cells = layout.columns[layout.shape_column_index]
    columns = {i: column for i, column in enumerate(layout.columns) if i != layout.shape_column_index}
    data_start = _find_first_data_row(shape_cells, list(columns.values()), name_index)
    header_index = _find_header_row(shape_cells, list(columns.values()), data_start)

    header_cells = {}  # by column index, omitting empty columns
    for i, column in columns.items():
        header_cell = "" if header_index is None else column[header_index]
        if header_cell or any(column[data_start:]):
            header_cells[i] = header_cell

    titles = []
    for i, header_cell in header_cells.items():
        # The only tag of a headerless "id,1" list is named after its file.
        default_title = path.stem if len(header_cells) == 1 else f"column {i + 1}"
        titles.append(header_cell or default_title)
    if len({title.casefold() for title in titles}) < len(titles):
        raise InputError(
            f"{path} has two columns with the same title, among {format_list(titles, MAX_LISTED_TITLES)}. Rename one."
        )

    column_indices = dict(zip(titles, header_cells, strict=True))
    return TagTable(
        path=path,
        row_numbers=layout.row_numbers[data_start:],
        shape_cells=shape_cells[data_start:],
        columns={title: columns[i][data_start:] for title, i in column_indices.items()},
        column_indices=column_indices,
        generated_titles=set(titles) - set(header_cells.values()),
        shape_column_index=layout.shape_column_index,
        header_row_number=None if header_index is None else layout.row_numbers[header_index],
        delimiter=layout.grid_key,
    )


def _find_first_data_row(shape_cells: list[str], columns: list[list[str]], name_index: NameIndex) -> int:
    """Return the index after the last row, above those that match a shape, that has text in a boolean column."""
    matching_rows = [row for row, cell in enumerate(shape_cells) if name_index.find_names(cell)]
    first_match = matching_rows[0]
    boolean_columns = [column for column in columns if is_boolean_column([column[row] for row in matching_rows])]

    # The top row may be a header that matches a shape: a column titled "model" may list a shape with that name.
    if first_match == 0 and len(matching_rows) > 1:
        top_cells = [column[0] for column in boolean_columns]
        if all(top_cells) and _contains_text(top_cells):
            return 1
    for row in reversed(range(first_match)):
        if _contains_text([column[row] for column in boolean_columns or columns]):
            return row + 1
    # A part may be named "1", as numeric labels are. Then only the shape column's title identifies the header.
    for row in reversed(range(first_match)):
        if not shape_cells[row] or _is_shape_column_title(shape_cells[row]):
            return row + 1
    return 0


def _find_header_row(shape_cells: list[str], columns: list[list[str]], data_start: int) -> int | None:
    """Return the index of the row of titles, or None. A row of hints, such as "(yes/no)", may follow that row."""
    if data_start == 0:
        return None
    row = data_start - 1
    is_hint_row = (
        row > 0
        and _is_shape_column_title(shape_cells[row - 1])
        and not _is_shape_column_title(shape_cells[row])
        and all(column[row - 1] for column in columns if column[row])
    )
    return row - 1 if is_hint_row else row


def _contains_text(cells: list[str]) -> bool:
    return any(parse_tag_value(cell) is None for cell in cells)


def _is_shape_column_title(cell: str) -> bool:
    return cell.casefold() in SHAPE_COLUMN_TITLES
