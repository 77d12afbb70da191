"""The model container: a safetensors file whose metadata holds the settings and a format version as JSON."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from shapeparts.core.errors import InputError

FORMAT = 2  # the format version that is written
METADATA_KEY = "shapeparts"
HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header
SIGNATURE_SEARCH_BYTES = 4096


def encode_model(settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> bytes:
    metadata = {METADATA_KEY: json.dumps({"format": FORMAT} | settings)}
    return safetensors.numpy.save(arrays, metadata)


def decode_model(content: bytes, path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the settings and the writable arrays in `content`. `path` is used only in error messages."""
    try:
        arrays = {name: array.copy() for name, array in safetensors.numpy.load(content).items()}
        header_length = int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
        header = json.loads(content[HEADER_LENGTH_BYTES : HEADER_LENGTH_BYTES + header_length])
        settings = json.loads(header["__metadata__"][METADATA_KEY])
        version = settings.pop("format")
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a shapeparts model, or is damaged.") from error
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, from a later shapeparts; this one reads up to format {FORMAT}. "
            "Upgrade shapeparts to open it."
        )
    if version == 1:
        settings["bearings"] = None  # format 1 has no canonical frame
    return settings, arrays


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return decode_model(read_model_bytes(path), path)


def read_model_bytes(path: Path) -> bytes:
    """Return the content of a model file, or no bytes for a file of another type, which may be large."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Create one with `shapeparts train`.")
    return path.read_bytes() if _has_model_signature(path) else b""


def check_replaceable(path: Path) -> None:
    """Raise InputError if `path` is not writable, or is a non-empty file other than a model."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Specify a file name for the model, such as {path / 'parts.model'}.")
    if path.exists() and path.stat().st_size and not _has_model_signature(path):
        raise InputError(f"{path} is not a model, so it will not be overwritten. Specify a different path.")
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(f"{path} cannot be written: {ancestor} is not a writable directory.")


def _has_model_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"{METADATA_KEY}"'.encode() in file.read(SIGNATURE_SEARCH_BYTES)
