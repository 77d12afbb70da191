"""Conservative surface voxelization: a voxel is occupied if and only if a triangle intersects its closed box."""

import numpy as np

from shapeparts.core.jit import compile_kernel

TOLERANCE = 1e-9  # in voxels, so that a triangle on a voxel's boundary intersects it despite rounding

type Vector = tuple[float, float, float]
type EdgeFunctions = tuple[Vector, Vector, Vector]


def voxelize_triangles(
    vertices: np.ndarray, triangles: np.ndarray, origin: np.ndarray, pitch: float, size: int
) -> np.ndarray:
    """Return a size³ int32 grid, indexed [x, y, z], of the first triangle that intersects each voxel, or -1.

    `origin` is the grid's minimum corner, and `pitch` is a voxel's side length.
    """
    grid = np.full((size, size, size), -1, np.int32)
    _rasterize_triangles((vertices - origin) / pitch, triangles, grid)
    return grid


def compute_bounding_cube(points: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """Return the origin and pitch of the smallest size³ grid that contains the (N, 3) `points`, centered on them."""
    lower, upper = compute_bounds(points)
    side_length = float((upper - lower).max()) or 1.0  # coincident points have no extent
    return (lower + upper - side_length) / 2, side_length / size


@compile_kernel(nogil=True)
def compute_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3,) minimum and maximum of (N, 3) `points`. Both are 0 if N is 0.

    NumPy's reductions are slow along the long axis.
    """
    if len(points) == 0:
        return np.zeros(3, points.dtype), np.zeros(3, points.dtype)
    lower = points[0].copy()
    upper = points[0].copy()
    for i in range(len(points)):
        for axis in range(3):
            coordinate = points[i, axis]
            lower[axis] = min(lower[axis], coordinate)
            upper[axis] = max(upper[axis], coordinate)
    return lower, upper


@compile_kernel(nogil=True)
def compute_voxel_keys(points: np.ndarray, origin: np.ndarray, pitch: float, size: int) -> np.ndarray:
    """Return the (N,) int32 row-major indices of the voxels that contain the (N, 3) `points`, in a size³ grid."""
    keys = np.zeros(len(points), np.int32)
    for i in range(len(points)):
        for axis in range(3):
            coordinate = min(max(int((points[i, axis] - origin[axis]) / pitch), 0), size - 1)
            keys[i] = keys[i] * size + coordinate
    return keys


@compile_kernel(nogil=True, error_model="numpy")
def _rasterize_triangles(vertices: np.ndarray, triangles: np.ndarray, grid: np.ndarray) -> None:
    """Write each triangle's index to the empty voxels of `grid` that it intersects. `vertices` are in voxel units.

    A box intersects a triangle if and only if it overlaps the triangle's bounding box, its plane, and its projections
    along the three axes (Schwarz and Seidel, 2010).
    """
    size = len(grid)
    for t in range(len(triangles)):
        i = triangles[t, 0]
        j = triangles[t, 1]
        k = triangles[t, 2]
        a = (vertices[i, 0], vertices[i, 1], vertices[i, 2])
        b = (vertices[j, 0], vertices[j, 1], vertices[j, 2])
        c = (vertices[k, 0], vertices[k, 1], vertices[k, 2])
        x_start, x_stop = _compute_voxel_range(a[0], b[0], c[0], size)
        y_start, y_stop = _compute_voxel_range(a[1], b[1], c[1], size)
        z_start, z_stop = _compute_voxel_range(a[2], b[2], c[2], size)
        normal_x = (b[1] - a[1]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[1] - a[1])
        normal_y = (b[2] - a[2]) * (c[0] - a[0]) - (b[0] - a[0]) * (c[2] - a[2])
        normal_z = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        xy_edges = _project_triangle(a, b, c, 0, 1, normal_z)
        yz_edges = _project_triangle(a, b, c, 1, 2, normal_x)
        zx_edges = _project_triangle(a, b, c, 2, 0, normal_y)
        # A voxel's half extent along the normal. Like the plane distances below, it is scaled by the normal's length.
        half_extent = (abs(normal_x) + abs(normal_y) + abs(normal_z)) * (0.5 + TOLERANCE)
        for x in range(x_start, x_stop):
            for y in range(y_start, y_stop):
                if not _overlaps_projection(xy_edges, x, y):
                    continue
                # The signed distance from the plane to the center of voxel (x, y, 0).
                base_distance = normal_x * (x + 0.5 - a[0]) + normal_y * (y + 0.5 - a[1]) + normal_z * (0.5 - a[2])
                for z in range(z_start, z_stop):
                    if (
                        abs(base_distance + normal_z * z) <= half_extent
                        and grid[x, y, z] < 0
                        and _overlaps_projection(yz_edges, y, z)
                        and _overlaps_projection(zx_edges, z, x)
                    ):
                        grid[x, y, z] = t


@compile_kernel(forceinline=True)
def _compute_voxel_range(a: float, b: float, c: float, size: int) -> tuple[int, int]:
    """Return the start and stop indices of the voxels that three coordinates span along one axis."""
    start = int(np.floor(min(a, b, c) - TOLERANCE))
    stop = int(np.floor(max(a, b, c) + TOLERANCE)) + 1
    return max(0, start), min(size, stop)


@compile_kernel(forceinline=True)
def _project_triangle(a: Vector, b: Vector, c: Vector, u: int, v: int, winding: float) -> EdgeFunctions:
    """Return the edge functions of triangle abc on axes `u` and `v`. `winding` is positive if counterclockwise."""
    return (
        _compute_edge_function(a[u], a[v], b[u], b[v], winding),
        _compute_edge_function(b[u], b[v], c[u], c[v], winding),
        _compute_edge_function(c[u], c[v], a[u], a[v], winding),
    )


@compile_kernel(forceinline=True)
def _compute_edge_function(start_u: float, start_v: float, end_u: float, end_v: float, winding: float) -> Vector:
    """Return (a, b, c) with a*u + b*v + c >= 0 where the unit square at (u, v) overlaps the edge's inner half-plane."""
    sign = 1.0 if winding >= 0 else -1.0
    a = (start_v - end_v) * sign
    b = (end_u - start_u) * sign
    # The max terms select the square's innermost corner.
    c = max(a, 0.0) + max(b, 0.0) - a * start_u - b * start_v + TOLERANCE * (abs(a) + abs(b))
    return a, b, c


@compile_kernel(forceinline=True)
def _overlaps_projection(edges: EdgeFunctions, u: int, v: int) -> bool:
    """Return whether the unit square at (u, v) overlaps the inner half-planes of all three `edges`."""
    ab, bc, ca = edges
    return min(ab[0] * u + ab[1] * v + ab[2], bc[0] * u + bc[1] * v + bc[2], ca[0] * u + ca[1] * v + ca[2]) >= 0
