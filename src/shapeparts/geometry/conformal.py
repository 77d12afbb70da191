"""Haker's conformal map to the sphere, and the Möbius transformations that minimize its area distortion."""

from typing import Literal

import numpy as np
from scipy.sparse import coo_array, csc_array, diags_array

from shapeparts.core import lazy_scipy
from shapeparts.core.jit import compile_kernel
from shapeparts.core.shape import compute_triangle_areas
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.remeshing import find_unique_edges
from shapeparts.geometry.surface import Surface

DistortionEnergy = Literal["E1", "E2"]
MAX_FLIPPED_AREA_FRACTION = 0.01
MAX_CENTERING_ITERATIONS = 100
CENTERING_TOLERANCE = 1e-4
CENTERING_STEP_SIZE = 0.7


class ConformalSphereMap:
    """A map of a surface's largest component to the unit sphere, with holes capped and the center of mass at 0."""

    def __init__(self, surface: Surface) -> None:
        self.surface_triangle_indices = _find_largest_component(surface)
        vertex_indices, triangles = np.unique(surface.triangles[self.surface_triangle_indices], return_inverse=True)
        self.vertices, self.triangles = _cap_holes(surface.vertices[vertex_indices], triangles)
        areas = compute_triangle_areas(self.vertices, self.triangles) + 1e-18
        self.areas = areas / areas.sum()
        vertex_masses = np.bincount(self.triangles.ravel(), self.areas.repeat(3)) / 3
        sphere_points = _compute_haker_map(self.vertices, self.triangles, self.areas)
        self.sphere_points = _center_on_sphere(sphere_points, vertex_masses)  # (V, 3) the image of each vertex
        is_mirrored = self.areas @ np.sign(compute_spherical_areas(self.sphere_points, self.triangles)) < 0
        if is_mirrored:
            self.sphere_points[:, 0] *= -1

    def compute_flipped_area_fraction(self) -> float:
        """Return the fraction of the area whose orientation the map reverses. It is large if the genus is not 0."""
        # The negation counts NaN areas as flipped.
        is_flipped = ~(compute_spherical_areas(self.sphere_points, self.triangles) > -1e-14)
        return float(self.areas @ is_flipped)

    def minimize_area_distortion(self, energy: DistortionEnergy) -> np.ndarray:
        """Return the (V, 3) sphere points after the Möbius transformation that minimizes `energy`.

        With A and A' a triangle's area fractions on the mesh and the sphere, E1 = max |A - A'| and E2 = max |1 - A'/A|.
        """
        corner_sums = self.sphere_points[self.triangles].sum(1)
        centroids = corner_sums / np.linalg.norm(corner_sums, axis=1, keepdims=True)
        sphere_areas = np.abs(compute_spherical_areas(self.sphere_points, self.triangles))
        min_area = 0.1 / len(self.areas)  # stops the relative errors of sliver triangles from dominating E2
        weights = np.ones(len(self.areas)) if energy == "E1" else 1 / np.maximum(self.areas, min_area)
        initial_simplex = np.r_[np.zeros((1, 3)), 0.1 * np.eye(3)]
        result = lazy_scipy.optimize.minimize(
            _estimate_max_distortion,
            initial_simplex[0],
            args=(np.ascontiguousarray(centroids.T), sphere_areas, self.areas, weights),
            method="Nelder-Mead",
            options={"initial_simplex": initial_simplex, "xatol": 3e-3, "fatol": np.inf},
        )
        return apply_mobius_transform(self.sphere_points, result.x)


def compute_spherical_areas(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return (T,) signed areas as fractions of the unit sphere, positive for counterclockwise triangles."""
    a, b, c = (points[vertex_indices] for vertex_indices in triangles.T)
    triple_products = np.einsum("ij,ij->i", a, np.cross(b - a, c - a))
    return np.arctan2(triple_products, 1 + (a * b + b * c + c * a) @ np.ones(3)) / (2 * np.pi)


def apply_mobius_transform(points: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Return (N, 3) `points` of the unit sphere under the conformal map that moves the interior point `center` to 0."""
    offsets = points - center
    squared_distances = np.square(offsets) @ np.ones((3, 1))
    return (1 - center @ center) * offsets / squared_distances - center


def compute_cotangent_laplacian(vertices: np.ndarray, triangles: np.ndarray) -> csc_array:
    """Return the (V, V) positive semi-definite cotangent Laplacian."""
    apex_indices = triangles.ravel()
    next_indices = triangles[:, [1, 2, 0]].ravel()
    previous_indices = triangles[:, [2, 0, 1]].ravel()
    u = vertices[next_indices] - vertices[apex_indices]
    v = vertices[previous_indices] - vertices[apex_indices]
    dot_products = np.einsum("ij,ij->i", u, v).reshape(-1, 3)
    # The lower bound keeps the cotangents of degenerate triangles finite.
    areas = np.maximum(compute_triangle_areas(vertices, triangles), 1e-5 * dot_products.sum(1) + 1e-30)
    half_cotangents = dot_products / (4 * areas[:, None])
    weights = coo_array((half_cotangents.ravel(), (next_indices, previous_indices)), (len(vertices), len(vertices)))
    weights = weights + weights.T
    return csc_array(diags_array(weights.sum(0)) - weights)


@compile_kernel(nogil=True, fastmath=True, error_model="numpy")
def _estimate_max_distortion(
    center: np.ndarray, centroids: np.ndarray, sphere_areas: np.ndarray, mesh_areas: np.ndarray, weights: np.ndarray
) -> float:
    """Return the maximum weighted area error after the Möbius transformation that moves `center` to the origin.

    Each area scales by the square of the conformal factor at its centroid. `centroids` is (3, T), for vectorization.
    """
    x = center[0]
    y = center[1]
    z = center[2]
    margin = 1 - x * x - y * y - z * z
    max_error = 0.0
    for i in range(len(mesh_areas)):
        squared_distance = (centroids[0, i] - x) ** 2 + (centroids[1, i] - y) ** 2 + (centroids[2, i] - z) ** 2
        conformal_factor = margin / squared_distance
        area_error = abs(mesh_areas[i] - sphere_areas[i] * conformal_factor * conformal_factor)
        max_error = max(max_error, area_error * weights[i])
    # The transformation degenerates as `center` approaches the sphere, so a barrier keeps the optimizer inside.
    return max_error if margin > 0.1 else 1e30


def _find_largest_component(surface: Surface) -> np.ndarray:
    """Return the triangle indices of the vertex-connected component with the largest area."""
    edges = surface.triangles[:, [0, 1, 1, 2]].reshape(-1, 2)
    vertex_component_ids = label_connected_components(len(surface.vertices), edges)
    component_ids = vertex_component_ids[surface.triangles[:, 0]]
    return np.flatnonzero(component_ids == np.bincount(component_ids, surface.areas).argmax())


def _cap_holes(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles, with a center vertex and a triangle fan appended for each boundary loop."""
    _, triangle_edge_indices = find_unique_edges(triangles)
    edge_indices = triangle_edge_indices.ravel()
    is_boundary = np.bincount(edge_indices)[edge_indices] == 1
    # Reversed half-edges give each fan the winding of its neighbors.
    boundary_edges = triangles[:, [1, 0, 2, 1, 0, 2]].reshape(-1, 2)[is_boundary]
    boundary_vertex_indices = boundary_edges[:, 0]
    component_ids = label_connected_components(len(vertices), boundary_edges)
    _, hole_indices = np.unique(component_ids[boundary_vertex_indices], return_inverse=True)
    coordinate_sums = [np.bincount(hole_indices, coordinates) for coordinates in vertices[boundary_vertex_indices].T]
    hole_centers = np.stack(coordinate_sums, 1) / np.bincount(hole_indices)[:, None]
    cap_triangles = np.c_[boundary_edges, len(vertices) + hole_indices]
    return np.r_[vertices, hole_centers], np.r_[triangles, cap_triangles]


def _compute_haker_map(vertices: np.ndarray, triangles: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return (V, 3) sphere points: the inverse stereographic projection of the solution of Δz = (∂u - i ∂v) δ."""
    pole_vertex_indices = triangles[_select_pole_triangle(vertices, triangles, areas)]
    u, v = vertices[pole_vertex_indices[1:]] - vertices[pole_vertex_indices[0]]
    planar_corners = np.array([0, u @ u, u @ v + 1j * np.linalg.norm(np.cross(u, v))])
    right_hand_side = np.zeros(len(vertices), complex)
    right_hand_side[pole_vertex_indices] = np.roll(planar_corners, 1) - np.roll(planar_corners, -1)

    # The diagonal shift removes the Laplacian's constant null vector.
    laplacian = compute_cotangent_laplacian(vertices, triangles) + 1e-10 * diags_array(np.ones(len(vertices)))
    solver = lazy_scipy.sparse_linalg.splu(
        csc_array(laplacian), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    plane_points = solver.solve(np.c_[right_hand_side.real, right_hand_side.imag])

    # Put half of the vertices in each hemisphere.
    plane_points -= np.median(plane_points, 0)
    plane_points /= np.median(np.linalg.norm(plane_points, axis=1)) + 1e-300
    squared_norms = np.square(plane_points).sum(1)
    return np.c_[2 * plane_points, squared_norms - 1] / (squared_norms + 1)[:, None]


def _select_pole_triangle(vertices: np.ndarray, triangles: np.ndarray, areas: np.ndarray) -> int:
    """Return the index of a well-shaped triangle near the origin.

    A pole on an extremity would shrink the rest of the surface below the rounding error.
    """
    corners = vertices[triangles]
    squared_edge_length_sums = np.square(corners - corners[:, [1, 2, 0]]).sum((1, 2))
    qualities = areas / (squared_edge_length_sums + 1e-30)
    return int(np.argmax(qualities / (1 + np.linalg.norm(corners[:, 0], axis=1))))


def _center_on_sphere(points: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return (V, 3) `points` after Möbius transformations that move their center of mass to the origin."""
    for _ in range(MAX_CENTERING_ITERATIONS):
        center_of_mass = masses @ points
        if np.linalg.norm(center_of_mass) < CENTERING_TOLERANCE:
            break
        points = apply_mobius_transform(points, CENTERING_STEP_SIZE * center_of_mass)
    return points / np.linalg.norm(points, axis=1, keepdims=True)
