"""Ray-triangle intersection, accelerated by a bounding volume hierarchy (BVH)."""

import numpy as np

from shapeparts.core.jit import compile_kernel

Vector = tuple[np.float32, np.float32, np.float32]

MAX_LEAF_SIZE = 4  # triangles
BOX_PADDING = 1e-6  # gives the box of an axis-aligned triangle a thickness
BARYCENTRIC_TOLERANCE = 1e-5  # stops rays from passing between adjacent triangles
MIN_HIT_DISTANCE = 1e-5  # excludes the triangle that a ray starts on
AXIS_SAMPLE_COUNT = 32  # points that estimate a node's longest axis
STACK_SIZE = 64  # more than the depth of any tree


class RayCaster:
    """A BVH over the triangles with (T, 3, 3) `corners`."""

    def __init__(self, corners: np.ndarray) -> None:
        self._corners, self._boxes, self._order = _build_bvh(corners.astype(np.float32))

    def cast_rays(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the (N, R) hit distances from (N, 3) `origins` along (N, R, 3) unit `directions`; inf for a miss."""
        return self.find_hits(origins, directions)[0]

    def find_hits(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances of `cast_rays`, and the (N, R) index of each hit triangle; arbitrary for a miss."""
        rays = np.ascontiguousarray(origins, np.float32), np.ascontiguousarray(directions, np.float32)
        distances, ranks = _traverse_bvh(self._corners, self._boxes, *rays)
        return distances, self._order[ranks]


def _build_bvh(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `corners` in leaf order, the (nodes, 2, 3) minimum and maximum of each node's box, and that order.

    The tree is complete and implicit: the root is node 1, and node n has the children 2n and 2n + 1.
    """
    leaf_count = 1
    while leaf_count * MAX_LEAF_SIZE < len(corners):
        leaf_count *= 2
    corner_sums = np.ascontiguousarray(corners[:, 0] + corners[:, 1] + corners[:, 2])  # ordered as the centroids are
    order = np.arange(len(corners))
    _sort_into_leaves(corner_sums, order, leaf_count)
    sorted_corners = corners.take(order, 0)
    boxes = np.tile(np.array([[1e30] * 3, [-1e30] * 3], np.float32), (2 * leaf_count, 1, 1))
    _expand_node_boxes(boxes, sorted_corners)
    return sorted_corners, boxes, order


@compile_kernel()
def _sort_into_leaves(points: np.ndarray, order: np.ndarray, leaf_count: int) -> None:
    """Rearrange `order` in place, by splitting each node's `points` at the median of their longest axis."""
    triangle_count = len(order)
    level_size = 1
    while level_size < leaf_count:
        for i in range(level_size):
            start, stop = _get_triangle_range(i, level_size, triangle_count)
            middle, _ = _get_triangle_range(2 * i + 1, 2 * level_size, triangle_count)
            axis = _estimate_longest_axis(points, order, start, stop)
            _partition_at_median(points, axis, order, start, middle, stop)
        level_size *= 2


@compile_kernel(inline="always")
def _get_triangle_range(index_in_level: int, level_size: int, triangle_count: int) -> tuple[int, int]:
    """Return the start and stop of a node's triangles. The nodes of one level divide the triangles equally."""
    start = index_in_level * triangle_count // level_size
    stop = (index_in_level + 1) * triangle_count // level_size
    return start, stop


@compile_kernel()
def _estimate_longest_axis(points: np.ndarray, order: np.ndarray, start: int, stop: int) -> int:
    """Return the axis along which a sample of points[order[start:stop]] has the largest extent."""
    stride = 1 + (stop - start) // AXIS_SAMPLE_COUNT
    longest_axis = 0
    max_extent = -1.0
    for axis in range(3):
        minimum = np.inf
        maximum = -np.inf
        for i in range(start, stop, stride):
            minimum = min(minimum, points[order[i], axis])
            maximum = max(maximum, points[order[i], axis])
        if maximum - minimum > max_extent:
            longest_axis = axis
            max_extent = maximum - minimum
    return longest_axis


@compile_kernel()
def _partition_at_median(points: np.ndarray, axis: int, order: np.ndarray, start: int, middle: int, stop: int) -> None:
    """Partition order[start:stop] in place around the index `middle`, by the points' `axis` (Hoare's quickselect)."""
    left = start
    right = stop - 1
    while left < right:
        pivot = points[order[middle], axis]
        i = left
        j = right
        while i <= j:
            while points[order[i], axis] < pivot:
                i += 1
            while points[order[j], axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                i += 1
                j -= 1
        if j < middle:
            left = i
        if middle < i:
            right = j


@compile_kernel()
def _expand_node_boxes(boxes: np.ndarray, corners: np.ndarray) -> None:
    """Expand the empty `boxes` in place, from the leaves up, to bound `corners` in leaf order."""
    leaf_count = len(boxes) // 2
    for node in range(2 * leaf_count - 1, 0, -1):
        parent = node // 2
        for axis in range(3):
            if node >= leaf_count:
                start, stop = _get_triangle_range(node - leaf_count, leaf_count, len(corners))
                for i in range(start, stop):
                    for corner in range(3):
                        boxes[node, 0, axis] = min(boxes[node, 0, axis], corners[i, corner, axis] - BOX_PADDING)
                        boxes[node, 1, axis] = max(boxes[node, 1, axis], corners[i, corner, axis] + BOX_PADDING)
            boxes[parent, 0, axis] = min(boxes[parent, 0, axis], boxes[node, 0, axis])
            boxes[parent, 1, axis] = max(boxes[parent, 1, axis], boxes[node, 1, axis])


@compile_kernel(nogil=True, error_model="numpy")
def _traverse_bvh(
    corners: np.ndarray, boxes: np.ndarray, origins: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, R) distance to each ray's nearest hit and its row in `corners`, by depth-first search."""
    distances = np.empty(directions.shape[:2], np.float32)
    ranks = np.zeros(directions.shape[:2], np.int64)
    leaf_count = len(boxes) // 2
    stack = np.empty(STACK_SIZE, np.int64)
    for i in range(len(origins)):
        origin = (origins[i, 0], origins[i, 1], origins[i, 2])
        for j in range(directions.shape[1]):
            direction = _get_vector(directions, i, j)
            inverse_direction = _invert_components(direction)
            hit_distance = np.float32(np.inf)
            stack[0] = 1
            stack_size = 1
            while stack_size:
                stack_size -= 1
                node = stack[stack_size]
                box_minimum = _subtract_vectors(_get_vector(boxes, node, 0), origin)
                box_maximum = _subtract_vectors(_get_vector(boxes, node, 1), origin)
                if not _intersect_box(box_minimum, box_maximum, inverse_direction, hit_distance):
                    continue
                if node < leaf_count:
                    stack[stack_size] = 2 * node
                    stack[stack_size + 1] = 2 * node + 1
                    stack_size += 2
                    continue
                start, stop = _get_triangle_range(node - leaf_count, leaf_count, len(corners))
                for k in range(start, stop):
                    a = _get_vector(corners, k, 0)
                    b = _get_vector(corners, k, 1)
                    c = _get_vector(corners, k, 2)
                    distance = _intersect_triangle(origin, direction, a, b, c, hit_distance)
                    if distance < hit_distance:
                        hit_distance = distance
                        ranks[i, j] = k
            distances[i, j] = hit_distance
    return distances, ranks


@compile_kernel(inline="always")
def _intersect_box(minimum: Vector, maximum: Vector, inverse_direction: Vector, max_distance: np.float32) -> bool:
    """Return whether a ray from 0 enters the box within `max_distance` (the slab test)."""
    entry_distance = np.float32(0)
    exit_distance = max_distance
    for axis in range(3):
        distance_to_minimum = minimum[axis] * inverse_direction[axis]
        distance_to_maximum = maximum[axis] * inverse_direction[axis]
        entry_distance = max(entry_distance, min(distance_to_minimum, distance_to_maximum))
        exit_distance = min(exit_distance, max(distance_to_minimum, distance_to_maximum))
    return bool(entry_distance <= exit_distance)


@compile_kernel(inline="always")
def _intersect_triangle(
    origin: Vector, direction: Vector, a: Vector, b: Vector, c: Vector, max_distance: np.float32
) -> np.float32:
    """Return the distance at which the ray hits triangle abc, or `max_distance` if it has no nearer hit."""
    ab = _subtract_vectors(b, a)
    ac = _subtract_vectors(c, a)
    offset = _subtract_vectors(origin, a)
    # Cramer's rule for origin + distance * direction = a + u * ab + v * ac.
    determinant = _compute_determinant(direction, ab, ac)
    u = _compute_determinant(direction, offset, ac) / determinant
    v = _compute_determinant(direction, ab, offset) / determinant
    distance = -_compute_determinant(offset, ab, ac) / determinant
    is_inside = u >= -BARYCENTRIC_TOLERANCE and v >= -BARYCENTRIC_TOLERANCE and u + v <= 1 + BARYCENTRIC_TOLERANCE
    if is_inside and MIN_HIT_DISTANCE < distance < max_distance:
        return distance
    return max_distance


@compile_kernel(inline="always")
def _get_vector(array: np.ndarray, i: int, j: int) -> Vector:
    """Return array[i, j] as a tuple, which Numba holds in registers."""
    return array[i, j, 0], array[i, j, 1], array[i, j, 2]


@compile_kernel(inline="always")
def _subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compile_kernel(inline="always")
def _invert_components(vector: Vector) -> Vector:
    """Return the float32 reciprocals, offset so that a component of 0 has a finite one."""
    one = np.float32(1)
    epsilon = np.float32(1e-20)
    return one / (vector[0] + epsilon), one / (vector[1] + epsilon), one / (vector[2] + epsilon)


@compile_kernel(inline="always")
def _compute_determinant(a: Vector, b: Vector, c: Vector) -> np.float32:
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])
