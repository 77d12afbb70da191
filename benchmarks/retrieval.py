"""The quality and speed of matching, of search in a large index, and of thumbnails.

    python benchmarks/retrieval.py match SEED_COUNT COLLECTION     train on 6 meshes; match all pairs of 8 others
    python benchmarks/retrieval.py scale MODEL COLLECTION          queries among 100,000 perturbed copies of its parts
    python benchmarks/retrieval.py views MODEL DIRECTORY [PART]    thumbnails, against the best of 200 random views

A collection has shapes/ and labels/.
"""

import itertools
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from mesh_datasets import split_paths
from seed_summary import print_seed_summary
from timing import measure_best_time

import shapeparts as sp
from shapeparts.io.collection import Collection
from shapeparts.io.labels import find_label_files, read_labels
from shapeparts.render.raster import Viewport, compute_view_matrix
from shapeparts.render.viewpoint import compute_visible_fraction, generate_view_matrices, select_best_view
from shapeparts.retrieval.descriptors import PATCH_COUNT, PartDescriptor, compute_probe_distances
from shapeparts.retrieval.store import encode_shape, open_store

NEIGHBOR_COUNT = 10
SCALE_SHAPE_COUNT = 100_000
SCALE_QUERY_COUNT = 30
RANDOM_VIEW_COUNT = 200
MAX_THUMBNAIL_COUNT = 80
TIMED_FACE_COUNT = 20_000


def evaluate_matching(work_directory, seed_count, directory):
    label_directory = Path(directory, "labels")

    def measure_scores(seed):
        train_paths, test_paths = split_paths(directory, seed)
        model = sp.train(train_paths, labels=label_directory, method="patches", seed=seed)
        label_paths = find_label_files(label_directory, Collection(test_paths))
        shapes = list(map(sp.load, test_paths))
        true_labels = {shape: read_labels(label_paths[shape.name], shape).map_to_parts(model.parts) for shape in shapes}
        area_fractions = []
        for source, target in itertools.permutations(shapes, 2):
            result = sp.match(model, source, target)
            is_matched = true_labels[target][result.element] == true_labels[source]
            is_labeled = result.first.label == true_labels[source]
            has_counterpart = np.isin(true_labels[source], true_labels[target])
            area_fractions.append(np.array([is_matched, is_labeled, has_counterpart]) @ source.weights)
        score_names = "matched to the correct part", "labeled correctly", "has a counterpart"
        return dict(zip(score_names, np.mean(area_fractions, 0), strict=True))

    print_seed_summary(measure_scores, int(seed_count))


def add_perturbed_copies(index, rng):
    """Fill `index` to SCALE_SHAPE_COUNT instances of its first part, with stretched and jittered copies."""
    table = index.load_descriptor_table(0)
    segmentation = index.model.segment(sp.load(index.paths[table.names[0]]))
    patch_embeddings, _ = index.read_embeddings(0, 1)
    with open_store(index.path) as store, store.open_transaction():
        source = dict(store.read_sources())[table.names[0]]
        for i in range(SCALE_SHAPE_COUNT - len(table)):
            row = i % len(table)
            cloud = table.clouds[row].astype(float)
            cloud[:3] = rng.uniform(0.75, 1.25, (3, 1)) * cloud[:3] + rng.normal(0, 25, cloud[:3].shape)
            embedding = table.embeddings[row] * (1 + rng.random())
            descriptor = PartDescriptor(
                cloud, compute_probe_distances(cloud), embedding, patch_embeddings[:PATCH_COUNT]
            )
            store.write_shape(f"copy{i}", source, encode_shape(segmentation, {0: descriptor}))
        store.mark_finished({})


def evaluate_scale(work_directory, model_path, directory):
    index_path = work_directory / "index"
    rng = np.random.default_rng(0)
    add_perturbed_copies(sp.index(sp.load_model(model_path), Path(directory, "shapes"), index_path), rng)
    start_time = time.perf_counter()
    index = sp.Index(index_path)
    table = index.load_descriptor_table(0)
    print(f"loaded in {time.perf_counter() - start_time:.1f} s; {index_path.stat().st_size / 1e6:.0f} MB")

    recalls = {False: [], True: []}
    query_seconds = []
    for row in rng.choice(len(table), SCALE_QUERY_COUNT):
        order = table.compute_distances(table.get_query(row), "distance", np.arange(len(table))).argsort()
        expected_rows = {False: order[1 : NEIGHBOR_COUNT + 1], True: order[-NEIGHBOR_COUNT:]}
        run_search = partial(sp.search, index, table.names[row], part=index.parts[0], by="distance")
        for farthest in False, True:
            hit_rows = [table.find_row(hit.name) for hit in run_search(farthest=farthest)]
            recalls[farthest].append(np.isin(expected_rows[farthest], hit_rows).mean())
        query_seconds.append(measure_best_time(run_search, 1))
    print(f"{1e3 * np.mean(query_seconds):.0f} ms per query")
    print(f"recall@10: nearest {np.mean(recalls[False]):.2f}, farthest {np.mean(recalls[True]):.2f}")


def evaluate_views(work_directory, model_path, directory, part=None):
    model = sp.load_model(model_path)
    part_index = model.parts.index(part) if part else 0
    random_views = [
        compute_view_matrix(1, 360 * u, np.degrees(np.arcsin(2 * v - 1)))
        for u, v in np.random.default_rng(0).random((RANDOM_VIEW_COUNT, 2))
    ]
    relative_areas = []
    results = []
    for path in sorted(Path(directory).iterdir())[:MAX_THUMBNAIL_COUNT]:
        result = model.segment(sp.load(path))
        part_mask = result.label == part_index
        if not part_mask.any():
            continue
        viewport = Viewport.from_sample(result.sample)
        measure_area = partial(compute_visible_fraction, result.shape, part_mask, viewport=viewport, size=192)
        selected_view = select_best_view(result.shape, result.sample, part_mask, generate_view_matrices(1))
        relative_areas.append(measure_area(selected_view) / max(map(measure_area, random_views)))
        results.append(result)
    print(f"{len(results)} shapes: mean {np.mean(relative_areas):.3f}, min {min(relative_areas):.3f} of the best view")
    timed_result = min(results, key=lambda result: abs(len(result.shape) - TIMED_FACE_COUNT))
    seconds = measure_best_time(lambda: sp.thumbnail(timed_result, part=part), 3)
    print(f"{len(timed_result.shape)} faces: {1e3 * seconds:.0f} ms")


def run_experiment(experiment_name, *arguments):
    experiments = {
        "match": evaluate_matching,
        "scale": evaluate_scale,
        "views": evaluate_views,
    }
    with tempfile.TemporaryDirectory() as work_directory:
        experiments[experiment_name](Path(work_directory), *arguments)


if __name__ == "__main__":
    run_experiment(*sys.argv[1:])
