"""The Rand error and CPU time of `decompose`, beside CGAL's shape-diameter segmentation.

    g++ -O3 -DNDEBUG -DCGAL_DISABLE_GMP benchmarks/decompose_cgal.cpp -o cgal_segment    needs CGAL (GPL) and Boost
    python benchmarks/decompose.py ./cgal_segment REFERENCES.npz MESH.off...

REFERENCES.npz has a (faces, annotators) array of segment ids for each mesh's stem, as in the Princeton benchmark.
No time includes start-up or reading the file, and ours does not use the cache.
"""

import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
from tables.decomposition import compute_rand_error

import shapeparts as sp
from shapeparts.methods.decomposition.tree import build_part_tree

# Cluster counts and smoothing weights. The first pair is CGAL's default.
CGAL_SETTINGS = list(product([5, 3, 2], [0.26, 0.17, 0.1]))


def run_shapeparts(path):
    """Return the faces' labels, and the CPU seconds."""
    shape = sp.load(path)
    start_time = time.process_time()
    labels = build_part_tree(shape).cut()
    return labels, time.process_time() - start_time


def run_cgal(program, path):
    """Yield the same for each of CGAL_SETTINGS."""
    arguments = [str(value) for setting in CGAL_SETTINGS for value in setting]
    process = subprocess.run([program, path, *arguments], capture_output=True, text=True, check=True)
    for seconds, *labels in map(str.split, process.stdout.splitlines()):
        yield np.array(labels, int), float(seconds)


def main(program, reference_path, *mesh_paths):
    references_by_name = np.load(reference_path)
    run_shapeparts(mesh_paths[0])  # loads the compiled kernels
    rows = []
    for path in map(Path, mesh_paths):
        references = references_by_name[path.stem]
        results = [run_shapeparts(path), *run_cgal(program, path)]
        rows.append([(compute_rand_error(labels, references), seconds) for labels, seconds in results])
    errors, times = np.transpose(rows)  # each (methods, meshes)
    names = ["shapeparts", *(f"CGAL, {count} clusters, smoothing {weight}" for count, weight in CGAL_SETTINGS)]
    for name, method_errors, method_times in zip(names, errors, times, strict=True):
        min_ratio = (method_times / times[0]).min()
        print(f"{name:34} error {method_errors.mean():.3f}  {method_times.mean():.2f} s  min ratio {min_ratio:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
