"""A smooth, closed mesh around a point cloud or a set of voxel centers. It needs no normals."""

import numpy as np

from shapeparts.core import lazy_scipy

MAX_SPACING_POINT_COUNT = 8000  # a denser cloud gets the pitch of a sample of this size
SPACING_NEIGHBOR_COUNT = 6
PITCH_PER_SPACING = 0.55
MAX_CELL_COUNT = 1_500_000
MIN_RESOLUTION = 24  # cells along the longest axis
CLOSING_RADIUS = 2.6  # in cells, as are the next three
OFFSET = 1.5  # of the mesh from the points; it gives sheets and rods a thickness
BLUR_RADIUS = 1
PADDING = 6
MIN_BLOCKED_DIRECTION_COUNT = 5  # of 6, for an interior cell. A scan may have holes, or no underside


def wrap_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (V, 3) vertices and (T, 3) triangles of a mesh around (N, 3) `points`, which do not all coincide.

    The grid follows the principal axes, so the mesh rotates with the points.
    """
    centroid = points.mean(0)
    axes = np.linalg.eigh(np.cov(points.T)).eigenvectors
    local_points = (points - centroid) @ axes
    # Each axis points to the side of the longer tail.
    signs = np.where((local_points**3).sum(0) < 0, -1, 1)
    local_points *= signs
    pitch = _select_pitch(local_points)
    origin = local_points.min(0) - PADDING * pitch
    cells = np.rint((local_points - origin) / pitch).astype(np.int64)
    is_empty = np.ones(cells.max(0) + PADDING + 1, bool)
    is_empty[*cells.T] = False

    # A morphological closing: dilation bridges the gaps between points, and erosion restores the size.
    is_solid = _fill_interior(lazy_scipy.ndimage.distance_transform_edt(is_empty) <= CLOSING_RADIUS)
    depths = lazy_scipy.ndimage.distance_transform_edt(is_solid) - (CLOSING_RADIUS - OFFSET)
    vertices, triangles = extract_isosurface(lazy_scipy.ndimage.gaussian_filter(depths, BLUR_RADIUS))
    return (vertices * pitch + origin) * signs @ axes.T + centroid, triangles


def extract_isosurface(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of the surface where the 3D `field`, negative on its border, is 0.

    This is Gibson's surface nets: a quad for each grid edge that the surface crosses, and a vertex for each cell.
    """
    crossings = []
    quads = []
    for axis in range(3):
        step, first_side, second_side = np.roll(np.eye(3, dtype=np.int64), -axis, 0)
        starts = np.argwhere(np.diff(field > 0, axis=axis))
        start_values = field[*starts.T]
        crossings.append(starts + np.outer(start_values / (start_values - field[*(starts + step).T]), step))
        cells = starts[:, None] - [0 * step, first_side, first_side + second_side, second_side]
        cell_keys = np.ravel_multi_index(tuple(cells.transpose(2, 0, 1)), field.shape)
        quads.append(np.where(start_values[:, None] > 0, cell_keys, cell_keys[:, ::-1]))
    corners = np.unique(np.concatenate(quads), return_inverse=True)[1]
    sums = [np.bincount(corners.ravel(), coordinates.repeat(4)) for coordinates in np.concatenate(crossings).T]
    vertices = np.transpose(sums) / np.bincount(corners.ravel())[:, None]
    return vertices, corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _select_pitch(points: np.ndarray) -> float:
    extents = np.ptp(points, axis=0)
    # Sorting makes the sample independent of the points' order.
    order = np.argsort(np.square(points).sum(1))
    sample = points[np.random.default_rng(0).permutation(order)[:MAX_SPACING_POINT_COUNT]]
    spacing = np.median(lazy_scipy.spatial.KDTree(sample).query(sample, [SPACING_NEIGHBOR_COUNT + 1])[0])
    pitch = np.clip(PITCH_PER_SPACING * spacing, extents.max() / MAX_CELL_COUNT**0.5, extents.max() / MIN_RESOLUTION)
    while np.prod(extents / pitch + 2 * PADDING) > MAX_CELL_COUNT:
        pitch *= 1.05
    return float(pitch)


def _fill_interior(is_solid: np.ndarray) -> np.ndarray:
    blocked_counts = np.zeros(is_solid.shape, np.uint8)
    for axis in range(3):
        blocked_counts += np.logical_or.accumulate(is_solid, axis)
        blocked_counts += np.flip(np.logical_or.accumulate(np.flip(is_solid, axis), axis), axis)
    return blocked_counts >= MIN_BLOCKED_DIRECTION_COUNT
