"""Editing tags in the user's CSV file, preserving its other cells, delimiter, line endings and encoding."""

import codecs
import csv
import errno
import io
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from shapeparts.core.errors import InputError
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.io.collection import NameIndex
from shapeparts.io.files import format_shape_cell, read_text
from shapeparts.io.tags.cells import parse_tag_value
from shapeparts.io.tags.grid import create_csv_reader
from shapeparts.io.tags.reader import group_tags_by_shape, parse_part_values
from shapeparts.io.tags.table import TagTable, is_workbook, read_tag_table
from shapeparts.io.tags.text_columns import TextColumn, find_text_columns
from shapeparts.runtime.atomic_write import write_atomically

MAX_PARTS_PER_LIST_COLUMN = 50


class TagFileEditor:
    """Reads and edits a tag file. It is parsed again whenever it changes, so external edits are preserved."""

    def __init__(self, path: Path, name_index: NameIndex, shape_column: str | None = None) -> None:
        if is_workbook(path):
            raise InputError(f'{path} is a workbook, which cannot be edited. Save its worksheet as "CSV UTF-8".')
        self.path = path
        self.shape_column = shape_column
        self._name_index = name_index
        self._cached_table: tuple[str, TagTable] = ("", TagTable(path))  # keyed by the file's text
        self._cached_tags: tuple[TagTable | None, dict[str, dict[str, bool]]] = (None, {})  # keyed by the table

    def read_tags(self) -> dict[str, dict[str, bool]]:
        """Return whether each shape has each part, by part and then by shape name, omitting UNKNOWN values."""
        _, table = self._load_table()
        cached_table, tags = self._cached_tags
        if cached_table is not table:
            tags = self._parse_tags(table)
            self._cached_tags = (table, tags)
        return tags

    def set_tags(self, part: str, tags: Mapping[str, bool | None]) -> None:
        """Set the `tags` by shape name, adding rows or a column if needed. None means UNKNOWN."""
        text, table = self._load_table()
        document = _CsvDocument(text, table.grid_key)
        title = table.find_title(part)
        if title is None:
            column_index = document.column_count
            cells = [""] * len(table.row_numbers)
        else:
            column_index = table.column_indices[title]
            cells = table.columns[title]

        values_by_row = dict.fromkeys(table.row_numbers, UNKNOWN)
        parsed = parse_part_values(table, part, find_text_columns(table))
        if parsed:
            values_by_row.update(zip(table.row_numbers, parsed.values.tolist(), strict=True))
        names_by_row = {
            row_number: name
            for row_number, name in zip(table.row_numbers, table.row_names, strict=True)
            if name and name in tags
        }
        listed_names = set(names_by_row.values())
        names_by_row |= _append_shape_rows(document, table, [name for name in tags if name not in listed_names])
        for row_number, name in names_by_row.items():
            has_part = tags[name]
            values_by_row[row_number] = UNKNOWN if has_part is None else int(has_part)

        # Reuse the column's first spelling of each value, such as "yes" or "x".
        spellings: dict[int | None, str] = {HAS: "1", LACKS: "0"}
        spellings |= {parse_tag_value(cell): cell for cell in reversed(cells)}
        # A blank is UNKNOWN in a column with an explicit LACKS, and LACKS otherwise. This edit may change which
        # applies, so each blank that could change its meaning gets an explicit value.
        spellings[UNKNOWN] = "" if LACKS in values_by_row.values() else "?"
        blank_rows = [
            row_number
            for row_number, cell in zip(table.row_numbers, cells, strict=True)
            if not cell and spellings[values_by_row[row_number]]
        ]
        for row_number in {*names_by_row, *blank_rows}:
            document.set_cell(row_number, column_index, spellings[values_by_row[row_number]])
        if title is None:
            _add_column_title(document, table, column_index, part, self.shape_column or "shape")
        self._write_text(document.get_text())

    def rename_part(self, part: str, new_name: str) -> None:
        text, table = self._load_table()
        if title := self._find_own_column(table, part):
            if table.find_title(new_name) not in (None, title):
                raise InputError(f"{self.path} already has a column {new_name!r}. Choose another name.")
            document = _CsvDocument(text, table.grid_key)
            _add_column_title(document, table, table.column_indices[title], new_name, self.shape_column or "shape")
            self._write_text(document.get_text())

    def remove_part(self, part: str) -> None:
        text, table = self._load_table()
        if title := self._find_own_column(table, part):
            document = _CsvDocument(text, table.grid_key)
            document.delete_column(table.column_indices[title])
            self._write_text(document.get_text())

    def validate_writable(self) -> None:
        """Raise PermissionError if the file is read-only, or open in a spreadsheet that would overwrite an edit."""
        for lock_name in f".~lock.{self.path.name}#", f"~${self.path.name}":  # of LibreOffice and of Excel
            if self.path.with_name(lock_name).exists():
                message = f"it is open in a spreadsheet. Close it there, or delete a leftover {lock_name}"
                raise PermissionError(errno.EACCES, message, str(self.path))
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only", str(self.path))

    def _find_own_column(self, table: TagTable, part: str) -> str | None:
        """Return the title of the part's column. Raise InputError if a column of tag lists mentions the part."""
        boolean_titles, list_columns = _find_tag_columns(table)
        if list_columns and parse_part_values(replace(table, columns={}), part, list_columns):
            raise InputError(f"{part!r} is listed in a column of tags in {self.path}. Change it in a spreadsheet.")
        title = table.find_title(part)
        return title if title in boolean_titles else None

    def _load_table(self) -> tuple[str, TagTable]:
        """Return the file's text and its table. Both are empty for a missing or blank file."""
        text = read_text(self.path) if self.path.exists() else ""
        if not text.strip():
            return "", TagTable(self.path)
        cached_text, table = self._cached_table
        if text != cached_text:
            table = read_tag_table(self.path, self._name_index, self.shape_column)
            self._cached_table = (text, table)
        return text, table

    def _parse_tags(self, table: TagTable) -> dict[str, dict[str, bool]]:
        parts, list_columns = _find_tag_columns(table)
        for column in list_columns:
            items = list(column.count_frequent_terms())[:MAX_PARTS_PER_LIST_COLUMN]
            parts += [item for item in items if table.find_title(item) is None]
        text_columns = find_text_columns(table)
        values_by_part = {}
        for part in parts:
            values = parse_part_values(table, part, text_columns)
            if values is not None:
                values_by_part[part] = values
        if not values_by_part:
            return {}
        tags_by_name = group_tags_by_shape(table, self._name_index, values_by_part).get_known_tags()
        return {
            part: {name: tags[part] for name, tags in tags_by_name.items() if part in tags} for part in values_by_part
        }

    def _write_text(self, text: str) -> None:
        self.validate_writable()
        # A new file gets a byte order mark, without which Excel does not decode it as UTF-8.
        previous_content = self.path.read_bytes() if self.path.exists() else codecs.BOM_UTF8
        newline = "\r\n" if b"\r\n" in previous_content else "\n"
        encoding = "utf-8-sig" if previous_content.startswith(codecs.BOM_UTF8) else "utf-8"
        write_atomically(self.path.resolve(), text.replace("\n", newline).encode(encoding))


class _CsvDocument:
    """The records of a CSV file, by 1-based row number. Unmodified records keep their exact text."""

    def __init__(self, text: str, delimiter: str) -> None:
        self.delimiter = delimiter
        self.column_count = 1
        self.records: list[str] = []
        lines = list(io.StringIO(text))
        reader = create_csv_reader(text, delimiter)
        start_line = 0
        for cells in reader:
            record = "".join(lines[start_line : reader.line_num])  # a quoted cell may span several lines
            self.records.append(record.removesuffix("\n") + "\n")
            self.column_count = max(self.column_count, len(cells))
            start_line = reader.line_num

    def insert_blank_row(self, row_number: int) -> None:
        self.records.insert(row_number - 1, "\n")

    def set_cell(self, row_number: int, column_index: int, cell: str) -> None:
        cells = next(create_csv_reader(self.records[row_number - 1], self.delimiter))
        padding = max(self.column_count, column_index + 1) - len(cells)
        cells += [""] * padding
        cells[column_index] = cell
        self._set_cells(row_number, cells)

    def delete_column(self, column_index: int) -> None:
        for row_number, record in enumerate(self.records, 1):
            cells = next(create_csv_reader(record, self.delimiter))
            if column_index < len(cells):
                self._set_cells(row_number, cells[:column_index] + cells[column_index + 1 :])

    def _set_cells(self, row_number: int, cells: list[str]) -> None:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self.delimiter, lineterminator="\n").writerow(cells)
        self.records[row_number - 1] = buffer.getvalue()

    def get_text(self) -> str:
        return "".join(self.records)


def _find_tag_columns(table: TagTable) -> tuple[list[str], list[TextColumn]]:
    """Return the titles of the boolean columns, including those with only "?", and the columns of tag lists."""
    boolean_titles = [
        title for title, cells in table.columns.items() if title in table.boolean_titles or set(cells) - {""} == {"?"}
    ]
    list_columns = [column for column in find_text_columns(table) if column.is_list]
    if boolean_titles:
        list_columns = [column for column in list_columns if column.has_list_title]
    return boolean_titles, list_columns


def _append_shape_rows(document: _CsvDocument, table: TagTable, names: list[str]) -> dict[int, str]:
    """Append a row for each of `names` in which all tags are UNKNOWN, and return the names by row number."""
    # A blank would be read as LACKS in a list column, and in a boolean column without an explicit LACKS.
    boolean_titles, list_columns = _find_tag_columns(table)
    titles = [title for title in boolean_titles if LACKS not in map(parse_tag_value, table.columns[title])]
    titles += [column.title for column in list_columns]
    names_by_row = dict(enumerate(names, len(document.records) + 1))
    for row_number, name in names_by_row.items():
        document.insert_blank_row(row_number)
        shape_cell = format_shape_cell(name)
        document.set_cell(row_number, table.shape_column_index, shape_cell)
        for title in titles:
            document.set_cell(row_number, table.column_indices[title], "?")
    return names_by_row


def _add_column_title(document: _CsvDocument, table: TagTable, column_index: int, part: str, shape_title: str) -> None:
    """Write `part` into the header row, creating that row if the file has none."""
    if table.header_row_number is not None:
        document.set_cell(table.header_row_number, column_index, part)
        return
    document.insert_blank_row(1)
    document.set_cell(1, table.shape_column_index, "shape" if shape_title.isdecimal() else shape_title)
    for title, index in table.column_indices.items():
        document.set_cell(1, index, title)
    document.set_cell(1, column_index, part)
