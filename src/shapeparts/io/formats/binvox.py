"""binvox: a run-length coded cube, with y running fastest, then z, then x."""

import re

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape, VoxelGrid
from shapeparts.geometry.voxelization import compute_bounding_cube, voxelize_triangles
from shapeparts.io.formats.tokenizer import tokenize_lines

MAX_SIZE = 512
WRITTEN_SIZE = 64


def read_binvox(data: bytes) -> Shape:
    end = re.search(rb"\ndata\r?\n", data)
    if not data.startswith(b"#binvox") or not end:
        raise InputError("it has no binvox header")
    lines = tokenize_lines(data[: end.start()])
    header = {b"translat": np.zeros(3), b"scale": np.ones(1)}
    header |= {
        key: lines.values[at : at + n] for key, at, n in zip(lines.keywords, lines.starts, lines.counts, strict=True)
    }
    sizes, corner, scale = header.get(b"dim", np.zeros(3)), header[b"translat"], header[b"scale"]
    if len(set(sizes)) != 1 or not 1 <= sizes[0] <= MAX_SIZE or len(corner) != 3 or len(scale) != 1 or not scale[0] > 0:
        raise InputError(f"its header should give a cube of at most {MAX_SIZE} voxels a side, its place and its scale")
    size = int(sizes[0])
    values, lengths = np.frombuffer(data, np.uint8, (len(data) - end.end()) // 2 * 2, end.end()).reshape(-1, 2).T
    if lengths.sum() != size**3:
        raise InputError(f"it holds {lengths.sum()} voxels, not the {size**3} promised")
    x, z, y = np.nonzero(np.repeat(values, lengths).reshape(size, size, size))
    grid = VoxelGrid(size, corner, scale[0] / size)
    return Shape(grid.compute_voxel_centers(np.stack([x, y, z], 1)), grid=grid)


def encode_binvox(shape: Shape, chosen: np.ndarray) -> bytes:
    """The voxels of the chosen elements, on the whole shape's grid, so that its parts line up."""
    grid = shape.grid or VoxelGrid(WRITTEN_SIZE, *compute_bounding_cube(shape.vertices, WRITTEN_SIZE))
    if shape.faces:
        triangles = shape.faces.triangles[chosen[shape.faces.triangle_face_indices]]
        filled = voxelize_triangles(shape.vertices, triangles, grid.origin, grid.pitch, grid.size) >= 0
    else:
        filled = np.zeros([grid.size] * 3, bool)
        filled[*grid.compute_voxel_coordinates(shape.vertices[chosen]).T] = True
    flat = filled.transpose(0, 2, 1).ravel()
    is_start = np.r_[True, flat[1:] != flat[:-1]]
    is_start[::255] = True  # a run's length is one byte
    starts = np.flatnonzero(is_start)
    place = " ".join(map(repr, grid.origin.tolist()))
    header = (
        f"#binvox 1\ndim {grid.size} {grid.size} {grid.size}\ntranslate {place}\nscale {grid.pitch * grid.size}\ndata\n"
    )
    return header.encode() + np.stack([flat[starts], np.diff(starts, append=len(flat))], 1).astype(np.uint8).tobytes()
