"""Writing a mesh with two labels in each format. Sizes are face counts.

The peers write one color per vertex, so they do not split the vertices on a label boundary, as shapeparts does.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import trimesh

from cases.inputs import FACE_COUNTS, generate_mesh, generate_shape
from cases.table import import_optional_module, measure_row
from shapeparts.core.colors import get_part_colors
from shapeparts.core.grouping import list_group_members
from shapeparts.inference.segmentation import Segmentation

SCENE_NODE_COUNT = 50

open3d = import_optional_module("open3d")
igl = import_optional_module("igl")


def label_positive_x(points):
    """Return part 0 for the (N, 3) `points` with x > 0, and background for the others."""
    return np.where(points[:, 0] > 0, 0, -1).astype(np.int32)


def generate_colored_mesh(face_count):
    """Return vertices, triangles and vertex colors."""
    mesh = generate_mesh(face_count)
    return np.array(mesh.vertices), np.array(mesh.faces), get_part_colors(label_positive_x(mesh.vertices))


def build_segmentation(face_count):
    labels = label_positive_x(generate_mesh(face_count).triangles_center)
    return Segmentation(
        shape=generate_shape(face_count),
        parts=("a",),
        probability=(labels[:, None] == 0).astype(np.float32),
        label=labels,
        tag_probability=np.ones(1),
        sample=None,
        warnings=(),
        extras={},
        rotation=np.eye(3),
    )


def prepare_save(path, face_count):
    return partial(build_segmentation(face_count).save, path)


def assign_scene_nodes(face_count):
    """Return each face's node index, by its sector about the z axis."""
    angles = np.arctan2(*generate_mesh(face_count).triangles_center[:, :2].T)
    return (angles % (2 * np.pi) / (2 * np.pi) * SCENE_NODE_COUNT).astype(np.int32)


def prepare_scene_save(path, face_count):
    segmentation = build_segmentation(face_count)
    labels = np.zeros_like(segmentation.label)
    node_indices = assign_scene_nodes(face_count)
    return lambda: replace(segmentation, label=labels, instance_source=node_indices).save(path)


def prepare_trimesh_scene_export(path, face_count):
    mesh = generate_mesh(face_count)
    node_faces = list_group_members(assign_scene_nodes(face_count))
    return lambda: trimesh.Scene(mesh.submesh(node_faces, repair=False)).export(path)


def prepare_trimesh_export(path, face_count):
    vertices, triangles, colors = generate_colored_mesh(face_count)
    return lambda: trimesh.Trimesh(vertices, triangles, vertex_colors=colors, process=False).export(path)


def prepare_open3d_export(path, face_count):
    vertices, triangles, colors = generate_colored_mesh(face_count)
    utility = open3d.utility
    utility.set_verbosity_level(utility.VerbosityLevel.Error)
    mesh = open3d.geometry.TriangleMesh(utility.Vector3dVector(vertices), utility.Vector3iVector(triangles))
    mesh.vertex_colors = utility.Vector3dVector(colors / 255)
    return partial(open3d.io.write_triangle_mesh, path, mesh)


def prepare_libigl_export(path, face_count):
    vertices, triangles, _ = generate_colored_mesh(face_count)
    return partial(igl.write_triangle_mesh, path, vertices, triangles)


def prepare_savetxt(path, face_count):
    return partial(np.savetxt, path, np.zeros(face_count, int), "%d")


def select_peers(extension):
    """Return the installed peers that write `extension`, by name."""
    peers = {}
    if extension in ("ply", "glb", "obj"):
        peers["trimesh"] = prepare_trimesh_export
        if open3d:
            peers["Open3D"] = prepare_open3d_export
    if extension == "obj" and igl:
        peers["libigl"] = prepare_libigl_export
    if extension == "seg":
        peers["np.savetxt"] = prepare_savetxt
    return peers


def measure_rows(inputs):
    for extension in "ply", "glb", "obj", "seg", "npz", "binvox":
        peer_path = str(inputs.allocate_path(f".{extension}"))
        peers = {name: partial(prepare, peer_path) for name, prepare in select_peers(extension).items()}
        prepare_call = partial(prepare_save, inputs.allocate_path(f".{extension}"))
        yield measure_row(f"Write {extension.upper()}", FACE_COUNTS, prepare_call, peers)
    peers = {"trimesh": partial(prepare_trimesh_scene_export, inputs.allocate_path(".glb"))}
    prepare_call = partial(prepare_scene_save, inputs.allocate_path(".scene.glb"))
    yield measure_row(f"Write a scene of {SCENE_NODE_COUNT} nodes", FACE_COUNTS, prepare_call, peers)
