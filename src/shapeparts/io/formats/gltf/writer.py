"""Writing of GLB files. Polygons are triangulated, as glTF requires.

Positions are float32, so each node's center is stored separately, as its float64 translation.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shapeparts.core.attributes import NORMAL, TANGENT
from shapeparts.core.colors import get_part_colors
from shapeparts.core.grouping import compact_ids, list_group_members
from shapeparts.core.jit import compile_kernel
from shapeparts.core.materials import Material, convert_srgb_to_linear
from shapeparts.core.shape import Shape
from shapeparts.geometry.voxelization import compute_bounds
from shapeparts.io.formats.channels import get_material_indices, move_channels_to_vertices
from shapeparts.io.formats.gltf.builder import GlbBuilder
from shapeparts.io.formats.gltf.document import JsonObject
from shapeparts.io.formats.mesh import split_vertices_by_label
from shapeparts.io.formats.scene import normalize_vectors

_DEFAULT_MATERIAL = Material()
_SRGB_TO_LINEAR = convert_srgb_to_linear(np.arange(256) / 255).astype(np.float32)
_MAX_ATTRIBUTE_WIDTH = 4


def encode_glb(shape: Shape, labels: np.ndarray) -> bytes:
    """Encode one primitive in element order, with vertex colors from the (N,) element `labels`."""
    vertices = shape.vertices
    vertex_labels = labels
    corners = None
    if shape.faces:
        source_vertices, vertex_labels, corners = split_vertices_by_label(
            shape.faces.triangles.ravel(), labels, 3 * shape.faces.triangle_counts
        )
        vertices = vertices.take(source_vertices, 0)
    center = np.mean(compute_bounds(vertices), 0)
    attributes = {"POSITION": vertices - center, "COLOR_0": _SRGB_TO_LINEAR.take(get_part_colors(vertex_labels))}
    builder = GlbBuilder()
    builder.add_node("", center, [builder.build_primitive(attributes, corners, _DEFAULT_MATERIAL)])
    return builder.encode_file()


def encode_glb_scene(
    shape: Shape, node_indices: np.ndarray, node_names: Sequence[str], origins: Sequence[tuple[float, ...]] = ()
) -> bytes:
    """Encode `shape` and its attributes, with each element in the node that the (E,) `node_indices` select.

    The first nodes have the given `origins`, and the others the centers of their bounding boxes.
    Each material is stored once, and empty nodes are omitted.
    """
    if shape.faces and len(shape.faces.triangles) > len(shape):
        node_indices = node_indices[shape.faces.triangle_face_indices]
        shape = shape.triangulate_faces()
    shape = move_channels_to_vertices(shape)
    material_indices = get_material_indices(shape)
    local_indices = np.full(len(shape.vertices), -1, np.int32)
    primitives_by_node = defaultdict(list)
    for element_indices in filter(len, list_group_members(_group_elements(shape, node_indices))):
        vertex_indices = element_indices
        corners = None
        if shape.faces:
            vertex_indices, corners = _reindex_triangles(shape.faces.triangles, element_indices, local_indices)
        first_element = element_indices[0]
        primitive = (vertex_indices, corners, material_indices[first_element])
        primitives_by_node[node_indices[first_element]].append(primitive)

    builder = GlbBuilder()
    for node_index, primitives in primitives_by_node.items():
        positions = [shape.vertices.take(vertex_indices, 0) for vertex_indices, _, _ in primitives]
        if node_index < len(origins):
            center = np.array(origins[node_index])
        else:
            center = np.mean(compute_bounds(np.concatenate([compute_bounds(rows) for rows in positions])), 0)
        items = [
            _build_primitive(builder, shape, _translate_to_float32(rows, center), *primitive)
            for rows, primitive in zip(positions, primitives, strict=True)
        ]
        builder.add_node(node_names[node_index], center, items)
    return builder.encode_file()


def _group_elements(shape: Shape, node_indices: np.ndarray) -> np.ndarray:
    """Return (E,) primitive ids, in node order.

    A primitive has one material, and each channel for all or none of its elements.
    """
    attributes = shape.attributes
    group_indices = node_indices
    if attributes.material_indices is not None:
        keys = node_indices * np.int64(len(attributes.materials) + 1) + attributes.material_indices + 1
        group_indices = compact_ids(keys)
    for name, channel in attributes.channels.items():
        is_missing = _find_missing_rows(name, channel.values)
        if is_missing.any():
            element_mask = is_missing[shape.faces.triangles].any(1) if shape.faces else is_missing
            group_indices = compact_ids(2 * group_indices + element_mask)
    return group_indices


@compile_kernel(nogil=True)
def _reindex_triangles(
    triangles: np.ndarray, rows: np.ndarray, local_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of `triangles[rows]` in order of first use, and its (3N,) corners as indices into those.

    `local_indices` is a (V,) buffer, which is -1 before and after.
    """
    vertex_indices = np.empty(min(3 * len(rows), len(local_indices)), np.int64)
    corners = np.empty(3 * len(rows), np.uint32)
    vertex_count = 0
    for i in range(len(rows)):
        for k in range(3):
            vertex = triangles[rows[i], k]
            if local_indices[vertex] < 0:
                local_indices[vertex] = vertex_count
                vertex_indices[vertex_count] = vertex
                vertex_count += 1
            corners[3 * i + k] = local_indices[vertex]
    for i in range(vertex_count):
        local_indices[vertex_indices[i]] = -1
    return vertex_indices[:vertex_count], corners


def _translate_to_float32(positions: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return np.subtract(positions, origin, out=np.empty(positions.shape, np.float32), casting="same_kind")


def _find_missing_rows(channel_name: str, values: np.ndarray) -> np.ndarray:
    is_missing = ~np.isfinite(values).all(1)
    if channel_name in (NORMAL, TANGENT):  # glTF requires unit length
        is_missing |= ~np.isfinite(normalize_vectors(values[:, :3])).all(1)
    return is_missing


def _build_primitive(
    builder: GlbBuilder,
    shape: Shape,
    positions: np.ndarray,
    vertex_indices: np.ndarray,
    corners: np.ndarray | None,
    material_index: int,
) -> JsonObject:
    attributes = {"POSITION": positions}
    for name, channel in shape.attributes.channels.items():
        values = channel.values.take(vertex_indices, 0)
        if _find_missing_rows(name, values).any():
            continue
        if name in (NORMAL, TANGENT):
            values = np.c_[normalize_vectors(values[:, :3]), values[:, 3:]]
        elif name.startswith("COLOR_"):
            values = np.c_[convert_srgb_to_linear(values[:, :3]), values[:, 3:]].clip(0, 1)
        attributes[name] = values
    for name, values in shape.attributes.vertex_fields.items():
        columns = values.reshape(len(values), -1)[vertex_indices]
        if _fits_float32_attribute(columns):
            attributes[re.sub(r"^_?", "_", name)] = columns  # the prefix marks an application-specific attribute

    material = shape.attributes.materials[material_index] if material_index >= 0 else _DEFAULT_MATERIAL
    for texture in material.textures.values():  # glTF requires the UV set that a texture names
        attributes.setdefault(texture.get_uv_mapping()[0], np.zeros((len(positions), 2)))
    return builder.build_primitive(attributes, corners, material)


def _fits_float32_attribute(columns: np.ndarray) -> bool:
    if columns.dtype.kind not in "biuf" or not 0 < columns.shape[1] <= _MAX_ATTRIBUTE_WIDTH:
        return False
    with np.errstate(over="ignore"):
        return bool(np.isfinite(columns).all() and (columns.astype(np.float32) == columns).all())
