"""Instances, from node names and from the ids of scans; and files with several objects."""

from dataclasses import replace
from functools import partial

import numpy as np

import shapeparts as sp
from shapeparts.core.parts import BACKGROUND_NAME
from shapeparts.geometry.pose.frame_fitting import fit_canonical_frame
from shapeparts.geometry.sampling import sample_surface
from shapeparts.inference.instances.fitting import compute_overlaps
from shapeparts.inference.objects import compute_size_range, find_objects
from tables.trial import format_count, list_part_ious, score_results

# The name patterns, and the models that keep their node names.
KITS = {
    "cars": (["wheel"], ["ambulance", "sedan", "tractor"]),
    "cabinets": (["door", "drawer"], ["bathroomCabinetDrawer", "bookcaseClosedDoors", "cabinetBedDrawer"]),
}
OBJECT_COLLECTIONS = {
    "maize": "Maize",
    "teeth": "Teeth",
    "artist_Table": "PartNet-Mobility tables",
    "artist_Cart": "PartNet-Mobility carts",
    "artist_Faucet": "PartNet-Mobility faucets",
    "shapenet_Lamp": "ShapeNet-part lamps",
}
FRAME_EXAMPLE_COUNT = 3
MAX_SHAPE_COUNT = 300
ROW_LENGTHS = 2, 2, 3, 3, 4, 4, 5, 5
ROW_GAP_FRACTION = 0.15  # of the largest shape in the row


def is_exact_result(result, true_labels, true_ids):
    """Return whether every element has its true label, and the instances are the true ones."""
    if (np.array([*result.parts, BACKGROUND_NAME])[result.label] != true_labels).any():
        return False
    id_rows = np.c_[result.instance, result.label, true_ids][result.label >= 0].tolist()
    true_count = len({(label, true_id) for _, label, true_id in id_rows})
    return len(set(map(tuple, id_rows))) == true_count == len(result.instances)


def measure_kit(kit_name, trial):
    patterns, example_names = KITS[kit_name]
    directory = trial.data_directory / "kits" / kit_name
    merged_paths = sorted(path for path in (directory / "merged").iterdir() if path.suffix == ".obj")
    test_paths = trial.limit_shapes([path for path in merged_paths if path.stem not in example_names])
    example_paths = [directory / "named" / f"{name}.glb" for name in example_names]
    model = trial.train_model(example_paths + test_paths, name_patterns=patterns)
    results = model.segment_many(list(map(sp.load, test_paths)))
    true_labels = {path.stem: np.loadtxt(directory / "labels" / f"{path.stem}.seg", str) for path in test_paths}
    outcomes = [
        is_exact_result(result, labels, np.loadtxt(directory / "instances" / f"{name}.seg", int))
        for result, (name, labels) in zip(results, true_labels.items(), strict=True)
    ]
    return {
        "Kit": f"{kit_name.title()}: {', '.join(patterns)}",
        "Part IoU": np.mean(list_part_ious(score_results(results, true_labels))),
        "Every face and instance is right": format_count(outcomes),
    }


def score_instances(result, part, true_ids):
    """Return the instance F1 score, and whether the count is right. `true_ids` is -1 outside `part`."""
    predicted_ids = np.where(result.label == result.parts.index(part), result.instance, -1)
    overlaps = compute_overlaps(predicted_ids + 1, true_ids + 1, result.shape.weights)
    ious = (overlaps / (overlaps.sum(0) + overlaps.sum(1, keepdims=True) - overlaps))[1:, 1:]
    predicted_count = np.count_nonzero(overlaps[1:].sum(1))
    return 2 * (ious > 0.5).sum() / (predicted_count + ious.shape[1]), predicted_count == ious.shape[1]


def measure_scans(title, collection_name, part, trial):
    collection = trial.open_collection(collection_name)
    train_names = trial.limit_shapes(collection.train_names)
    supervision = {key: collection.read_label_arrays(train_names, key) for key in ("labels", "instances")}
    model = trial.train_model(collection.get_paths(train_names), **supervision)
    learned_scores = []
    connected_scores = []
    for result in model.segment_many(collection.load_shapes(trial.limit_shapes(collection.test_names))):
        is_part = collection.read_labels(result.shape.name) == part
        true_ids = np.where(is_part, collection.read_labels(result.shape.name, "instances").astype(int), -1)
        learned_scores.append(score_instances(result, part, true_ids))
        connected_scores.append(score_instances(replace(result, instance_source=None), part, true_ids))
    f1_scores, count_outcomes = zip(*learned_scores, strict=True)
    return {
        "Instances": title,
        "Examples": len(train_names),
        "F1": np.mean(f1_scores),
        "Right count": format_count(count_outcomes),
        "F1 of connected pieces": np.mean([f1_score for f1_score, _ in connected_scores]),
    }


def arrange_in_row(shapes):
    gap = ROW_GAP_FRACTION * max(np.ptp(shape.vertices, axis=0).max() for shape in shapes)
    vertices = []
    triangles = []
    left = 0
    for shape in shapes:
        if shape.faces:
            triangles.append(shape.faces.triangles + sum(map(len, vertices)))
        vertices.append(shape.vertices + np.array([left - shape.vertices[:, 0].min(), 0, 0]))
        left = vertices[-1][:, 0].max() + gap
    return sp.Shape.from_arrays(np.concatenate(vertices), np.concatenate(triangles) if triangles else None)


def measure_plant_row(trial):
    collection = trial.open_collection("maize")
    train_names = trial.limit_shapes(collection.train_names)
    test_names = trial.limit_shapes(collection.test_names)
    model = trial.train_model(collection.get_paths(train_names), labels=collection.read_label_arrays(train_names))
    row = arrange_in_row(collection.load_shapes(test_names))
    true_labels = np.concatenate(list(map(collection.read_labels, test_names)))
    scores = score_results([model.segment(row)], {row.name: true_labels})
    return {"Examples": len(train_names), "Plants in the file": len(test_names), "Stem IoU": scores.parts["stem"].iou}


def measure_objects(collection_name, trial):
    """Only a canonical frame is fitted, as nothing else decides whether a file is split."""
    collection = trial.open_collection(collection_name)
    shapes = collection.load_shapes(trial.limit_shapes(list(collection.shape_paths)[:MAX_SHAPE_COUNT]))
    samples = list(map(sample_surface, shapes[:FRAME_EXAMPLE_COUNT]))
    shapes = shapes[FRAME_EXAMPLE_COUNT:]
    frame = fit_canonical_frame([sample.points for sample in samples], "+y", "+x", is_aligned=False)
    size_range = compute_size_range(samples)

    def list_object_sizes(shape):
        return list(map(len, find_objects(shape, sample_surface(shape), frame, size_range)))

    rng = np.random.default_rng(trial.seed)
    rows = [[shapes[i] for i in rng.choice(len(shapes), length, replace=False)] for length in ROW_LENGTHS]
    row_outcomes = [list_object_sizes(arrange_in_row(row)) == list(map(len, row)) for row in rows]
    return {
        "Collection": OBJECT_COLLECTIONS[collection_name],
        "Single shapes that are split": format_count([bool(list_object_sizes(shape)) for shape in shapes]),
        "Rows that are right": format_count(row_outcomes),
    }


TABLES = {
    "names": {name: partial(measure_kit, name) for name in KITS},
    "scans": {
        "maize": partial(measure_scans, "Maize leaves", "maize", "leaf"),
        "teeth": partial(measure_scans, "Teeth", "teeth", "tooth"),
    },
    "objects": {name: partial(measure_objects, name) for name in OBJECT_COLLECTIONS},
    "row": {"maize": measure_plant_row},
}
