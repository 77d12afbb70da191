"""How often `train` selects the regions method for tags, over random draws of the tags.

    python benchmarks/method_selection.py COLLECTION LABEL COUNT

A collection is a `LabeledCollection` directory, of which the first COUNT training shapes are used.
"""

import sys
import time
from functools import partial

import numpy as np
from datasets import LabeledCollection

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, Supervision
from shapeparts.geometry.sampling import sample_surface
from shapeparts.inference.alignment import align_training_set
from shapeparts.inference.method_selection import compare_methods, validate_region_method
from shapeparts.methods.training_set import TrainingSet

FLIP_FRACTION = 0.05
DRAW_COUNT = 10


def flip_tags(tags, fraction, rng):
    return np.where(rng.permutation(len(tags)) < round(fraction * len(tags)), 1 - tags, tags).astype(np.int8)


class MemorySource:
    def __init__(self, shapes):
        self.shapes = shapes

    def map_shapes(self, function, shape_indices):
        return [function(self.shapes[n], None) for n in shape_indices]


def measure_selection(directory, label, count):
    collection = LabeledCollection(directory)
    names = collection.train_names[: int(count)]
    shapes = collection.load_shapes(names)
    true_tags = np.array([label in collection.read_labels(name) for name in names], np.int8)
    supervision = Supervision("tags", (label,), true_tags[:, None], {})
    training_set = TrainingSet(list(map(sample_surface, shapes)), supervision, False, MemorySource(shapes))
    aligned_set, frame = align_training_set(training_set, False, None, None) or (training_set, None)

    def keep_tags(class_count, rng):
        tags = np.full(len(true_tags), UNKNOWN, np.int8)
        for tag in HAS, LACKS:
            tags[rng.permutation(np.flatnonzero(true_tags == tag))[:class_count]] = tag
        return tags

    conditions = {
        "5+5": partial(keep_tags, 5),
        "15+15": partial(keep_tags, 15),
        "all": lambda rng: true_tags,
        "all, 5% wrong": partial(flip_tags, true_tags, FLIP_FRACTION),
    }
    for condition, draw_tags in conditions.items():
        draw_count = 1 if condition == "all" else DRAW_COUNT
        start_time = time.process_time()
        methods = []
        for seed in range(draw_count):
            tags = draw_tags(np.random.default_rng(seed))[:, None]
            validate_regions = partial(validate_region_method, training_set.source, tags, seed)
            methods.append(compare_methods(aligned_set.clouds, tags, frame is not None, validate_regions).method)
        cpu_time = (time.process_time() - start_time) / draw_count
        print(
            f"{label}, {condition}: regions in {methods.count('regions')} of {draw_count}, {cpu_time:.2f} s of CPU each"
        )


if __name__ == "__main__":
    measure_selection(*sys.argv[1:])
