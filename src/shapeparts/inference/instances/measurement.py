"""The names, positions and sizes of a shape's instances."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapeparts.core.grouping import list_group_members
from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.centerline import compute_centerline_length
from shapeparts.geometry.voxelization import compute_bounds

MAX_CENTERLINE_ELEMENT_COUNT = 2000
MAX_OUTLIER_FRACTION = 0.05  # of an instance's area or points
MIN_OUTLIER_RADIUS_RATIO = 1.5  # of an outlier's distance from the centroid, to the radius of all nearer elements
# A quadrature rule of degree 3 on a triangle: its corners, its edges' midpoints and its centroid.
_BARYCENTRIC_POINTS = np.r_[np.eye(3), (1 - np.eye(3)) / 2, np.full((1, 3), 1 / 3)]
_QUADRATURE_WEIGHTS = np.repeat([3, 8, 27], [3, 3, 1]) / 60


@dataclass(frozen=True)
class Instance:
    """One occurrence of a part. Lengths are in the file's unit, and along its axes."""

    name: str  # unique in its shape, such as "wheel_1"
    part: str
    center: tuple[float, ...]  # of the bounding box, which excludes small and distant fragments
    extent: tuple[float, ...]
    length: float  # along its centerline
    area: float | None  # None for point clouds and voxels
    probability: float  # of the part, averaged over the instance
    object_index: int  # 0 unless the file holds several separate objects


def name_instances(instance_parts: Sequence[str]) -> list[str]:
    """Return unique names for instances of the given parts: the part's name and a number from 1.

    The only instance of a part whose name ends in a digit, such as "tooth_11", has just that name.
    """
    counts = Counter[str]()
    names = []
    for part in instance_parts:
        counts[part] += 1
        names.append(f"{part}_{counts[part]}")
    short_names = {part for part, count in counts.items() if count == 1 and part[-1:].isdigit()}.difference(names)
    return [part if part in short_names else name for part, name in zip(instance_parts, names, strict=True)]


def measure_instances(
    shape: Shape,
    instance: np.ndarray,
    instance_parts: Sequence[str],
    label_probability: np.ndarray,
    object_index: np.ndarray | None,
) -> tuple[Instance, ...]:
    """Measure each value of the (E,) `instance`. `instance_parts` has their parts, and the other arrays are (E,)."""
    faces = shape.faces
    row_members = list_group_members(instance[faces.triangle_face_indices] if faces else instance)
    instances = []
    for name, part, rows in zip(name_instances(instance_parts), instance_parts, row_members, strict=True):
        if faces:
            element_indices = faces.triangle_face_indices[rows]
            corners = shape.vertices.take(faces.triangles[rows], 0)
            areas = shape.triangle_areas[rows]
            weights = areas + 1e-100
        else:
            element_indices = rows
            corners = shape.vertices.take(rows[:, None], 0)
            weights = np.ones(len(rows))
        inlier_indices = _find_inlier_indices(corners, weights)
        vertices = corners.take(inlier_indices, 0).reshape(-1, 3)
        sampled_indices = subsample_by_stride(inlier_indices, MAX_CENTERLINE_ELEMENT_COUNT)
        points = corners[sampled_indices]
        point_weights = weights[sampled_indices]
        if faces:
            points = _BARYCENTRIC_POINTS @ points
            point_weights = np.outer(point_weights, _QUADRATURE_WEIGHTS).ravel()
        lower, upper = compute_bounds(vertices)
        instances.append(
            Instance(
                name=name,
                part=part,
                center=tuple(((lower + upper) / 2).tolist()),
                extent=tuple((upper - lower).tolist()),
                length=compute_centerline_length(points.reshape(-1, 3), point_weights, vertices),
                area=float(areas.sum()) if faces else None,
                probability=float(label_probability[element_indices] @ weights / weights.sum()),
                object_index=0 if object_index is None else int(object_index[element_indices[0]]),
            )
        )
    return tuple(instances)


def _find_inlier_indices(corners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the indices of the (N, corners, 3) elements, without a light remainder that lies beyond a radial gap.

    Such a remainder is a few mislabeled elements, which joined the nearest instance. A thin appendage leaves no gap.
    """
    centroid = weights @ corners[:, 0] / weights.sum()
    distances = np.linalg.norm(corners - centroid, axis=2)
    inner_radii = distances.min(1)
    order = inner_radii.argsort()
    outer_radii = np.maximum.accumulate(distances.max(1)[order])
    has_gap = inner_radii[order[1:]] > MIN_OUTLIER_RADIUS_RATIO * outer_radii[:-1]
    is_remainder_light = weights[order[:-1]].cumsum() > (1 - MAX_OUTLIER_FRACTION) * weights.sum()
    return np.flatnonzero(inner_radii <= outer_radii[:-1][has_gap & is_remainder_light].min(initial=np.inf))
