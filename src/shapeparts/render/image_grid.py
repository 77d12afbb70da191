"""Captioned image grids, and image encoding."""

import io
import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shapeparts.core.colors import get_part_colors

# Sizes are in pixels.
TILE_SIZE = 200
CAPTION_HEIGHT = 36
LEGEND_HEIGHT = 40
LINE_HEIGHT = 16
FONT_SIZE = 12
STACK_GAP = 16
MAX_TEXT_LENGTH = 80  # characters


class Tile(NamedTuple):
    """A square image, and the two lines of text below it."""

    image: Image.Image
    name: str = ""
    caption: str = ""


def render_image_grid(tiles: Sequence[Tile], part_indices: Mapping[str, int], column_count: int = 8) -> Image.Image:
    """Lay out equally sized `tiles` in rows, below a legend of the part names in `part_indices`."""
    column_count = min(column_count, len(tiles))
    row_count = math.ceil(len(tiles) / column_count)
    tile_size = tiles[0].image.width
    row_height = tile_size + CAPTION_HEIGHT
    grid = Image.new("RGB", (column_count * tile_size, LEGEND_HEIGHT + row_count * row_height), "white")
    draw = ImageDraw.Draw(grid)
    font = _load_font()
    _draw_legend(draw, font, part_indices)
    for tile_index, tile in enumerate(tiles):
        row, column = divmod(tile_index, column_count)
        left = column * tile_size
        top = LEGEND_HEIGHT + row * row_height
        grid.paste(tile.image, (left, top))
        for line_index, (text, color) in enumerate([(tile.name, "#222222"), (tile.caption, "#666666")]):
            position = (left + tile_size / 2, top + tile_size - 2 + LINE_HEIGHT * line_index)
            draw.text(position, _truncate_text(text, font, tile_size - 10), color, font, anchor="ma")
    return grid


def stack_images(upper: Image.Image, lower: Image.Image) -> Image.Image:
    """Return `upper` above `lower`, centered horizontally and separated by a line."""
    width = max(upper.width, lower.width)
    lower_top = upper.height + STACK_GAP
    stack = Image.new("RGB", (width, lower_top + lower.height), "white")
    stack.paste(upper, ((width - upper.width) // 2, 0))
    stack.paste(lower, ((width - lower.width) // 2, lower_top))
    ImageDraw.Draw(stack).line((0, upper.height, width, upper.height), "#dddddd")
    return stack


def encode_png(image: Image.Image) -> bytes:
    """Encode `image` as PNG, favoring speed over file size."""
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=2)
    return buffer.getvalue()


def encode_jpeg(image: Image.Image) -> bytes:
    """Encode `image` as JPEG, without the chroma subsampling that would blur part boundaries."""
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=92, subsampling=0)
    return buffer.getvalue()


def _draw_legend(draw: ImageDraw.ImageDraw, font: ImageFont.FreeTypeFont, part_indices: Mapping[str, int]) -> None:
    """Draw a color swatch and a name for each part, along the top of the image."""
    colors = get_part_colors(np.array(list(part_indices.values()), int)).tolist()
    left = 12.0
    for part, color in zip(part_indices, colors, strict=True):
        draw.rounded_rectangle((left, 13, left + 14, 27), 3, tuple(color))
        draw.text((left + 20, LEGEND_HEIGHT // 2), _collapse_whitespace(part), "black", font, anchor="lm")
        left += 40 + font.getlength(part)


def _load_font() -> ImageFont.FreeTypeFont:
    """Load Matplotlib's DejaVu Sans without importing Matplotlib. Pillow's default font lacks accented letters."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", FONT_SIZE)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _truncate_text(text: str, font: ImageFont.FreeTypeFont, max_width: int) -> str:
    """Return `text` on one line of at most `max_width` pixels, with an ellipsis if it is too wide."""
    text = _collapse_whitespace(text)[:MAX_TEXT_LENGTH]
    while font.getlength(text) > max_width:
        text = text[:-2] + "…"
    return text
