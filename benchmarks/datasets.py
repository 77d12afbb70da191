"""The labeled collections that the benchmarks read."""

import csv
from pathlib import Path

import numpy as np

import shapeparts as sp
from shapeparts.io.labels import UNKNOWN_NAME, read_labels


class LabeledCollection:
    """A directory with shapes/, labels/ and optionally a splits.csv with the columns `name` and `split_column`.

    `train_names` is shuffled with a fixed seed, so that each of its prefixes is a random subset.
    """

    def __init__(self, directory, split_column="split"):
        self.directory = Path(directory)
        self.shape_paths = {path.stem: path for path in sorted((self.directory / "shapes").iterdir())}
        self._splits = dict.fromkeys(self.shape_paths, "")
        split_path = self.directory / "splits.csv"
        if split_path.exists():
            rows = csv.DictReader(split_path.read_text().splitlines())
            self._splits = {row["name"]: row[split_column] for row in rows}
        self.names = list(self._splits)
        self.train_names = shuffle_names(self.list_split("train"))
        self.test_names = self.list_split("test")

    def list_split(self, split):
        """Return the names in `split`, in the order of splits.csv."""
        return [name for name in self.names if self._splits[name] == split]

    def read_labels(self, name, subdirectory="labels"):
        """Return the (N,) label strings of the elements of the shape `name`."""
        path = self.directory / subdirectory / f"{name}.seg"
        if path.exists():
            return np.array(path.read_text().split())
        labels = read_labels(path.with_name(f"{name}_labels.txt"), sp.load(self.shape_paths[name]))
        return np.array([*labels.names, UNKNOWN_NAME])[labels.codes]

    def read_label_arrays(self, names, subdirectory="labels"):
        return {name: self.read_labels(name, subdirectory) for name in names}

    def get_paths(self, names):
        return [self.shape_paths[name] for name in names]

    def load_shapes(self, names):
        return [sp.load(path) for path in self.get_paths(names)]


def shuffle_names(names, seed=0):
    return np.random.default_rng(seed).permutation(names).tolist()


def write_tag_table(path, parts, tags_by_name):
    """Write a CSV file with a column for each of `parts`. `tags_by_name` has a boolean per part for each shape."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["shape", *parts])
        writer.writerows([name, *map(int, tags)] for name, tags in tags_by_name.items())
