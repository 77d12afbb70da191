"""What the benchmarks share."""

import time

from shapeparts.geometry.voxelization import compute_bounding_cube, voxelize_triangles


def best_of(function, repeats=7):
    """Seconds for the fastest call, after one to warm up."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def surface_voxels(shape, size=64):
    return (
        voxelize_triangles(shape.vertices, shape.faces.triangles, *compute_bounding_cube(shape.vertices, size), size)
        >= 0
    )
