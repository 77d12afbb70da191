"""Partitions of a shape into spatially separate clusters of comparable size, at increasing gap widths."""

from collections.abc import Iterator

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.grouping import list_group_members
from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.connected_components import AXIS_BITS, label_voxel_components, pack_voxel_keys
from shapeparts.geometry.sampling import SurfaceSample
from shapeparts.geometry.triangles import sample_triangles_by_area
from shapeparts.geometry.voxelization import compute_bounds

MIN_MESH_POINT_COUNT = 20_000
MAX_POINT_COUNT = 300_000
INITIAL_PITCH_FACTOR = 1.5  # in point spacings
PITCH_GROWTH = 1.4
MIN_WEIGHT_FRACTION = 0.02  # of the heaviest component; a lighter one is a fragment
MIN_VOXEL_COUNT = 20  # fewer do not describe a shape
MIN_SIZE_FRACTION = 0.25  # of the longest component
MAX_CLUSTER_COUNT = 1000
GROWTH_RADIUS_FACTOR = 1.1  # at each step, which bounds their number


def iterate_cluster_partitions(shape: Shape, sample: SurfaceSample) -> Iterator[list[np.ndarray]]:
    """Yield partitions of `shape` into two or more clusters, from fine to coarse. A connected shape has none.

    A cluster is (N, 3) points, one for each occupied voxel, in the shape's coordinates. Fragments are omitted.
    """
    points = _sample_densely(shape)
    lower, upper = compute_bounds(sample.points)  # these exclude outliers
    extents = sample.scale * np.maximum(upper - lower, 0.01).astype(float)
    pitch = INITIAL_PITCH_FACTOR * (extents @ extents[[1, 2, 0]] / len(points)) ** 0.5
    keys = _compute_keys(points, sample.center, pitch)
    keys, point_indices = np.unique(keys, return_index=True)
    points = points[point_indices]
    previous_count = 0
    while len(clusters := _select_clusters(points, label_voxel_components(keys))) > 1:
        if len(clusters) != previous_count and len(clusters) <= MAX_CLUSTER_COUNT:
            yield clusters
        previous_count = len(clusters)
        pitch *= PITCH_GROWTH
        keys = _compute_keys(points, sample.center, pitch)
        order = np.argsort(keys)
        keys = keys[order]
        points = points[order]


def assign_to_clusters(clusters: list[np.ndarray], points: np.ndarray) -> np.ndarray:
    """Return the cluster index of each of the (N, 3) `points`.

    The clusters grow through the points in steps, so a thin leg joins its own table even if another is nearer.
    """
    cluster_points = np.concatenate(clusters)
    tree = lazy_scipy.spatial.KDTree(cluster_points)
    radius = 2 * np.median(tree.query(subsample_by_stride(cluster_points, 100), [2])[0])
    distances, nearest_indices = tree.query(points)
    cluster_indices = np.repeat(np.arange(len(clusters)), list(map(len, clusters)))[nearest_indices]
    pending = np.flatnonzero(distances > radius)
    while len(pending):
        radius = max(GROWTH_RADIUS_FACTOR * radius, distances[pending].min())
        is_reached = distances[pending] <= radius
        reached = pending[is_reached]
        pending = pending[~is_reached]
        new_distances, nearest_indices = lazy_scipy.spatial.KDTree(points[reached]).query(points[pending])
        is_nearer = new_distances < distances[pending]
        distances[pending[is_nearer]] = new_distances[is_nearer]
        cluster_indices[pending[is_nearer]] = cluster_indices[reached[nearest_indices[is_nearer]]]
    return cluster_indices


def _sample_densely(shape: Shape) -> np.ndarray:
    if not shape.faces:
        return subsample_by_stride(shape.remove_missing_points().vertices, MAX_POINT_COUNT)
    count = min(max(len(shape.faces.triangles), MIN_MESH_POINT_COUNT), MAX_POINT_COUNT)
    return sample_triangles_by_area(shape.vertices, shape.faces.triangles, shape.triangle_areas, count)


def _compute_keys(points: np.ndarray, center: np.ndarray, pitch: float) -> np.ndarray:
    cells = ((points - center) / pitch + 2 ** (AXIS_BITS - 1)).clip(1, 2**AXIS_BITS - 2).astype(np.int64)
    return pack_voxel_keys(cells)


def _select_clusters(points: np.ndarray, component_ids: np.ndarray) -> list[np.ndarray]:
    """Return the points of the large components. One whose center is in a heavier one's bounding box joins that."""
    counts = np.bincount(component_ids)
    is_heavy = counts >= max(MIN_WEIGHT_FRACTION * counts.max(), MIN_VOXEL_COUNT)
    heavy_ids = np.argsort(-counts, kind="stable")[: is_heavy.sum()]
    if len(heavy_ids) < 2:
        return [points]
    members = list_group_members(component_ids)
    components = [points[members[component_id]] for component_id in heavy_ids]
    boxes = np.array([compute_bounds(component) for component in components])
    sizes = np.ptp(boxes, axis=1).max(1)
    clusters: dict[int, list[np.ndarray]] = {}
    for i in np.flatnonzero(sizes >= MIN_SIZE_FRACTION * sizes.max()).tolist():
        center = boxes[i].mean(0)
        cluster_boxes = boxes[list(clusters)]
        is_inside = ((cluster_boxes[:, 0] <= center) & (center <= cluster_boxes[:, 1])).all(1)
        clusters.setdefault(list(clusters)[is_inside.argmax()] if is_inside.any() else i, []).append(components[i])
    return [np.concatenate(cluster) for cluster in clusters.values()]
