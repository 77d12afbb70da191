"""Compare one model for several tags with separate models, and a mixed collection with a single category.

    python benchmarks/supervision.py joint COLLECTION COUNT LABEL...
    python benchmarks/supervision.py mixed COLLECTION COUNT LABEL OTHER_COLLECTION...

A collection is a `LabeledCollection` directory. The tags of COUNT training shapes are derived from their labels.
`joint` adds 3 hints for each part. `mixed` adds 900 shapes of the other collections as negatives.
"""

import sys
import tempfile
import time
from pathlib import Path

from datasets import LabeledCollection, write_tag_table
from tables.tags import select_hint_names

import shapeparts as sp

HINTS_PER_PART = 3
EXTRA_NEGATIVE_COUNT = 900
MIN_TEST_COUNT = 100  # with fewer test shapes, the unused training shapes are scored too


def train_and_evaluate(collection, train_count, parts, hint_count=0, extra_negative_paths=()):
    labels_by_name = {name: collection.read_labels(name) for name in collection.train_names[:train_count]}
    tags_by_name = {name: [part in labels for part in parts] for name, labels in labels_by_name.items()}
    tags_by_name |= {path.stem: [False] * len(parts) for path in extra_negative_paths}
    train_paths = [*collection.get_paths(labels_by_name), *extra_negative_paths]
    with tempfile.TemporaryDirectory() as directory:
        tags_path = Path(directory, "tags.csv")
        write_tag_table(tags_path, parts, tags_by_name)
        for part in parts:
            masks = {name: labels == part for name, labels in labels_by_name.items()}
            for name in select_hint_names(masks, hint_count):
                Path(directory, f"{name}.seg").write_text("\n".join(labels_by_name[name]))
        start_time = time.perf_counter()
        model = sp.train(train_paths, tags=tags_path, labels=directory if hint_count else None)
        seconds = time.perf_counter() - start_time

    test_names = collection.test_names
    if len(test_names) < MIN_TEST_COUNT:
        test_names = test_names + collection.train_names[train_count:]
    scores = sp.evaluate(model, collection.get_paths(test_names), collection.directory / "labels")
    summaries = [f"label {part}: AP {part_scores.ap:.3f};" for part, part_scores in scores.parts.items()]
    print(*summaries, f"{seconds:.0f} s", flush=True)


def compare_joint_training(collection, train_count, *parts):
    train_and_evaluate(collection, train_count, parts, HINTS_PER_PART)
    for part in parts:
        train_and_evaluate(collection, train_count, [part], HINTS_PER_PART)


def compare_mixed_collection(collection, train_count, part, *other_directories):
    count_per_collection = EXTRA_NEGATIVE_COUNT // len(other_directories)
    negative_paths = []
    for other_collection in map(LabeledCollection, other_directories):
        negative_paths += other_collection.get_paths(other_collection.train_names[:count_per_collection])
    train_and_evaluate(collection, train_count, [part])
    train_and_evaluate(collection, train_count, [part], extra_negative_paths=negative_paths)


def run_experiment(experiment_name, directory, train_count, *arguments):
    experiments = {"joint": compare_joint_training, "mixed": compare_mixed_collection}
    experiments[experiment_name](LabeledCollection(directory), int(train_count), *arguments)


if __name__ == "__main__":
    run_experiment(*sys.argv[1:])
