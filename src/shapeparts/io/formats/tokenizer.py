"""The compiled tokenizer of all text formats: lines of numbers, each with an optional leading keyword."""

import codecs
from dataclasses import dataclass

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.jit import compile_kernel

_KEYWORD_BYTES = 8  # a keyword is packed into one int64
_LOWERCASE_BIT = 0x20
_MAX_EXPONENT = 308  # of float64
_MAX_WRITTEN_EXPONENT = 9999  # longer exponents saturate, to avoid integer overflow
_MANTISSA_LIMIT = 10**17  # further digits are dropped, to avoid integer overflow
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_EXPONENT + 1)
_NEWLINE, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _SLASH, _ZERO, _BACKSLASH, _E = b"\n\r #+-./0\\e"


@dataclass(frozen=True)
class TokenizedLines:
    """The L lines that are neither blank nor comments. Indexing selects lines, and shares `values`."""

    values: np.ndarray  # float64 tokens of the whole text, without the keywords; NaN where a token is not a number
    starts: np.ndarray  # (L,) index in `values` of each line's first value
    counts: np.ndarray  # (L,) value count of each line
    keywords: np.ndarray  # (L,) S8 leading word in lowercase, or empty
    linenos: np.ndarray  # (L,) one-based line numbers, for error messages

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: np.ndarray | slice) -> TokenizedLines:
        return TokenizedLines(
            self.values, self.starts[index], self.counts[index], self.keywords[index], self.linenos[index]
        )

    def validate_rows(self, is_valid: np.ndarray, expected_content: str) -> None:
        """Raise InputError for the first line at which the (L,) `is_valid` is false."""
        if not is_valid.all():
            raise InputError(f"line {self.linenos[np.argmin(is_valid)]} must contain {expected_content}")

    def extract_points(self) -> np.ndarray:
        """Return the first three values of each line, as an (L, 3) array."""
        self.validate_rows(self.counts >= 3, "three coordinates")
        points = self.values[self.starts[:, None] + np.arange(3)]
        if not np.isfinite(points).all():  # faster than the per-row reduction
            self.validate_rows(np.isfinite(points).all(1), "three finite coordinates")
        return points


def tokenize_lines(data: bytes) -> TokenizedLines:
    """Split `data` at whitespace. "#" starts a comment, and a trailing backslash continues a line."""
    values, line_table = _scan_tokens(np.frombuffer(data.removeprefix(codecs.BOM_UTF8), np.uint8))
    starts, packed_keywords, linenos = np.ascontiguousarray(line_table.T)
    counts = np.diff(starts, append=len(values))
    keywords = packed_keywords.astype("<i8").view("S8")
    return TokenizedLines(values, starts, counts, keywords, linenos)


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """Return the concatenation of `start + step * arange(count)` for each pair of `starts` and `counts`."""
    output_offsets = np.cumsum(counts) - counts
    return np.repeat(starts - step * output_offsets, counts) + step * np.arange(counts.sum())


@compile_kernel(inline="always")
def _parse_number(text: np.ndarray, start: int, end: int) -> float:
    """Parse `text[start:end]`, or return NaN. Anything after a slash is ignored, as in OBJ's "1/2/3"."""
    is_negative = text[start] == _MINUS
    i = start + 1 if is_negative or text[start] == _PLUS else start
    mantissa = 0
    exponent = 0
    digit_count = 0
    in_fraction = False
    while i < end:
        digit = int(np.int64(text[i])) - _ZERO
        if 0 <= digit <= 9:
            digit_count += 1
            if mantissa < _MANTISSA_LIMIT:
                mantissa = mantissa * 10 + digit
                if in_fraction:
                    exponent -= 1
            elif not in_fraction:
                exponent += 1
        elif text[i] == _POINT and not in_fraction:
            in_fraction = True
        else:
            break
        i += 1
    if i + 1 < end and text[i] | _LOWERCASE_BIT == _E:
        i += 1
        exponent_sign = -1 if text[i] == _MINUS else 1
        if text[i] == _MINUS or text[i] == _PLUS:
            i += 1
        written_exponent = 0
        while i < end and _ZERO <= text[i] <= _ZERO + 9:
            written_exponent = min(written_exponent * 10 + text[i] - _ZERO, _MAX_WRITTEN_EXPONENT)
            i += 1
        exponent += exponent_sign * written_exponent
    if digit_count == 0 or (i < end and text[i] != _SLASH) or exponent > _MAX_EXPONENT:
        return np.nan
    if exponent >= 0:
        magnitude = mantissa * _POWERS_OF_TEN[exponent]
    else:
        magnitude = mantissa / _POWERS_OF_TEN[min(-exponent, _MAX_EXPONENT)]
    return -magnitude if is_negative else magnitude


@compile_kernel(nogil=True)
def _scan_tokens(text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and an (L, 3) table of each line's first value index, packed keyword and line number."""
    size = len(text)
    # Upper bounds for the allocations, counted without branches so that the loop is vectorized.
    max_token_count = 1
    max_line_count = 1
    for i in range(1, size):
        max_token_count += (text[i] > _SPACE) & (text[i - 1] <= _SPACE)
        max_line_count += (text[i] == _NEWLINE) | (text[i] == _RETURN)
    values = np.empty(max_token_count)
    line_table = np.empty((min(max_token_count, max_line_count), 3), np.int64)

    i = 0
    value_count = 0
    line_count = 0
    line_number = 1
    at_line_start = True
    is_continued = False
    while i < size:
        if text[i] <= _SPACE:
            if text[i] == _NEWLINE or (text[i] == _RETURN and (i + 1 == size or text[i + 1] != _NEWLINE)):
                line_number += 1
                at_line_start = at_line_start or not is_continued
                is_continued = False
            i += 1
        elif text[i] == _HASH:
            while i < size and text[i] != _NEWLINE and text[i] != _RETURN:
                i += 1
        else:
            start = i
            while i < size and text[i] > _SPACE and text[i] != _HASH:
                i += 1
            is_continued = i == start + 1 and text[start] == _BACKSLASH
            if is_continued:
                continue
            value = _parse_number(text, start, i)
            keyword = 0
            if at_line_start:
                if np.isnan(value):
                    for j in range(min(i - start, _KEYWORD_BYTES)):
                        keyword |= int(np.int64(text[start + j] | _LOWERCASE_BIT)) << (8 * j)
                line_table[line_count, 0] = value_count
                line_table[line_count, 1] = keyword
                line_table[line_count, 2] = line_number
                line_count += 1
                at_line_start = False
            if keyword == 0:
                values[value_count] = value
                value_count += 1
    return values[:value_count], line_table[:line_count]
