"""A 3D shape as stored in its file. Labels and predictions are indexed by its elements."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from shapeparts.core.attributes import Attributes, Domain
from shapeparts.core.errors import InputError, format_list
from shapeparts.core.faces import Faces
from shapeparts.core.html import format_html_table
from shapeparts.core.jit import compile_kernel

type Axis = Literal["x", "y", "z"]

DEFAULT_NAME = "shape"
MAX_ELEMENTS = 50_000_000
MAX_COORDINATE = 1e30
METERS_PER_UNIT = {"km": 1000, "m": 1, "dm": 0.1, "cm": 0.01, "mm": 0.001, "µm": 1e-6, "ft": 0.3048, "in": 0.0254}
_MIN_EXTENT = 1e-60  # surface area of a mesh, or bounding box length of a point cloud
_MAX_LISTED_NAMES = 12
_QUICK_CHECK_COUNT = 64  # triangles or points, which nearly always suffice to show a nonzero extent


@compile_kernel(nogil=True)
def compute_area_vectors(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the (T, 3) right-handed normals of (T, 3) `triangles`, each scaled by the triangle's area."""
    area_vectors = np.empty((len(triangles), 3))
    for t in range(len(triangles)):
        a = triangles[t, 0]
        b = triangles[t, 1]
        c = triangles[t, 2]
        ab_x = vertices[b, 0] - vertices[a, 0]
        ab_y = vertices[b, 1] - vertices[a, 1]
        ab_z = vertices[b, 2] - vertices[a, 2]
        ac_x = vertices[c, 0] - vertices[a, 0]
        ac_y = vertices[c, 1] - vertices[a, 1]
        ac_z = vertices[c, 2] - vertices[a, 2]
        area_vectors[t, 0] = (ab_y * ac_z - ab_z * ac_y) / 2
        area_vectors[t, 1] = (ab_z * ac_x - ab_x * ac_z) / 2
        area_vectors[t, 2] = (ab_x * ac_y - ab_y * ac_x) / 2
    return area_vectors


@compile_kernel(nogil=True)
def compute_triangle_areas(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the (T,) areas of (T, 3) `triangles`."""
    area_vectors = compute_area_vectors(vertices, triangles)
    areas = np.empty(len(triangles))
    for t in range(len(triangles)):
        areas[t] = np.sqrt(area_vectors[t, 0] ** 2 + area_vectors[t, 1] ** 2 + area_vectors[t, 2] ** 2)
    return areas


@compile_kernel(nogil=True)
def _is_within_coordinate_limit(coordinates: np.ndarray) -> bool:
    """Check the (N,) `coordinates` in one pass, without branches so that it is vectorized. NaN fails."""
    valid_count = 0
    for i in range(len(coordinates)):
        valid_count += abs(coordinates[i]) < MAX_COORDINATE
    return valid_count == len(coordinates)


@dataclass(frozen=True)
class VoxelGrid:
    """A size³ grid in which voxel (i, j, k) is the cube of side `pitch` at `origin + pitch * [i, j, k]`."""

    size: int
    origin: np.ndarray  # (3,) the minimum corner
    pitch: float

    def compute_voxel_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the (N, 3) integer coordinates of the voxels that contain `points`, clamped to the grid."""
        return np.floor((points - self.origin) / self.pitch).astype(np.int64).clip(0, self.size - 1)

    def compute_voxel_centers(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the (N, 3) centers of the voxels at the integer `coordinates`."""
        return self.origin + (coordinates + 0.5) * self.pitch


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh, a point cloud or a voxel grid, whose elements are its faces, points or occupied voxels."""

    vertices: np.ndarray  # (V, 3) float64; the voxel centers of a voxel grid
    faces: Faces | None = None
    grid: VoxelGrid | None = None
    _: KW_ONLY
    name: str = DEFAULT_NAME
    path: Path | None = None  # the source file
    meters_per_unit: float | None = None  # None if the file states no unit
    up_axis: Axis | None = None  # None if the file states none
    # Called on the first access to `attributes`, so that code that needs only geometry does not pay for them.
    load_attributes: Callable[[], Attributes] = field(default=Attributes, repr=False)

    @classmethod
    def from_arrays(cls, vertices: ArrayLike, faces: Any = None, *, name: str = DEFAULT_NAME) -> Shape:
        """Create a mesh, or a point cloud if there are no `faces`, from copies of the arrays.

        `vertices` is (V, 3). `faces` holds zero-based vertex indices: an (F, K) array, or a list for each polygon.
        """
        try:
            points = _convert_points(vertices)
            has_faces = faces is not None and len(faces) > 0
            polygons = Faces.from_polygons(points, *_flatten_polygons(faces)) if has_faces else None
            shape = cls(points, polygons, name=name)
            shape.validate_geometry()
        except (ValueError, TypeError) as error:
            raise InputError(f"The arrays of {name!r} are invalid: {str(error).rstrip('.')}.") from None
        return shape

    def __getstate__(self) -> dict[str, Any]:
        """Load the attributes before pickling, because a reader's `load_attributes` may be a closure."""
        return vars(self.with_attributes(self.attributes))

    def __repr__(self) -> str:
        return f"<Shape {self.name!r}: {len(self):,} {self.element_type}s>"

    def _repr_html_(self) -> str:
        attributes = self.attributes
        extent = np.nanmax(self.vertices, 0) - np.nanmin(self.vertices, 0)
        items_by_title = {
            "extent": [" x ".join(f"{length:.4g}" for length in extent) + f" {self.unit or ''}"],
            "names": [node.name for node in attributes.nodes if node.name],
            "materials": [material.name for material in attributes.materials if material.name],
            "channels": list(attributes.channels),
            "fields": [*attributes.vertex_fields, *attributes.face_fields],
        }
        rows = [(title, format_list(items, _MAX_LISTED_NAMES)) for title, items in items_by_title.items() if items]
        return format_html_table(f"{self.name}: {len(self):,} {self.element_type}s", rows)

    def __len__(self) -> int:
        return len(self.faces.sizes if self.faces else self.vertices)

    @property
    def element_type(self) -> str:
        """One of "face", "voxel" and "point"."""
        if self.faces:
            return "face"
        if self.grid:
            return "voxel"
        return "point"

    @property
    def unit(self) -> str | None:
        """The symbol of the length unit, such as "mm", or its size, such as "0.5 m". None if the file states none."""
        if self.meters_per_unit is None:
            return None
        for symbol, meters in METERS_PER_UNIT.items():
            if math.isclose(meters, self.meters_per_unit, rel_tol=1e-6):
                return symbol
        return f"{self.meters_per_unit:g} m"

    @cached_property
    def attributes(self) -> Attributes:
        """The names, materials, shading channels and fields."""
        return self.load_attributes()

    def with_attributes(self, attributes: Attributes) -> Shape:
        """Return the same geometry with other `attributes`."""
        return replace(self, load_attributes=partial(replace, attributes))

    @cached_property
    def missing_point_mask(self) -> np.ndarray | None:
        """(E,) the points of a cloud that have a NaN coordinate, as a scanner's misses do. None if there are none."""
        if self.faces or not np.isnan(self.vertices.min()):
            return None
        return np.isnan(self.vertices).any(1)

    def remove_missing_points(self) -> Shape:
        return self if self.missing_point_mask is None else self.select_elements(~self.missing_point_mask)

    @cached_property
    def used_vertex_indices(self) -> np.ndarray:
        """The sorted indices of the vertices that an element references."""
        if not self.faces:
            return np.arange(len(self.vertices))
        return np.flatnonzero(np.bincount(self.faces.corners))

    @cached_property
    def triangle_areas(self) -> np.ndarray:
        """(T,) the area of each triangle of a mesh."""
        assert self.faces
        return compute_triangle_areas(self.vertices, self.faces.triangles)

    @cached_property
    def weights(self) -> np.ndarray:
        """(E,) element weights that sum to 1: proportional to area for faces, uniform for points and voxels."""
        if not self.faces:
            return np.full(len(self), 1 / len(self))
        face_areas = np.bincount(self.faces.triangle_face_indices, self.triangle_areas, len(self))
        return face_areas / self.triangle_areas.sum()

    def compute_element_centers(self, element_indices: np.ndarray) -> np.ndarray:
        """Return an (N, 3) point on each of the indexed elements.

        A polygon's point is the centroid of its first triangle, because a concave polygon may not contain its centroid.
        """
        if not self.faces:
            return self.vertices[element_indices]
        first_triangle_indices = np.searchsorted(self.faces.triangle_face_indices, element_indices)
        return self.vertices[self.faces.triangles[first_triangle_indices]].mean(axis=1)

    def select_elements(self, mask: np.ndarray) -> Shape:
        """Return the elements where the (E,) `mask` is true, with their attributes, without unreferenced vertices."""
        element_indices = np.flatnonzero(mask)
        if not self.faces:
            return self._derive_shape(None, {"vertex": element_indices, "element": element_indices})
        corner_indices = np.flatnonzero(np.repeat(mask, self.faces.sizes))
        corners = self.faces.corners[corner_indices]
        triangles = self.faces.triangles[mask[self.faces.triangle_face_indices]]
        vertex_mask = np.bincount(corners, minlength=len(self.vertices)) > 0
        new_indices = (np.cumsum(vertex_mask) - 1).astype(np.int32)
        faces = Faces(new_indices[corners], self.faces.sizes[mask], new_indices[triangles], self.faces.is_cad)
        vertex_indices = np.flatnonzero(vertex_mask)
        return self._derive_shape(
            faces, {"vertex": vertex_indices, "corner": corner_indices, "element": element_indices}
        )

    def triangulate_faces(self) -> Shape:
        """Return the mesh with one element for each row of `faces.triangles`, and the same vertices and attributes."""
        assert self.faces
        row_indices: dict[Domain, np.ndarray] = {
            "vertex": np.arange(len(self.vertices)),
            "corner": self.faces.triangle_corner_indices.ravel(),
            "element": self.faces.triangle_face_indices,
        }
        return self._derive_shape(Faces.from_triangles(self.faces.triangles), row_indices)

    def _derive_shape(self, faces: Faces | None, row_indices: dict[Domain, np.ndarray]) -> Shape:
        return replace(
            self,
            vertices=self.vertices.take(row_indices["vertex"], 0),
            faces=faces,
            path=None,
            load_attributes=lambda: self.attributes.select_rows(row_indices),
        )

    def validate_geometry(self) -> None:
        """Raise InputError, with a message that is a clause, unless the shape can be segmented."""
        if not 0 < len(self) <= MAX_ELEMENTS:
            raise InputError(f"it has {len(self):,} faces or points, but must have 1 to {MAX_ELEMENTS:,}")
        if not _is_within_coordinate_limit(self.vertices.ravel()):
            if self.missing_point_mask is not None and not self.missing_point_mask.all():
                self.remove_missing_points().validate_geometry()
                return
            raise InputError(f"coordinates must be finite, with a magnitude below {MAX_COORDINATE:g}")
        if not (self._has_extent(slice(_QUICK_CHECK_COUNT)) or self._has_extent(slice(None))):
            raise InputError("it has no surface: all faces have zero area, or all points coincide")

    def _has_extent(self, rows: slice) -> bool:
        if self.faces:
            return compute_triangle_areas(self.vertices, self.faces.triangles[rows]).sum() > _MIN_EXTENT
        return np.ptp(self.vertices[rows], axis=0).max() > _MIN_EXTENT


def _convert_points(vertices: ArrayLike) -> np.ndarray:
    points = np.asarray(vertices)
    if points.ndim != 2 or points.shape[1] != 3 or points.dtype.kind not in "iuf":
        raise InputError(f"vertices must be real numbers of shape (V, 3), got {points.dtype} of shape {points.shape}")
    return np.array(points, np.float64, order="C")


def _flatten_polygons(faces: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the (C,) corners and the (F,) sizes of `faces`."""
    if np.ndim(faces[0]) != 1:
        raise InputError(f"faces must have one row of vertex indices for each face, got shape {np.shape(faces)}")
    if getattr(faces, "ndim", None) == 2:
        corners = np.asarray(faces).flatten()
        sizes = np.full(len(faces), faces.shape[1])
    else:
        corners = np.concatenate(faces)
        sizes = np.array([len(face) for face in faces])
    if corners.dtype.kind not in "iuf":
        raise InputError(f"faces must be integers, got {corners.dtype}")
    if sizes.min() < 3:
        raise InputError(f"faces must have at least 3 corners, got {sizes.min()}")
    return corners, sizes
