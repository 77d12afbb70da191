"""An orthographic z-buffer rasterizer for meshes, point clouds and voxel grids."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from shapeparts.core.jit import compile_kernel
from shapeparts.core.shape import Shape
from shapeparts.geometry.point_components import estimate_point_spacing
from shapeparts.geometry.sampling import SurfaceSample
from shapeparts.geometry.voxelization import compute_bounds

UP_DIRECTIONS = ("+x", "+y", "+z", "-x", "-y", "-z")
DEFAULT_ELEVATION = 22  # degrees
SUPERSAMPLING = 2  # samples per pixel along each axis
FILL_FRACTION = 0.9  # of the image width, for a shape rendered without a viewport
SPHERE_RADIUS_FACTOR = 0.69  # a point's radius, in units of the cloud's point spacing
LIGHT_DIRECTION = np.array([-0.35, 0.55, 0.76])  # in camera coordinates
AMBIENT_INTENSITY = 0.58
DIFFUSE_INTENSITY = 0.52
OCCLUSION_STRENGTH = 1.1
MIN_OCCLUSION_FACTOR = 0.6
BARYCENTRIC_TOLERANCE = 1e-9  # prevents cracks along shared edges
DEPTH_BIAS = 1e-4  # prevents z-fighting: the first of two coplanar triangles is drawn


class Viewport(NamedTuple):
    """A square orthographic window in the shape's coordinates, independent of the camera's direction."""

    center: np.ndarray
    width: float

    @classmethod
    def from_sample(cls, sample: SurfaceSample) -> Viewport:
        """Return a viewport that contains the bounding sphere of `sample`, with a 5% margin."""
        normalized_radius = float(np.linalg.norm(sample.points, axis=1).max())
        return cls(sample.center, 2.1 * sample.scale * normalized_radius)


class GBuffer(NamedTuple):
    """The rasterizer's (size, size) per-pixel outputs."""

    element_indices: np.ndarray  # -1 for the background
    depth: np.ndarray  # in pixels, increasing toward the camera
    shading: np.ndarray  # undefined for the background


def compute_view_matrix(up_axis: int, azimuth: float, elevation: float = DEFAULT_ELEVATION) -> np.ndarray:
    """Return the (3, 3) rotation whose columns point right, up and toward the camera.

    `up_axis` is an index in UP_DIRECTIONS, and the angles are in degrees.
    """
    theta, phi = np.radians([azimuth, elevation])
    toward_camera = np.array([np.sin(phi), np.cos(phi) * np.cos(theta), np.cos(phi) * np.sin(theta)])
    right = np.array([0, -np.sin(theta), np.cos(theta)])
    x_up_matrix = np.stack([right, np.cross(toward_camera, right), toward_camera], axis=1)
    if UP_DIRECTIONS[up_axis].startswith("-"):
        x_up_matrix[:2] *= -1  # a half rotation about a horizontal axis
    return np.roll(x_up_matrix, up_axis, axis=0)


def rasterize_shape(shape: Shape, view_matrix: np.ndarray, size: int, viewport: Viewport | None = None) -> GBuffer:
    """Rasterize `shape` at `size` by `size` pixels. Without a `viewport`, fit the image to the shape."""
    if shape.missing_point_mask is not None:
        buffer = rasterize_shape(shape.remove_missing_points(), view_matrix, size, viewport)
        point_indices = np.append(np.flatnonzero(~shape.missing_point_mask), -1).astype(np.int32)
        return buffer._replace(element_indices=point_indices[buffer.element_indices])
    points = shape.vertices @ view_matrix
    if viewport is None:
        lower, upper = compute_bounds(points[shape.used_vertex_indices] if shape.faces else points)
        center = (lower + upper) / 2
        extents = upper - lower
        # The lower bound keeps the width positive for a line segment that points at the camera.
        width = extents[:2].max(initial=1e-3 * extents.max()) / FILL_FRACTION
    else:
        center = viewport.center @ view_matrix
        width = viewport.width
    screen_points = (points - center) * (np.array([1, -1, 1]) * size / width) + size / 2

    element_indices = np.full((size, size), -1, np.int32)
    depth = np.full((size, size), -1e9, np.float32)
    shading = np.empty((size, size), np.float32)
    if shape.faces:
        _rasterize_triangles(screen_points, shape.faces.triangles, element_indices, depth, shading)
        if len(shape.faces.triangles) > len(shape):
            # The appended entry maps the background's index, -1, to itself.
            face_indices = np.append(shape.faces.triangle_face_indices, -1).astype(np.int32)
            element_indices = face_indices[element_indices]
    else:
        radius = max(1.0, SPHERE_RADIUS_FACTOR * estimate_unnormalized_spacing(points) * size / width)
        _rasterize_spheres(screen_points, radius, element_indices, depth, shading)
    return GBuffer(element_indices, depth, shading)


def render_shape(
    shape: Shape, colors: np.ndarray, view_matrix: np.ndarray, size: int = 256, viewport: Viewport | None = None
) -> Image.Image:
    """Render `shape` on a white background, with (element_count, 3) RGB `colors`."""
    buffer = rasterize_shape(shape, view_matrix, size * SUPERSAMPLING, viewport)
    occlusion_radius = min(4, max(1, size // 64))
    return Image.fromarray(shade_pixels(*buffer, colors, occlusion_radius))


def estimate_unnormalized_spacing(points: np.ndarray) -> float:
    """Return the spacing of (N, 3) `points` in their own unit."""
    lower, upper = compute_bounds(points)
    max_extent = (upper - lower).max()
    return max_extent * estimate_point_spacing((points - (lower + upper) / 2) / max_extent)


def shade_pixels(
    element_indices: np.ndarray, depth: np.ndarray, shading: np.ndarray, colors: np.ndarray, occlusion_radius: int
) -> np.ndarray:
    """Resolve a supersampled G-buffer to a (size, size, 3) image.

    Screen-space ambient occlusion makes silhouettes visible between surfaces of the same color.
    """
    size = len(element_indices) // SUPERSAMPLING
    color_sums = np.full((size, size, 3), 255 * SUPERSAMPLING**2, np.float32)
    _add_pixel_colors(color_sums, element_indices, depth, shading, colors, occlusion_radius)
    return (color_sums / SUPERSAMPLING**2).astype(np.uint8)


@compile_kernel(fastmath=True)
def _add_pixel_colors(
    color_sums: np.ndarray,
    element_indices: np.ndarray,
    depth: np.ndarray,
    shading: np.ndarray,
    colors: np.ndarray,
    occlusion_radius: int,
) -> None:
    """Replace the white background in `color_sums` wherever the G-buffer has an element."""
    buffer_size = len(element_indices)
    size = len(color_sums)
    for row in range(buffer_size):
        for column in range(buffer_size):
            element_index = element_indices[row, column]
            if element_index < 0:
                continue
            occlusion = 0.0
            for offset in occlusion_radius, -occlusion_radius:
                neighbor_row = min(buffer_size - 1, max(0, row + offset))
                neighbor_column = min(buffer_size - 1, max(0, column + offset))
                for neighbor_depth in depth[neighbor_row, column], depth[row, neighbor_column]:
                    occlusion += min(max(neighbor_depth - depth[row, column], 0), size / 6)
            intensity = shading[row, column] * max(1 - OCCLUSION_STRENGTH * occlusion / size, MIN_OCCLUSION_FACTOR)
            for channel in range(3):
                value = min(255, colors[element_index, channel] * intensity)
                color_sums[row // SUPERSAMPLING, column // SUPERSAMPLING, channel] += value - 255


@compile_kernel(inline="always")
def _compute_shading(x: float, y: float, z: float) -> float:
    """Return the Lambertian intensity for a screen-space normal (y down) of any length.

    Shading is two-sided, because real meshes have inconsistent winding.
    """
    dot_product = x * LIGHT_DIRECTION[0] - y * LIGHT_DIRECTION[1] + z * LIGHT_DIRECTION[2]
    cosine = dot_product * np.sign(z) / (x * x + y * y + z * z + 1e-30) ** 0.5
    return AMBIENT_INTENSITY + DIFFUSE_INTENSITY * max(cosine, 0.0)


@compile_kernel(inline="always")
def _compute_pixel_range(lower: float, upper: float, size: int) -> range:
    """Return the integers in [`lower`, `upper`] that are also in [0, `size`)."""
    return range(max(0, int(np.ceil(lower))), min(size, int(np.floor(upper)) + 1))


@compile_kernel(nogil=True, error_model="numpy")
def _rasterize_triangles(
    points: np.ndarray, triangles: np.ndarray, element_indices: np.ndarray, depth: np.ndarray, shading: np.ndarray
) -> None:
    """Draw (T, 3) `triangles` over (N, 3) screen-space `points` into the three buffers."""
    size = len(element_indices)
    for triangle_index in range(len(triangles)):
        a = triangles[triangle_index, 0]
        b = triangles[triangle_index, 1]
        c = triangles[triangle_index, 2]
        ab_x = points[b, 0] - points[a, 0]
        ab_y = points[b, 1] - points[a, 1]
        ab_z = points[b, 2] - points[a, 2]
        ac_x = points[c, 0] - points[a, 0]
        ac_y = points[c, 1] - points[a, 1]
        ac_z = points[c, 2] - points[a, 2]
        determinant = ab_x * ac_y - ab_y * ac_x
        if determinant == 0:
            continue
        intensity = _compute_shading(ab_y * ac_z - ab_z * ac_y, ab_z * ac_x - ab_x * ac_z, determinant)
        min_x = min(points[a, 0], points[b, 0], points[c, 0])
        max_x = max(points[a, 0], points[b, 0], points[c, 0])
        min_y = min(points[a, 1], points[b, 1], points[c, 1])
        max_y = max(points[a, 1], points[b, 1], points[c, 1])
        for row in _compute_pixel_range(min_y, max_y, size):
            for column in _compute_pixel_range(min_x, max_x, size):
                x = column - points[a, 0]
                y = row - points[a, 1]
                # The barycentric weights of b and c.
                u = (x * ac_y - y * ac_x) / determinant
                v = (y * ab_x - x * ab_y) / determinant
                z = points[a, 2] + u * ab_z + v * ac_z
                if min(u, v, 1 - u - v) >= -BARYCENTRIC_TOLERANCE and z > depth[row, column] + DEPTH_BIAS:
                    element_indices[row, column] = triangle_index
                    depth[row, column] = z
                    shading[row, column] = intensity


@compile_kernel(nogil=True)
def _rasterize_spheres(
    points: np.ndarray, radius: float, element_indices: np.ndarray, depth: np.ndarray, shading: np.ndarray
) -> None:
    """Draw a sphere of `radius` pixels at each of the (N, 3) screen-space `points` into the three buffers."""
    size = len(element_indices)
    for i in range(len(points)):
        for row in _compute_pixel_range(points[i, 1] - radius, points[i, 1] + radius, size):
            for column in _compute_pixel_range(points[i, 0] - radius, points[i, 0] + radius, size):
                x = column - points[i, 0]
                y = row - points[i, 1]
                height = max(radius * radius - x * x - y * y, 0.0) ** 0.5
                if height > 0 and points[i, 2] + height > depth[row, column]:
                    element_indices[row, column] = i
                    depth[row, column] = points[i, 2] + height
                    # Bending the normal toward the camera lowers the contrast between adjacent spheres.
                    shading[row, column] = _compute_shading(x, y, height + radius)
