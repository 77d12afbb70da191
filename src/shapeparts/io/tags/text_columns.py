"""Tags in text columns: lists such as "armrest; wheels", and words in free-text descriptions."""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.io.tags.cells import is_boolean_column
from shapeparts.io.tags.table import TagTable

LIST_SEPARATOR_PATTERN = r"[;,|\n]|(?<!\S)#"
WORD_PATTERN = r"[^\W\d_]{3,}"
NEGATION_PATTERN = r"no|not|non|without|lacks?|lacking|w/o"
STOP_WORDS = {
    *("and", "are", "for", "from", "has", "have", "its", "that", "the", "this", "very", "which", "with"),
    *("not", "non", "without", "lacking"),
}
MAX_LIST_ITEM_WORDS = 2
MIN_ROWS_PER_CLASS = 2  # a usable tag needs this many positive rows, and this many negative rows


@dataclass(frozen=True)
class TextColumn:
    """A column of tag lists or of descriptions."""

    title: str
    cells: list[str]

    @cached_property
    def row_items(self) -> list[set[str]]:
        """The normalized items of each cell, parsed as a list."""
        return [_parse_list_items(cell) for cell in self.cells]

    @cached_property
    def is_list(self) -> bool:
        """Whether over half of the items are short and occur in several rows."""
        counts = Counter(item for items in self.row_items for item in items)
        tag_count = sum(
            count for item, count in counts.items() if count > 1 and len(item.split()) <= MAX_LIST_ITEM_WORDS
        )
        return 2 * tag_count > counts.total()

    def count_frequent_terms(self) -> dict[str, int]:
        """Return the row count of each list item or word that is usable as a tag, in descending order."""
        row_terms = self.row_items if self.is_list else map(_extract_words, self.cells)
        counts = Counter(term for terms in row_terms for term in sorted(terms))
        max_count = len(self.cells) - MIN_ROWS_PER_CLASS
        return {term: count for term, count in counts.most_common() if MIN_ROWS_PER_CLASS <= count <= max_count}

    def match_tag(self, tag: str, unmentioned_value: int) -> np.ndarray:
        """Return (R,) HAS, LACKS or UNKNOWN for `tag`.

        A list that omits the tag gives LACKS. A description that omits it gives `unmentioned_value`.
        """
        tag = _collapse_whitespace(tag.casefold())
        if self.is_list:
            values = [HAS if tag in items else LACKS for items in self.row_items]
            return np.where([cell == "?" for cell in self.cells], UNKNOWN, values)
        stem = re.escape(tag.removesuffix("s"))
        mention = rf"\b{stem}(e?s)?\b"
        negated_mention = rf"\b({NEGATION_PATTERN})[ -](\w+ )?((or|nor) )?{mention}|{mention}-(less|free)"

        def classify_description(cell: str) -> int:
            description = _collapse_whitespace(cell.casefold())
            if re.search(negated_mention, description):
                return LACKS
            if re.search(mention, description):
                return HAS
            return unmentioned_value if re.search(r"\w", description) else UNKNOWN

        return np.array([classify_description(cell) for cell in self.cells])


def find_text_columns(table: TagTable, excluded_titles: Container[str] = ()) -> list[TextColumn]:
    """Return the non-empty, non-boolean columns whose case-folded titles are not in `excluded_titles`."""
    text_columns: list[TextColumn] = []
    for title, cells in table.columns.items():
        if is_boolean_column(cells) or title.casefold() in excluded_titles or not any(cells):
            continue
        if text_columns and title in table.generated_titles:
            # An unquoted list that contains the delimiter overflows into untitled columns.
            previous = text_columns[-1]
            merged = [f"{head};{tail}" if tail else head for head, tail in zip(previous.cells, cells, strict=True)]
            text_columns[-1] = TextColumn(previous.title, merged)
        else:
            text_columns.append(TextColumn(title, cells))
    return text_columns


def _parse_list_items(cell: str) -> set[str]:
    items = re.split(LIST_SEPARATOR_PATTERN, cell.casefold())
    return {_collapse_whitespace(item.strip("[]'\" ")) for item in items} - {"", "?"}


def _extract_words(cell: str) -> set[str]:
    return set(re.findall(WORD_PATTERN, cell.casefold())) - STOP_WORDS


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
