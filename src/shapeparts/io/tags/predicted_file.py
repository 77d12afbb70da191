"""The tags file that holds predicted tags. Its header has a checksum, so that an edited one is never replaced."""

import csv
import io
import re
import zlib
from os import PathLike
from pathlib import Path

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.io.files import format_shape_cell
from shapeparts.io.overwrite_guard import OutputFile
from shapeparts.io.tags.reader import ShapeTags

CELLS = {HAS: "1", LACKS: "0", UNKNOWN: "?"}
SOURCE_CELL = "model-labelled"
STAMP_PATTERN = re.compile(rb" \(crc32=([0-9a-f]{8})\)(?=\r\n)")


class PredictedTagsFile(OutputFile):
    def __init__(self, path: str | PathLike[str], *, force: bool) -> None:
        super().__init__(path, _is_unmodified, force=force)

    def write_tags(self, tags: ShapeTags) -> None:
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        writer.writerow(["shape", *tags.parts, "source of tags"])
        for name, values in tags.values_by_name.items():
            shape_cell = format_shape_cell(name)
            writer.writerow([shape_cell, *(CELLS[value] for value in values), SOURCE_CELL])
        content = buffer.getvalue().encode("utf-8-sig", "replace")  # Excel needs the byte order mark
        self.write_bytes(content.replace(b"\r\n", b" (crc32=%08x)\r\n" % zlib.crc32(content), 1))


def _is_unmodified(path: Path) -> bool:
    content = path.read_bytes()
    stamp = STAMP_PATTERN.search(content)
    return bool(stamp and int(stamp[1], 16) == zlib.crc32(STAMP_PATTERN.sub(b"", content, 1)))
