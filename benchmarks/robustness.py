"""Robustness to scanning artifacts, and to out-of-distribution and rotated shapes.

    python benchmarks/robustness.py scans COLLECTION               train on 200 meshes; test on simulated scans of 10
    python benchmarks/robustness.py outliers MODEL COLLECTION...   the first collection is of the model's category

A collection is a `LabeledCollection` directory.
"""

import sys
import time
from pathlib import Path

import numpy as np
from datasets import LabeledCollection
from scipy.spatial.transform import Rotation

import shapeparts as sp

SCAN_POINT_COUNT = 2_000_000
SCAN_NOISE_LEVELS = 0.005, 0.012  # standard deviations, relative to the shape's longest side
SCAN_OUTLIER_FRACTION = 0.001
MAX_TEST_COUNT = 100
MAX_POSE_ERROR_DEGREES = 20


def simulate_scan(mesh, noise_level, rng):
    """Return a noisy cloud with uneven density, outliers and one side missing, and each point's face index."""
    triangles = mesh.vertices[mesh.faces.triangles]
    extent = np.ptp(mesh.vertices, axis=0).max()
    edges = np.diff(triangles, axis=1)
    normals = np.cross(edges[:, 0], edges[:, 1])
    azimuth = rng.uniform(0, 2 * np.pi)
    view_direction = [np.cos(azimuth), 0, np.sin(azimuth)]
    visible_mask = normals @ view_direction > -0.3 * np.linalg.norm(normals, axis=1)
    density_gradient = rng.normal(0, 2.5, 3)
    weights = visible_mask * mesh.weights * np.exp(triangles.mean(1) @ density_gradient / extent)

    face_indices = rng.choice(len(mesh), SCAN_POINT_COUNT, p=weights / weights.sum())
    barycentric_weights = rng.dirichlet([1, 1, 1], SCAN_POINT_COUNT)
    points = np.einsum("nk,nkd->nd", barycentric_weights, triangles[face_indices])
    points += rng.normal(0, noise_level * extent, points.shape)
    outlier_count = round(SCAN_OUTLIER_FRACTION * SCAN_POINT_COUNT)
    points[:outlier_count] = points.mean(0) + rng.uniform(-extent, extent, (outlier_count, 3))
    return sp.Shape(points), face_indices


def evaluate_scans(directory):
    collection = LabeledCollection(directory)
    train_paths = collection.get_paths(collection.train_names[:200])
    model = sp.train(train_paths, labels=collection.directory / "labels", method="voxels", effort=0.5)
    parts = np.array(model.parts)
    rng = np.random.default_rng(0)
    mesh_accuracies = []
    scan_results = {noise_level: [] for noise_level in SCAN_NOISE_LEVELS}
    for name in collection.test_names[:10]:
        mesh = sp.load(collection.shape_paths[name])
        true_labels = collection.read_labels(name)
        mesh_accuracies.append(mesh.weights @ (parts[model.segment(mesh).label] == true_labels))
        for noise_level, results in scan_results.items():
            cloud, face_indices = simulate_scan(mesh, noise_level, rng)
            start_time = time.perf_counter()
            segmentation = model.segment(cloud)
            seconds = time.perf_counter() - start_time
            results.append((np.mean(parts[segmentation.label] == true_labels[face_indices]), seconds))
    print(f"meshes: accuracy {np.mean(mesh_accuracies):.3f}")
    for noise_level, results in scan_results.items():
        accuracy, seconds = np.mean(results, 0)
        print(f"scans with {noise_level:.1%} noise: accuracy {accuracy:.3f} in {seconds:.1f} s")


def load_test_shapes(directory):
    collection = LabeledCollection(directory)
    return [sp.load(path) for path in collection.get_paths(collection.test_names[:MAX_TEST_COUNT])]


def evaluate_outlier_detection(model_path, *directories):
    model = sp.load_model(model_path)
    for directory in directories:
        segmentations = model.segment_many(load_test_shapes(directory))
        warning_rate = np.mean([bool(segmentation.warnings) for segmentation in segmentations])
        print(f"{Path(directory).name}: {warning_rate:.0%} flagged")

    shapes = load_test_shapes(directories[0])
    residual_rotations = []
    for shape, rotation in zip(shapes, Rotation.random(len(shapes), rng=0).as_matrix(), strict=True):
        segmentation = model.segment(sp.Shape(shape.vertices @ rotation, shape.faces))
        residual_rotations.append(rotation @ segmentation.rotation)
    error_degrees = np.degrees(Rotation.from_matrix(residual_rotations).magnitude())
    success_rate = np.mean(error_degrees < MAX_POSE_ERROR_DEGREES)
    print(f"After random rotations, {success_rate:.0%} have a pose error under {MAX_POSE_ERROR_DEGREES}°")


EXPERIMENTS = {"scans": evaluate_scans, "outliers": evaluate_outlier_detection}

if __name__ == "__main__":
    EXPERIMENTS[sys.argv[1]](*sys.argv[2:])
