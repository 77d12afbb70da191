"""Instances without supervision: the connected pieces of each part."""

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.grouping import compact_ids, list_group_members
from shapeparts.core.shape import Shape
from shapeparts.geometry.interpolation import find_nearest_indices
from shapeparts.geometry.point_components import estimate_connectivity_radius, label_point_components
from shapeparts.geometry.sampling import SurfaceSample
from shapeparts.geometry.shells import label_shells
from shapeparts.geometry.triangles import sample_triangles_by_area
from shapeparts.inference.instances.assembly import assemble_shells

MIN_INSTANCE_FRACTION = 0.03  # of the part's largest instance; a smaller piece joins the nearest instance
MAX_SHELL_COUNT = 1000  # of one part; the smaller ones join the nearest instance
PART_POINT_COUNT = 2000  # distributed by area
MIN_SHELL_POINT_COUNT = 8


def label_sample_components(sample: SurfaceSample, label: np.ndarray) -> np.ndarray:
    """Return the (N,) connected component of each of the sample's points, from 0 in each part of the (E,) `label`."""
    component_ids = np.zeros(len(sample.points), np.int32)
    radius = estimate_connectivity_radius(sample.points)
    for point_indices in list_group_members(label[sample.element_indices]):
        component_ids[point_indices] = label_point_components(sample.points[point_indices], radius)
    return component_ids


def find_connected_instances(
    shape: Shape, sample: SurfaceSample, label: np.ndarray, sample_component_ids: np.ndarray | None = None
) -> np.ndarray:
    """Return (E,) ids that distinguish the instances within each part of the (E,) `label`.

    A cloud needs the result of `label_sample_components`, which is computed unless it is given.
    """
    if not shape.faces:
        if sample_component_ids is None:
            sample_component_ids = label_sample_components(sample, label)
        return _find_point_instances(shape, sample, label, sample_component_ids)
    ids = np.zeros(len(shape), np.int32)
    for triangle_indices in filter(len, list_group_members(label[shape.faces.triangle_face_indices])):
        ids[shape.faces.triangle_face_indices[triangle_indices]] = _find_mesh_instances(shape, triangle_indices)
    return ids


def _find_point_instances(
    shape: Shape, sample: SurfaceSample, label: np.ndarray, sample_component_ids: np.ndarray
) -> np.ndarray:
    ids = np.zeros(len(shape), np.int32)
    for part_index, point_indices in enumerate(list_group_members(label[sample.element_indices])):
        component_ids = sample_component_ids[point_indices]
        is_large = _find_large_groups(np.bincount(component_ids))
        if is_large.sum() < 2:
            continue
        is_kept = is_large[component_ids]
        is_part = label == part_index
        queries = sample.normalize_positions(shape.vertices[is_part])
        ids[is_part] = component_ids[is_kept][find_nearest_indices(sample.points[point_indices[is_kept]], queries)]
    return ids


def _find_mesh_instances(shape: Shape, triangle_indices: np.ndarray) -> np.ndarray:
    """Return an id for each of one part's `triangle_indices`, which ascend."""
    assert shape.faces
    triangles = shape.faces.triangles[triangle_indices]
    face_ids = compact_ids(shape.faces.triangle_face_indices[triangle_indices])
    shell_ids = label_shells(shape.vertices, triangles, face_ids)[face_ids]
    if shape.faces.is_cad or shell_ids.max() == 0:  # a CAD face has no noise, and a small hole is still a hole
        return shell_ids

    areas = shape.triangle_areas[triangle_indices] / shape.triangle_areas.sum() + 1e-15
    shell_areas = np.bincount(shell_ids, areas)
    sampled_shells = np.sort(np.argsort(-shell_areas, kind="stable")[:MAX_SHELL_COUNT])
    members = list_group_members(shell_ids)
    point_counts = MIN_SHELL_POINT_COUNT + (PART_POINT_COUNT * shell_areas / areas.sum()).astype(int)
    shell_points = [
        sample_triangles_by_area(shape.vertices, triangles[members[shell]], areas[members[shell]], point_counts[shell])
        for shell in sampled_shells
    ]
    # In units of the shape's size, as `areas` are.
    scale = shape.triangle_areas.sum() ** 0.5
    origin = shell_points[0][0]
    cluster_ids = assemble_shells([(points - origin) / scale for points in shell_points], shell_areas[sampled_shells])

    is_kept = _find_large_groups(np.bincount(cluster_ids, shell_areas[sampled_shells]))[cluster_ids]
    instance_ids = np.full(len(shell_areas), -1)
    instance_ids[sampled_shells[is_kept]] = cluster_ids[is_kept]
    if len(pending_shells := np.flatnonzero(instance_ids < 0)):
        point_ids = instance_ids[sampled_shells].repeat(point_counts[sampled_shells])
        centers = shape.vertices[triangles[[members[shell][0] for shell in pending_shells]]].mean(1)
        _, nearest_indices = lazy_scipy.spatial.KDTree(np.concatenate(shell_points)[point_ids >= 0]).query(centers)
        instance_ids[pending_shells] = point_ids[point_ids >= 0][nearest_indices]
    return instance_ids[shell_ids]


def _find_large_groups(sizes: np.ndarray) -> np.ndarray:
    return sizes >= MIN_INSTANCE_FRACTION * sizes.max(initial=0)
