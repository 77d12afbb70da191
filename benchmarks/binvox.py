"""Compare the voxeliser with the binvox program's own output.

    python benchmarks/binvox.py MESH GRID.binvox

binvox usually fills the inside, so both grids are compared with their cavities filled. It puts the mesh either in the
cube's corner or at its centre; both are tried.
"""

import sys

import numpy as np
from scipy.ndimage import binary_fill_holes

import shapeparts as sp
from shapeparts.geometry.voxelization import compute_bounding_cube, voxelize_triangles


def main(mesh_path, grid_path):
    mesh, voxels = sp.load(mesh_path), sp.load(grid_path)
    size = voxels.grid.size
    theirs = np.zeros([size] * 3, bool)
    theirs[*voxels.grid.compute_voxel_coordinates(voxels.vertices).T] = True
    centred, pitch = compute_bounding_cube(mesh.vertices, size)
    for name, corner in ("corner", mesh.vertices.min(0)), ("centre", centred):
        ours = binary_fill_holes(voxelize_triangles(mesh.vertices, mesh.faces.triangles, corner, pitch, size) >= 0)
        overlap = (ours & binary_fill_holes(theirs)).sum() / (ours | binary_fill_holes(theirs)).sum()
        print(f"{name}: {ours[theirs].mean():.2%} of binvox's voxels are ours; IoU {overlap:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
