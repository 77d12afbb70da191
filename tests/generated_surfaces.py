"""Generated surfaces whose part may lie anywhere: tubes with a bulge, panels with a dent, and machined blocks.

The tests and benchmarks/tables/tags.py share them.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

import shapeparts as sp
from shapeparts.geometry.wrapping import extract_isosurface

STEP_LENGTH = 0.4  # between the spheres of a tube, in units of the trunk's radius
MAX_FIELD_DISTANCE = 1.5


class LabeledMesh(NamedTuple):
    vertices: np.ndarray
    triangles: np.ndarray
    depths: np.ndarray  # (V,) positive on the part


def generate_tubes(rng: np.random.Generator, has_part: bool) -> LabeledMesh:
    """Return tortuous, branching tubes of uneven radius with open ends. The bulge is on a wall or at a bifurcation."""
    trunk = _trace_tube(rng, np.zeros(3), np.array([-1.0, 0, 0]), 1, 14)
    tubes = [trunk]
    is_bifurcated = rng.random() < 0.7
    for side in (1, -1) if is_bifurcated else (0,):
        angle = side * rng.uniform(0.4, 1.5)
        radius = rng.uniform(0.5, 0.95) if side else 1
        tubes.append(_trace_tube(rng, np.zeros(3), np.array([np.cos(angle), np.sin(angle), 0]), radius, 14))
    for _ in range(rng.integers(4)):  # side branches, of which the short ones end in a closed tip
        parent = tubes[rng.integers(len(tubes))]
        start = parent[rng.integers(len(parent) * 2 // 3)]
        radius = max(0.35, start[3] * rng.uniform(0.35, 0.8))
        tubes.append(_trace_tube(rng, start[:3], _sample_direction(rng), radius, rng.uniform(2, 12)))
    lobes = _place_bulge(rng, trunk, is_bifurcated) if has_part else np.empty((0, 4))

    pitch = rng.uniform(0.28, 0.45)
    spheres = np.concatenate([*tubes, lobes])
    origin = (spheres[:, :3] - spheres[:, 3:]).min(0) - 2
    grid_shape = (((spheres[:, :3] + spheres[:, 3:]).max(0) + 2 - origin) / pitch).astype(int)
    tube_field, bulge_field = (
        _compute_distance_field(group, origin, pitch, grid_shape) for group in (np.concatenate(tubes), lobes)
    )
    roughness = ndimage.zoom(rng.normal(size=grid_shape // 4 + 1), 4, order=1)[*map(slice, grid_shape)]
    field = np.minimum(tube_field, bulge_field) + rng.uniform(0.02, 0.12) * roughness
    vertices, triangles = extract_isosurface(-ndimage.gaussian_filter(field, rng.uniform(0.5, 0.9)))
    depths = ndimage.map_coordinates(tube_field - bulge_field, vertices.T, order=1)
    vertices = vertices * pitch + origin

    # A segment is cut out by geodesic distance, and keeps all of the bulge.
    edges = np.c_[triangles.ravel(), np.roll(triangles, 1, 1).ravel()]
    edges = np.unique(np.sort(edges), axis=0)
    graph = csr_array((np.linalg.norm(np.subtract(*vertices[edges.T]), axis=1), edges.T), (len(vertices),) * 2)
    start_index = np.linalg.norm(vertices - rng.normal(0, 1.5, 3), axis=1).argmin()
    distances = dijkstra(graph, directed=False, indices=start_index)
    is_kept = distances < rng.uniform(7, 13) - 2 * has_part  # as when a person cuts closely around a finding
    if has_part:
        is_kept |= dijkstra(graph, directed=False, indices=np.flatnonzero(depths > 0), min_only=True) < 2.5
    used_indices, triangles = np.unique(triangles[is_kept[triangles].all(1)], return_inverse=True)
    return LabeledMesh(vertices[used_indices], triangles, depths[used_indices] - 1e-9)


def generate_panel(rng: np.random.Generator, has_part: bool) -> LabeledMesh:
    """Return a flat or curved sheet, with ribs and a flange on some. The part is one or two elliptical dents."""
    extents = np.array([rng.uniform(1, 1.8), 1])
    spacing = rng.uniform(0.022, 0.04)
    cells = np.indices((extents / spacing).astype(int)).reshape(2, -1).T
    is_interior = ((cells > 0) & (cells < cells.max(0))).all(1, keepdims=True)
    positions = (cells + is_interior * rng.uniform(-0.3, 0.3, cells.shape)) * spacing - extents / 2
    x, y = positions.T
    heights = np.c_[x * x, x * y, y * y, x**3] @ rng.normal(0, 0.2, 4) * (rng.random() < 0.75)
    for _ in range(rng.integers(3)):
        offsets = positions @ _sample_direction(rng, 2) - rng.uniform(-0.4, 0.4)
        heights += rng.uniform(-0.04, 0.04) * np.exp(-np.square(offsets / rng.uniform(0.04, 0.1)))
    heights -= (rng.random() < 0.4) * rng.uniform(2, 6) * np.square((y - 0.3).clip(0))
    depths = np.full(len(positions), -1.0)
    for _ in range(has_part * rng.choice([1, 1, 2])):
        radius = rng.uniform(0.08, 0.2)
        cosine, sine = _sample_direction(rng, 2)
        offsets = (positions - rng.uniform(-1, 1, 2) * (extents / 2 - radius)) @ [[cosine, -sine], [sine, cosine]]
        dent_depths = 1 - np.square(offsets / radius * [1, rng.uniform(1, 1.5)]).sum(1)
        heights -= radius * rng.uniform(0.2, 0.5) * dent_depths.clip(0) ** 1.5
        depths = np.maximum(depths, dent_depths)
    return LabeledMesh(np.c_[positions, heights], Delaunay(positions).simplices, depths)


GENERATORS = {"tubes": generate_tubes, "panels": generate_panel}


def generate_shape(kind: str, seed: int, has_part: bool, *, as_cloud: bool) -> tuple[sp.Shape, np.ndarray]:
    """Return a shape in a random pose and scale, and the mask of its part's elements.

    A cloud has the mesh's vertices, thinned unevenly. Both have noise in proportion to the edge length.
    """
    rng = np.random.default_rng(seed)
    vertices, triangles, depths = GENERATORS[kind](rng, has_part)
    edge_length = np.median(np.linalg.norm(vertices[triangles[:, 0]] - vertices[triangles[:, 1]], axis=1))
    vertices = vertices + rng.normal(0, edge_length * rng.uniform(0, 0.12 if as_cloud else 0.05), vertices.shape)
    vertices = Rotation.random(rng=rng).apply(vertices) * rng.uniform(0.5, 2) + rng.normal(size=3)
    if not as_cloud:
        return sp.Shape.from_arrays(vertices, triangles, name=f"s{seed}"), depths[triangles].mean(1) > 0
    ramp = vertices[:, 0] - vertices[:, 0].min()
    is_kept = rng.random(len(vertices)) > rng.uniform(0, 0.6) * ramp / ramp.max()
    return sp.Shape.from_arrays(vertices[is_kept], name=f"s{seed}"), depths[is_kept] > 0


def generate_block(rng: np.random.Generator, features: list[str]) -> tuple[sp.Shape, np.ndarray]:
    """Return a rotated block with a slot and each of `features`, "hole" or "pocket", and each face's feature or ""."""
    cells = np.full((9, 5, 5), "", "U6")  # with a border; the feature that removed each cell, if any
    is_solid = np.pad(np.ones((7, 3, 3), bool), 1)
    slot_index, *indices = np.roll([2, 4, 6], rng.integers(3))
    is_solid[slot_index, :, 3] = False
    for index, feature in zip(indices, features, strict=False):
        removed = np.s_[index, 2, 1 if feature == "hole" else 3 : 4]
        is_solid[removed] = False
        cells[removed] = feature
    corners = []
    names = []
    for axis in range(3):
        step, first_side, second_side = np.roll(np.eye(3, dtype=int), -axis, 0)
        for start in np.argwhere(np.diff(is_solid, axis=axis)):
            quad = start + step + [0 * step, first_side, first_side + second_side, second_side]
            corners.append(quad if is_solid[*start] else quad[::-1])
            names.append(cells[*start] + cells[*(start + step)])
    coordinates = [rng.uniform(0.5, 1.5, count + 1).cumsum() for count in cells.shape]
    vertices = np.column_stack([values[np.concatenate(corners)[:, axis]] for axis, values in enumerate(coordinates)])
    faces = np.arange(len(vertices)).reshape(-1, 4)
    return sp.Shape.from_arrays(Rotation.random(rng=rng).apply(vertices), faces), np.array(names)


def write_shape(shape: sp.Shape, directory: Path) -> None:
    with (directory / f"{shape.name}.{'obj' if shape.faces else 'xyz'}").open("w") as file:
        np.savetxt(file, shape.vertices, "v %.6f %.6f %.6f" if shape.faces else "%.6f")
        if shape.faces:
            np.savetxt(file, shape.faces.triangles + 1, "f %d %d %d")


def _sample_direction(rng: np.random.Generator, dimension: int = 3) -> np.ndarray:
    direction = rng.normal(size=dimension)
    return direction / np.linalg.norm(direction)


def _trace_tube(
    rng: np.random.Generator, start: np.ndarray, direction: np.ndarray, radius: float, length: float
) -> np.ndarray:
    """Return (N, 4) centers and radii of the spheres along a smooth random walk."""
    count = int(length / STEP_LENGTH)
    noise = ndimage.gaussian_filter1d(rng.normal(size=(count, 4)), 4, axis=0) * 3.8  # about unit variance
    directions = []
    for bend in noise[:, :3] * STEP_LENGTH * rng.uniform(0.05, 0.3):
        direction = (direction + bend) / np.linalg.norm(direction + bend)
        directions.append(direction)
    radii = radius * np.exp(0.1 * noise[:, 3] + np.linspace(0, rng.uniform(-0.35, 0.1), count))
    return np.c_[start + STEP_LENGTH * np.cumsum(directions, 0), radii]


def _place_bulge(rng: np.random.Generator, trunk: np.ndarray, is_bifurcated: bool) -> np.ndarray:
    """Return (N, 4) overlapping spheres, from 0.7 to 3.2 times as wide as the trunk, with a narrow or a wide neck."""
    radius = np.exp(rng.uniform(np.log(0.7), np.log(3.2)))
    if is_bifurcated and rng.random() < 0.6:
        base = trunk[0]
        direction = np.array([1, 0, 0]) + 0.5 * _sample_direction(rng)
    else:
        index = rng.integers(1, 10)
        base = trunk[index]
        direction = np.cross(trunk[index + 1, :3] - trunk[index - 1, :3], _sample_direction(rng))
    direction /= np.linalg.norm(direction)
    center = base[:3] + direction * (base[3] + radius * rng.uniform(0.1, 0.8))
    lobes = [[*center, radius]]
    for _ in range(rng.integers(4)):
        offset = radius * rng.uniform(0.3, 1) * (direction + 0.8 * _sample_direction(rng))
        lobe_radius = radius * rng.uniform(0.5, 1)
        lobes += [[*(center + fraction * offset), lobe_radius] for fraction in (0.5, 1)]
    return np.array(lobes)


def _compute_distance_field(
    spheres: np.ndarray, origin: np.ndarray, pitch: float, grid_shape: np.ndarray
) -> np.ndarray:
    """Return the signed distance to the union of (N, 4) `spheres`, up to MAX_FIELD_DISTANCE."""
    field = np.full(grid_shape, MAX_FIELD_DISTANCE)
    for *center, radius in spheres:
        offset = center - origin
        lower = ((offset - radius - MAX_FIELD_DISTANCE) / pitch).astype(int).clip(0)
        upper = np.minimum(((offset + radius + MAX_FIELD_DISTANCE) / pitch).astype(int) + 1, grid_shape)
        window = tuple(map(slice, lower, upper, strict=True))
        x, y, z = (pitch * indices - shift for indices, shift in zip(np.ogrid[window], offset, strict=True))
        field[window] = np.minimum(field[window], np.sqrt(x * x + y * y + z * z) - radius)
    return field
