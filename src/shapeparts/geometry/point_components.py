"""Connected components of a point sample's radius graph, which needs no mesh connectivity."""

import numpy as np

from shapeparts.core.jit import compile_kernel

OCCUPANCY_RESOLUTION = 16
CONNECTIVITY_RADIUS_FACTOR = 2.5  # in point spacings; a random sample has gaps wider than one spacing
MAX_VOXEL_COORDINATE = 2.0**62  # conversion to an integer is undefined beyond the range of int64


@compile_kernel()
def estimate_point_spacing(points: np.ndarray) -> float:
    """Return sqrt(area / N) for (N, 3) surface `points` in [-0.5, 0.5]³, with the area from the occupied voxels.

    The grid is periodic, so points may extend past the cube. NaN and infinite points are ignored.
    """
    size = OCCUPANCY_RESOLUTION + 1  # a coordinate of exactly 0.5 needs one more voxel
    occupancy = np.zeros((size, size, size), np.bool_)
    finite_count = 0
    for i in range(len(points)):
        x = (points[i, 0] + 0.5) * OCCUPANCY_RESOLUTION
        y = (points[i, 1] + 0.5) * OCCUPANCY_RESOLUTION
        z = (points[i, 2] + 0.5) * OCCUPANCY_RESOLUTION
        if abs(x) + abs(y) + abs(z) < MAX_VOXEL_COORDINATE:
            occupancy[int(x) % size, int(y) % size, int(z) % size] = True
            finite_count += 1
    return (occupancy.sum() / max(1, finite_count)) ** 0.5 / OCCUPANCY_RESOLUTION


def estimate_connectivity_radius(points: np.ndarray) -> float:
    """Return the `label_point_components` radius at which a connected surface's (N, 3) `points` form one component."""
    return CONNECTIVITY_RADIUS_FACTOR * estimate_point_spacing(points)


def label_point_components(points: np.ndarray, radius: float) -> np.ndarray:
    """Return (N,) component ids from 0, for the graph that joins the (N, 3) `points` within `radius` of each other.

    This depth-first search stores no edges. benchmarks/library_alternatives_geometry.py compares it with SciPy.
    """
    # After sorting by x, each point's candidate neighbors are a contiguous window.
    order = np.argsort(points[:, 0], kind="stable")
    x, y, z = np.ascontiguousarray(points.take(order, 0).T, float)
    window_stops = x.searchsorted(x + radius, side="right")
    component_ids = np.empty(len(points), np.int32)
    component_ids[order] = _label_sorted_points(x, y, z, x.searchsorted(x - radius), window_stops, float(radius))
    return component_ids


@compile_kernel(fastmath=True)
def _label_sorted_points(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, window_starts: np.ndarray, window_stops: np.ndarray, radius: float
) -> np.ndarray:
    sorted_ids = np.full(len(x), -1, np.int32)
    stack = np.empty(len(x), np.int64)
    component_count = 0
    for seed in range(len(x)):
        if sorted_ids[seed] >= 0:
            continue
        sorted_ids[seed] = component_count
        stack[0] = seed
        stack_size = 1
        while stack_size:
            stack_size -= 1
            i = stack[stack_size]
            for j in range(window_starts[i], window_stops[i]):
                is_neighbor = (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2 <= radius * radius
                # Unlike `and`, `&` compiles to one branch, which is rarely taken.
                if is_neighbor & (sorted_ids[j] < 0):
                    sorted_ids[j] = component_count
                    stack[stack_size] = j
                    stack_size += 1
        component_count += 1
    return sorted_ids
