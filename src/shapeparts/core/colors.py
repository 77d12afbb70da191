"""The part color palette, shared by all output files and images."""

import numpy as np

BACKGROUND_COLOR = (196, 199, 204)
# The first seven are the colorblind-safe Okabe-Ito palette.
_HEX_COLORS = ["d55e00", "0072b2", "009e73", "e69f00", "cc79a7", "56b4e9", "f0e442", "6f4c9b", "8c564b", "7fb800"]
_PALETTE = np.array([list(bytes.fromhex(hex_color)) for hex_color in _HEX_COLORS])
_CYCLE_BRIGHTNESS = np.array([1, 0.55, 0.78])


def get_part_colors(labels: np.ndarray) -> np.ndarray:
    """Return (N, 3) uint8 sRGB colors for (N,) part indices, and `BACKGROUND_COLOR` for -1.

    The palette repeats every ten parts, at a different brightness.
    """
    part_indices = np.arange(labels.max(initial=0) + 1)
    cycles, palette_indices = np.divmod(part_indices, len(_PALETTE))
    brightness = _CYCLE_BRIGHTNESS[cycles % len(_CYCLE_BRIGHTNESS), None]
    # The background is the last row, which label -1 selects.
    lookup_table = np.vstack([_PALETTE[palette_indices] * brightness, BACKGROUND_COLOR]).astype(np.uint8)
    return lookup_table.take(labels, axis=0)
