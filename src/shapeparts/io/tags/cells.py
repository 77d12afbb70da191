"""Parsing the cells of a tag table as HAS, LACKS or UNKNOWN."""

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN

NUMERIC_VALUES = {1.0: HAS, 0.0: LACKS}
KEYWORD_VALUES = (
    dict.fromkeys(["yes", "y", "true", "x", "has", "✓", "✔"], HAS)
    | dict.fromkeys(["no", "n", "false", "lacks", "✗", "✘"], LACKS)
    | dict.fromkeys(["", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"], UNKNOWN)
)


def parse_number(cell: str) -> float | None:
    """Return the number in `cell`, which may have a decimal comma, or None."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def parse_tag_value(cell: str) -> int | None:
    """Return HAS, LACKS or UNKNOWN, or None if `cell` is not a tag value."""
    number = parse_number(cell)
    if number in NUMERIC_VALUES:
        return NUMERIC_VALUES[number]
    return KEYWORD_VALUES.get(cell.casefold())


def is_boolean_column(cells: list[str]) -> bool:
    """Return whether over half of the cells that are not UNKNOWN are HAS or LACKS."""
    is_boolean = [value is not None for value in map(parse_tag_value, cells) if value != UNKNOWN]
    return 2 * sum(is_boolean) > len(is_boolean)
