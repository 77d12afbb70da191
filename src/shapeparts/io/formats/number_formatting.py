"""A compiled formatter for lines of numbers, which is faster than Python's string formatting."""

import numpy as np

from shapeparts.core.jit import compile_kernel

SIGNIFICANT_DIGITS = 15  # the precision that a round trip from decimal text through float64 always preserves
MAX_DECIMALS = 30
MAX_MAGNITUDE = 1e30
_MAX_VALUE_BYTES = MAX_DECIMALS + len(" -0.")
_MAX_EXACT_EXPONENT = 22  # higher powers of ten are not exact in float64
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_EXACT_EXPONENT + 1)
_NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\n -.0"


@compile_kernel(nogil=True)
def format_number_lines(keyword: int, values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Format L lines, each with the ASCII character `keyword` and the next `counts[line]` of `values`.

    Return the uint8 text and the (L + 1,) byte offsets of the line boundaries.
    """
    text = np.empty(2 * len(counts) + _MAX_VALUE_BYTES * len(values), np.uint8)
    line_offsets = np.zeros(len(counts) + 1, np.int64)
    position = 0
    value_index = 0
    for line in range(len(counts)):
        text[position] = keyword
        position += 1
        for _ in range(counts[line]):
            value = values[value_index]
            value_index += 1
            text[position] = _SPACE
            # Always written, and overwritten if the value is not negative: this avoids an unpredictable branch.
            text[position + 1] = _MINUS
            position += 2 if value < 0 else 1
            position = _write_magnitude(text, position, abs(float(value)))
        text[position] = _NEWLINE
        position += 1
        line_offsets[line + 1] = position
    return text[:position], line_offsets


@compile_kernel(forceinline=True, no_cpython_wrapper=True)
def _write_magnitude(text: np.ndarray, start: int, magnitude: float) -> int:
    """Write the non-negative `magnitude` in positional notation at `text[start]`, and return the end offset."""
    if not magnitude < MAX_MAGNITUDE:
        raise ValueError("coordinates must be finite, with a magnitude below 1e30")
    # magnitude = significand / 10**decimals
    if magnitude < 10.0**SIGNIFICANT_DIGITS and magnitude == int(magnitude):
        significand = np.uint64(magnitude)
        decimals = 0
    else:
        decimals = min(MAX_DECIMALS, SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(magnitude))))
        if decimals < 0:
            scaled = magnitude / _POWERS_OF_TEN[-decimals]
        else:
            scaled = magnitude * _POWERS_OF_TEN[min(decimals, _MAX_EXACT_EXPONENT)]
        significand = np.uint64(scaled * _POWERS_OF_TEN[max(0, decimals - _MAX_EXACT_EXPONENT)] + 0.5)
    base = np.uint64(10)
    while decimals > 0 and significand % base == 0:
        significand //= base
        decimals -= 1

    # Digits are written least significant first, then reversed. Negative digit indices are an integer's trailing zeros.
    position = start
    digit_index = min(0, decimals)
    while significand or digit_index <= max(0, decimals):
        if digit_index == decimals > 0:
            text[position] = _POINT
            position += 1
        if digit_index >= 0:
            text[position] = _ZERO + np.int64(significand % base)
            significand //= base
        else:
            text[position] = _ZERO
        position += 1
        digit_index += 1
    for i in range((position - start) // 2):
        character = text[start + i]
        text[start + i] = text[position - 1 - i]
        text[position - 1 - i] = character
    return position
