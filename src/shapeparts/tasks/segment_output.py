"""The files that `segment` writes for each shape."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

from shapeparts.core.errors import InputError, format_list
from shapeparts.core.parts import get_background_name
from shapeparts.inference.export import FORMATS, MESH_FORMATS, SegmentationEncoder
from shapeparts.inference.segmentation import BACKGROUND, Segmentation
from shapeparts.io.field_files import FIELD_FILE_SUFFIXES, get_field_file_suffix
from shapeparts.io.output_directory import StagedFile, StagingDirectory

RESERVED_CHARACTERS = '%/\\:*?"<>|'  # invalid in Windows file names, and the escape character


class ResultFile(NamedTuple):
    relative_path: str
    file_format: str
    part_index: int | None  # None for the whole shape


class OutputLayout:
    """The formats of each shape's files, and of its parts' files."""

    def __init__(self, parts: tuple[str, ...], formats: str | Sequence[str], split: bool) -> None:
        requested_formats = _parse_formats(formats)
        # binvox has no colors, so it is always written per part.
        splittable_formats = (*MESH_FORMATS, "binvox") if split else ("binvox",)
        self.shape_formats = [name for name in requested_formats if name != "binvox"]
        self.part_formats = [name for name in requested_formats if name in splittable_formats]
        if split and not self.part_formats:
            self.part_formats = ["ply"]
        part_indices = {get_background_name(parts): BACKGROUND} | {part: i for i, part in enumerate(parts)}
        self._part_indices_by_stem = {_escape_file_name(part): i for part, i in part_indices.items()}

    def list_files(self, shape_name: str, field_suffixes: Sequence[str] = FIELD_FILE_SUFFIXES) -> Iterator[ResultFile]:
        """Yield each file that a shape may get, except material files."""
        for file_format in self.shape_formats:
            for suffix in field_suffixes if file_format == "fields" else [f".{file_format}"]:
                yield ResultFile(shape_name + suffix, file_format, None)
        for file_format in self.part_formats:
            for stem, part_index in self._part_indices_by_stem.items():
                yield ResultFile(f"{shape_name}.parts/{stem}.{file_format}", file_format, part_index)

    def stage_files(self, staging_directory: StagingDirectory, segmentation: Segmentation) -> list[StagedFile]:
        """Stage the files of the whole shape, and of each part that it has."""
        encoder = SegmentationEncoder(segmentation)
        staged_files = {}  # by path, because files may share a texture
        field_suffixes = [get_field_file_suffix(segmentation.shape)] if "fields" in self.shape_formats else []
        for file in self.list_files(segmentation.shape.name, field_suffixes):
            if file.part_index is None or encoder.has_elements(file.part_index):
                for relative_path, content in encoder.encode_files(*file).items():
                    staged_files[relative_path] = staging_directory.write_file(relative_path, [content])
        return list(staged_files.values())


def _parse_formats(formats: str | Sequence[str]) -> list[str]:
    """Return the distinct format names in a sequence or a comma-separated list."""
    words = formats.split(",") if isinstance(formats, str) else formats
    names = [word.strip().lstrip(".").lower() for word in words]
    distinct_names = list(dict.fromkeys(filter(None, names)))
    if unknown_names := [name for name in distinct_names if name not in FORMATS]:
        raise InputError(f"There is no format {format_list(unknown_names)}. The formats are {', '.join(FORMATS)}.")
    return distinct_names


def _escape_file_name(name: str) -> str:
    """Percent-encode the characters of `name` that a file name cannot contain."""
    return "".join(
        quote(character, safe="") if character in RESERVED_CHARACTERS or not character.isprintable() else character
        for character in name
    )
