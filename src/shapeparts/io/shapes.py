"""Loading and validation of a shape file in any supported format."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import MAX_ELEMENTS, Shape, compute_triangle_areas
from shapeparts.io.files import MAX_FILE_BYTES
from shapeparts.io.formats import assimp, binvox, gltf, las, obj, off, ply, stl, xyz
from shapeparts.io.formats.extras import get_missing_extra_command
from shapeparts.io.formats.gltf_document import list_external_buffers
from shapeparts.io.formats.number_formatting import MAX_MAGNITUDE

_BYTES_READERS: dict[str, Callable[[bytes], Shape]] = {
    ".obj": obj.read_obj,
    ".off": off.read_off,
    ".ply": ply.read_ply,
    ".stl": stl.read_stl,
    ".xyz": xyz.read_xyz,
    ".pts": xyz.read_xyz,
    ".binvox": binvox.read_binvox,
}
_PATH_READERS: dict[str, Callable[[Path], Shape]] = {
    ".glb": gltf.read_gltf,
    ".gltf": gltf.read_gltf,
    ".fbx": assimp.read_fbx_or_collada,
    ".dae": assimp.read_fbx_or_collada,
    ".las": las.read_las,
    ".laz": las.read_las,
}
SHAPE_SUFFIXES = (*_BYTES_READERS, *_PATH_READERS)
_MIN_EXTENT = 1e-60  # surface area of a mesh, or bounding box length of a point cloud
_QUICK_CHECK_COUNT = 64  # triangles or points, which nearly always suffice to show a nonzero extent


def load_shape(path: str | PathLike[str], *, name: str | None = None) -> Shape:
    """Load a mesh, point cloud or voxel file, preserving its element order. `name` defaults to the file's stem."""
    path = Path(path)
    try:
        shape = _read_shape(path)
        _validate_shape(shape)
    except InputError as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    return replace(shape, name=name or path.stem, path=path)


def _read_shape(path: Path) -> Shape:
    suffix = path.suffix.lower()
    if suffix not in SHAPE_SUFFIXES:
        raise InputError(f"the suffix {suffix!r} is not supported; convert it to one of {', '.join(SHAPE_SUFFIXES)}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"its size exceeds the limit of {MAX_FILE_BYTES >> 30} GiB")
    if install_command := get_missing_extra_command(suffix):
        raise InputError(f"{suffix} files require an extra. In the project directory, run {install_command}")
    if suffix in _PATH_READERS:
        return _PATH_READERS[suffix](path)
    return _BYTES_READERS[suffix](path.read_bytes())


def _validate_shape(shape: Shape) -> None:
    if not 0 < len(shape) <= MAX_ELEMENTS:
        raise InputError(f"it has {len(shape):,} faces or points, but must have 1 to {MAX_ELEMENTS:,}")
    if not -MAX_MAGNITUDE < shape.vertices.min() <= shape.vertices.max() < MAX_MAGNITUDE:
        raise InputError(f"coordinates must be finite, with a magnitude below {MAX_MAGNITUDE:g}")
    if not (_has_extent(shape, slice(_QUICK_CHECK_COUNT)) or _has_extent(shape, slice(None))):
        raise InputError("it has no surface: all faces have zero area, or all points coincide")


def _has_extent(shape: Shape, rows: slice) -> bool:
    if shape.faces:
        return compute_triangle_areas(shape.vertices, shape.faces.triangles[rows]).sum() > _MIN_EXTENT
    return np.ptp(shape.vertices[rows], axis=0).max() > _MIN_EXTENT


def get_file_signature(path: Path) -> str:
    """Return a string that changes when the file or its external glTF buffers change, or "" if one is unreadable."""
    with suppress(OSError, ValueError, AttributeError, TypeError, RecursionError):  # load_shape reports the cause
        buffer_paths = list_external_buffers(path) if path.suffix.lower() == ".gltf" else []
        file_stats = [file.stat() for file in (path, *buffer_paths)]
        return " ".join(f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}" for stat in file_stats)
    return ""


def validate_worker_access(path: Path, file_signature: str) -> None:
    """Raise InputError if the file had a signature, but its directory is missing or empty here, as if unmounted."""
    if file_signature and not path.exists() and not any(path.parent.glob("*")):
        raise InputError(f"A worker cannot see {path.parent}. Mount it at the same path on every worker.")
