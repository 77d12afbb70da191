"""Search and interpolation, against the distances between the true parts."""

import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from mesh_datasets import read_scape_parts, split_paths
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import shapeparts as sp
from shapeparts.methods.part_autoencoder import CODE_SIZE
from shapeparts.retrieval.interpolation import project_onto_segment, select_waypoints
from tables.tags import MAIN_TASKS, PART

TAG_COUNT_PER_CLASS = 460
NEIGHBOR_COUNT = 10
POSE_NEIGHBOR_COUNT = 5


def build_search_methods(model, paths, part):
    """Return a (table, metric) by method name. Without its code, an embedding is that of `--embedding semantic`."""
    with tempfile.TemporaryDirectory() as directory:
        index = sp.index(model, paths, Path(directory, "index"))
        table = index.load_descriptor_table(index.parts.index(part))
    return {
        "Distance": (table, "distance"),
        "Geometric embedding": (table, "embedding"),
        "Semantic embedding": (replace(table, embeddings=table.embeddings[:, :-CODE_SIZE]), "embedding"),
    }


def find_neighbor_names(table, metric, name, count):
    """Return what `sp.search` returns for an indexed shape, or nothing if the part was not detected on it."""
    row = table.find_row(name)
    if row is None:
        return []
    neighbor_rows, _ = table.find_neighbors(table.get_query(row), metric, count)
    return [table.names[neighbor_row] for neighbor_row in neighbor_rows]


def find_chamfer_neighbors(clouds):
    """Return the (N, NEIGHBOR_COUNT) indices of each cloud's nearest others, with centroids aligned."""
    all_points = np.concatenate([points - points.mean(0) for points in clouds])
    point_counts = np.array([len(points) for points in clouds])
    offsets = point_counts.cumsum() - point_counts
    trees = (KDTree(points - points.mean(0)) for points in clouds)
    directed_distances = np.array([np.add.reduceat(tree.query(all_points)[0], offsets) for tree in trees])
    directed_distances /= point_counts
    np.fill_diagonal(directed_distances, np.inf)
    return (directed_distances + directed_distances.T).argsort(1)[:, :NEIGHBOR_COUNT]


def select_balanced_tags(collection, label, trial):
    """Return the tags of the first training shapes with and without `label`, by name."""
    names_by_tag = {True: [], False: []}
    for name in trial.limit_shapes(collection.train_names):
        names_by_tag[label in collection.read_labels(name)].append(name)
    return {name: {PART: tag} for tag, names in names_by_tag.items() for name in names[:TAG_COUNT_PER_CLASS]}


def measure_search(task, trial):
    collection = trial.open_collection(task.collection_name)
    indexed_names = trial.limit_shapes(collection.test_names)
    query_names = np.array([name for name in indexed_names if task.label in collection.read_labels(name)])
    clouds = {name: sp.load(collection.shape_paths[name]).vertices for name in query_names}
    true_parts = [points[collection.read_labels(name) == task.label] for name, points in clouds.items()]
    true_neighbors = query_names[find_chamfer_neighbors(true_parts)]

    def compute_recall(neighbor_lists):
        return np.mean([np.isin(*pair).mean() for pair in zip(true_neighbors, neighbor_lists, strict=True)])

    tags = select_balanced_tags(collection, task.label, trial)
    model = trial.train_model(collection.get_paths(tags), tags=tags)
    cells = {"Part": task.title}
    for method_name, method in build_search_methods(model, collection.get_paths(indexed_names), PART).items():
        cells[method_name] = compute_recall(
            [find_neighbor_names(*method, name, NEIGHBOR_COUNT) for name in query_names]
        )
    # This baseline has an advantage: it searches only the shapes that truly have the part.
    whole_shape_neighbors = query_names[find_chamfer_neighbors([points[::4] for points in clouds.values()])]
    return cells | {"Whole shapes": compute_recall(whole_shape_neighbors)}


def compute_neighbor_rank(table, metric, true_distances):
    """Return the mean true rank of each row's nearest neighbors, as a fraction of the other rows."""
    true_ranks = true_distances.argsort(1).argsort(1)
    neighbor_ranks = []
    for row in range(len(table)):
        neighbor_rows, _ = table.find_neighbors(table.get_query(row), metric, POSE_NEIGHBOR_COUNT)
        neighbor_ranks.append(true_ranks[row, neighbor_rows])
    return np.mean(neighbor_ranks) / (len(table) - 1)


def compute_midpoint_rank(table, metric, true_distances):
    """Return the mean true rank of the single interpolation step from each row to the truly farthest row.

    The true midpoint minimizes the sum of the squared distances to the endpoints. No step counts as rank 1.
    """
    rows = np.arange(len(table))
    distances = [table.compute_distances(table.get_query(row), metric, rows) for row in rows]
    midpoint_ranks = []
    for start, end in enumerate(true_distances.argmax(1)):
        positions, offsets = project_onto_segment(distances[start], distances[end], distances[start][end])
        waypoints = select_waypoints(positions, offsets, 1, [start, end])
        true_costs = true_distances[start] ** 2 + true_distances[end] ** 2
        waypoint_cost = true_costs[waypoints].min(initial=np.inf)
        midpoint_ranks.append(np.mean(np.delete(true_costs, [start, end]) < waypoint_cost))
    return np.mean(midpoint_ranks)


@cache
def index_poses(trial):
    """Return the search methods of SCAPE's legs, and the Procrustes distances between the true legs."""
    collection = trial.open_collection("scape")
    names = trial.limit_shapes(sorted(collection.names))
    face_parts = read_scape_parts(collection.directory)
    legs = []
    for shape in collection.load_shapes(names):
        points = shape.vertices[np.unique(shape.faces.triangles[face_parts == "legs"])]
        legs.append(points - points.mean(0))
    true_distances = np.array([[Rotation.align_vectors(first, second)[1] for second in legs] for first in legs])
    train_paths, _ = split_paths(collection.directory, trial.seed)
    model = trial.train_model(train_paths, labels={path.stem: face_parts for path in train_paths}, method="patches")
    methods = build_search_methods(model, collection.get_paths(names), "legs")
    assert methods["Distance"][0].names == names, "the legs were not detected on every pose"
    return methods, true_distances


def measure_poses(title, compute_rank, trial):
    methods, true_distances = index_poses(trial)
    return {"True rank of": title} | {name: compute_rank(*method, true_distances) for name, method in methods.items()}


TABLES = {
    "search": {"arm": partial(measure_search, MAIN_TASKS["arm"])},
    "poses": {
        "neighbors": partial(measure_poses, "The 5 nearest", compute_neighbor_rank),
        "midpoint": partial(measure_poses, "The midpoint", compute_midpoint_rank),
    },
}
