"""Part names, which are compared in a normalized form, and their indices."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from shapeparts.core.errors import InputError

_PADDED_DIGIT_COUNT = 20
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]\d+)?")
_MAX_EXACT_INTEGER = 2**53


def normalize_part_name(name: str) -> str:
    """Return a key that ignores case, Unicode normalization, whitespace, and the notation of an integer (1, 1.0)."""
    key = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    if _NUMBER_PATTERN.fullmatch(key):
        number = float(key)
        if number.is_integer() and abs(number) < _MAX_EXACT_INTEGER:
            return str(int(number))
    return key


def find_part_index(parts: Sequence[str], name: str) -> int | None:
    """Return the index of `name` in `parts`, or None. An exact match comes first: a model may have both 1 and 1.0."""
    if name in parts:
        return parts.index(name)
    key = normalize_part_name(name)
    return next((i for i, part in enumerate(parts) if normalize_part_name(part) == key), None)


def select_part_spellings(names: Iterable[str]) -> dict[str, str]:
    """Return one spelling for each normalized name: the shortest, and in lowercase if that occurs."""
    ordered_names = sorted(names, key=lambda name: (-len(name), name))
    return {normalize_part_name(name): name for name in ordered_names}


def get_background_name(parts: tuple[str, ...]) -> str:
    """Return the name that output files use for the background: "other", with underscores if a part has that name."""
    folded_names = {part.casefold() for part in parts}
    name = "other"
    while name in folded_names:
        name += "_"
    return name


def get_part_index(parts: Sequence[str], part: str | None) -> int:
    """Return the index of `part` in `parts`, ignoring case. `part` may be None if there is only one."""
    if part is None:
        if len(parts) == 1:
            return 0
        raise InputError(f"Choose a part with --part. The model's parts are {', '.join(parts)}.")
    index = find_part_index(parts, part)
    if index is None:
        raise InputError(f"The model has no part {part!r}. Its parts are {', '.join(parts)}.")
    return index


def sort_part_names(names: set[str]) -> tuple[str, ...]:
    """Return `names` in natural order ("2" before "10"), with one spelling of each part."""
    spellings = select_part_spellings(names)
    return tuple(spellings[key] for key in sorted(spellings, key=_pad_integers))


def _pad_integers(name: str) -> str:
    """Zero-pad each run of digits in `name`, so that lexicographic order is numeric order."""
    return re.sub(r"\d+", lambda match: match[0].zfill(_PADDED_DIGIT_COUNT), name)
