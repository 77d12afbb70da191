"""The PNG and JSON files that a retrieval command writes."""

import json
from collections.abc import Mapping
from pathlib import Path

from shapeparts.core.errors import InputError
from shapeparts.io.collection import PathLike
from shapeparts.io.files import validate_png_path
from shapeparts.runtime.atomic_write import write_atomically

JSON_PREFIX = b'{\n "shapeparts"'  # identifies an earlier report, which may be overwritten


class Report:
    """A PNG file and a JSON file with the same stem. Construct it before the work starts, to validate both paths."""

    def __init__(self, image_path: PathLike) -> None:
        self.image_path = Path(image_path)
        validate_png_path(self.image_path)
        self.json_path = self.image_path.with_suffix(".json")
        if self.json_path.exists() and not self.json_path.read_bytes().startswith(JSON_PREFIX):
            raise InputError(
                f"{self.json_path} would be overwritten, and is not a shapeparts report. Specify another output name."
            )

    def write_files(self, report_type: str, png_bytes: bytes, fields: Mapping[str, object]) -> None:
        json_text = json.dumps({"shapeparts": report_type, **fields}, indent=1) + "\n"
        write_atomically(self.json_path, json_text.encode())
        write_atomically(self.image_path, png_bytes)
