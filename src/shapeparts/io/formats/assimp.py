"""FBX and COLLADA, read by Assimp. Polygons are triangulated, and the triangles are in scene order.

Assimp runs in a subprocess, so that a crash fails only the file that caused it.
"""

import io
import struct
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.io.formats.mesh import build_shape

TIMEOUT_SECONDS = 300
SIGNATURE_SEARCH_BYTES = 4096
MAX_ERROR_LENGTH = 300
_SCRIPT_PATH = Path(__file__).with_name("assimp_subprocess.py")
_INSTANCE_HEADER = struct.Struct("3q")


def read_fbx_or_collada(path: Path) -> Shape:
    """Return all mesh instances of the scene as one triangle mesh."""
    _validate_signature(path)
    return _decode_mesh_instances(_run_assimp(path))


def _validate_signature(path: Path) -> None:
    """Reject other formats: Assimp would fall back to its other importers, which open external files."""
    with path.open("rb") as file:
        prefix = file.read(SIGNATURE_SEARCH_BYTES).replace(b"\0", b"")  # UTF-16 text has null bytes
    if b"FBX" not in prefix and b"<COLLADA" not in prefix:
        raise InputError("it has neither an FBX nor a COLLADA signature")


def _run_assimp(path: Path) -> bytes:
    """Return the stdout of assimp_subprocess.py, whose docstring gives the layout."""
    command = sys.executable, "-P", _SCRIPT_PATH, path.absolute()
    try:
        process = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"Assimp timed out after {TIMEOUT_SECONDS} s") from None
    if process.returncode:
        stderr = process.stderr.decode(errors="replace")
        cause = stderr.rpartition("':")[2].strip().rstrip(".")  # the text after the quoted path
        raise InputError(cause[-MAX_ERROR_LENGTH:] or "Assimp returned no mesh")
    return process.stdout


def _decode_mesh_instances(data: bytes) -> Shape:
    stream = io.BytesIO(data)
    vertex_blocks = [np.empty((0, 3))]
    corner_blocks = [np.empty(0, int)]
    vertex_count = 0
    while header := stream.read(_INSTANCE_HEADER.size):
        transform_bytes, vertex_bytes, index_bytes = _INSTANCE_HEADER.unpack(header)
        node_transforms = np.frombuffer(stream.read(transform_bytes), np.float64).reshape(-1, 4, 4)
        vertices = np.frombuffer(stream.read(vertex_bytes), np.float32).reshape(-1, 3)
        indices = np.frombuffer(stream.read(index_bytes), np.uint32)
        transform = reduce(np.matmul, node_transforms, np.eye(4))
        vertex_blocks.append(vertices @ transform[:3, :3].T + transform[:3, 3])
        corner_blocks.append(vertex_count + indices.astype(int))
        vertex_count += len(vertices)
    corners = np.concatenate(corner_blocks)
    return build_shape(np.concatenate(vertex_blocks), corners, np.full(len(corners) // 3, 3))
