"""PLY meshes and point clouds. trimesh is not used, because it triangulates polygons and loses their face indices."""

import re

import numpy as np

from shapeparts.core.colors import get_part_colors
from shapeparts.core.errors import InputError
from shapeparts.core.jit import compile_kernel
from shapeparts.core.shape import Shape
from shapeparts.geometry.voxelization import compute_bounds
from shapeparts.io.formats.mesh import build_shape, split_vertices_by_label
from shapeparts.io.formats.ply_parser import DTYPE_CODES, PlyBodyReader, parse_header

# Coordinates above this multiple of the shape's extent are written as float64: float32 would displace the points of a
# georeferenced scan.
MAX_FLOAT32_OFFSET_RATIO = 100


def read_ply(data: bytes) -> Shape:
    """Return the faces in file order, or the vertices as a point cloud if there are no faces."""
    header_end = re.search(rb"end_header[ \t]*\r?\n", data)
    if not header_end:
        raise InputError("it has no PLY header")
    encoding, elements = parse_header(data[: header_end.start()].decode("latin-1"))
    reader = PlyBodyReader(data, header_end.end(), encoding)
    vertices = np.empty((0, 3))
    corners = np.empty(0)
    face_sizes = np.empty(0)
    for element in elements:
        index_properties = [name for name in ("vertex_indices", "vertex_index") if name in element.dtypes]
        if element.name == "vertex" and all(element.prefix_sizes.get(axis) == 0 for axis in "xyz"):
            columns = [values.reshape(-1, 1) for values, _ in reader.read_element(element, ["x", "y", "z"])]
            vertices = np.concatenate(columns, 1, dtype=float)
        elif element.name == "face" and index_properties:
            [(corners, face_sizes)] = reader.read_element(element, index_properties[:1])
        elif element.name in ("face", "tristrips") and element.row_count:
            raise InputError(f"faces must be a 'face' element with a vertex_indices list, got {element.name!r}")
        else:
            reader.read_element(element, [])
    return build_shape(vertices, corners.ravel(), face_sizes)


def encode_ply(shape: Shape, labels: np.ndarray) -> bytes:
    """Encode binary PLY with a color and a label per vertex, from (N,) element `labels`. Polygons are preserved."""
    if not shape.faces:
        return _join_elements([_encode_vertex_element(shape.vertices, labels)])
    source_vertices, vertex_labels, corners = split_vertices_by_label(shape.faces.corners, labels, shape.faces.sizes)
    vertex_element = _encode_vertex_element(shape.vertices.take(source_vertices, 0), vertex_labels)
    return _join_elements([vertex_element, _encode_face_element(corners, shape.faces.sizes)])


def _join_elements(elements: list[tuple[list[str], np.ndarray]]) -> bytes:
    """Return the file, given the header lines and the data of each element."""
    declarations = [line for header_lines, _ in elements for line in header_lines]
    header = "\n".join(["ply", "format binary_little_endian 1.0", *declarations, "end_header\n"])
    return b"".join([header.encode(), *(rows.data for _, rows in elements)])


def _encode_vertex_element(vertices: np.ndarray, vertex_labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    bounds = np.array(compute_bounds(vertices))
    extent = np.diff(bounds, axis=0).max()
    coordinate_type = "double" if np.abs(bounds).max() > MAX_FLOAT32_OFFSET_RATIO * extent else "float"
    property_types = {
        "x": coordinate_type,
        "y": coordinate_type,
        "z": coordinate_type,
        "red": "uchar",
        "green": "uchar",
        "blue": "uchar",
        "label": "int",
    }
    rows = np.rec.fromarrays(
        [*vertices.T, *get_part_colors(vertex_labels).T, vertex_labels],
        dtype=[(name, "<" + DTYPE_CODES[value_type]) for name, value_type in property_types.items()],
    )
    property_lines = [f"property {value_type} {name}" for name, value_type in property_types.items()]
    return [f"element vertex {len(rows)}", *property_lines], rows


def _encode_face_element(corners: np.ndarray, face_sizes: np.ndarray) -> tuple[list[str], np.ndarray]:
    prefix_type = "uchar" if face_sizes.max() < 256 else "ushort"
    header_lines = [f"element face {len(face_sizes)}", f"property list {prefix_type} int vertex_indices"]
    return header_lines, _pack_lists(corners, face_sizes, np.dtype(DTYPE_CODES[prefix_type]).itemsize)


@compile_kernel(nogil=True)
def _pack_lists(values: np.ndarray, lengths: np.ndarray, prefix_size: int) -> np.ndarray:
    """Return little-endian bytes: for each list, its length in `prefix_size` bytes, then its int32 values."""
    packed = np.empty(4 * len(values) + prefix_size * len(lengths), np.uint8)
    position = np.uint64(0)  # unsigned, so that Numba omits the check for negative indices
    start = 0
    for length in lengths:
        for i in range(prefix_size):
            packed[position] = (length >> (8 * i)) & 0xFF
            position += np.uint64(1)
        for value in values[start : start + length]:
            for i in range(4):
                packed[position] = (value >> (8 * i)) & 0xFF
                position += np.uint64(1)
        start += length
    return packed
