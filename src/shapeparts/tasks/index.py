"""Bringing an index up to date with a model and a collection."""

import json
import logging
import os
import sqlite3
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.inference.model import Model
from shapeparts.inference.runner import ShapeRequest, ShapeResponse, run_batches
from shapeparts.inference.segmentation import Segmentation
from shapeparts.io.collection import Collection, PathLike, Paths
from shapeparts.io.shapes import get_file_signature
from shapeparts.io.tags.reader import read_known_tags
from shapeparts.retrieval.descriptors import sketches
from shapeparts.retrieval.index import Index
from shapeparts.retrieval.store import opened, set_settings, setting
from shapeparts.runtime.disk_containers import DiskBackedDict
from shapeparts.runtime.progress import ProgressCallback, ignore_progress
from shapeparts.tasks.figures import select_camera_angles

log = logging.getLogger(__name__)


class Described(NamedTuple):
    """A shape, as the index stores it."""

    columns: tuple[bytes, bytes, bytes, str]
    parts: dict[int, list[bytes]]


def index(
    model: Model,
    shapes: Paths,
    out: PathLike,
    *,
    tags: PathLike | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Index:
    """Make the file `out` an index of these shapes, working only on those that are new or changed.

    `tags` overrule the model's own has/lacks. An unreadable file is passed over, and noted in the index's `errors`.
    `scheduler` is the address of a Dask cluster, to be used instead of this machine's cores.
    """
    collection, out, encoded = Collection(shapes), Path(out), model.serialize()
    said = read_known_tags(Path(tags), collection, model.parts).get_known_tags() if tags else {}
    home = out.resolve().parent
    wanted: DiskBackedDict[list[str]] = DiskBackedDict(
        (
            name,
            (os.path.relpath(os.path.realpath(path), home), get_file_signature(path), json.dumps(said.get(name, {}))),
        )
        for name, path in collection.paths.items()
    )
    with opened(out, create=True) as database:
        with database:
            set_settings(database, finished=False)
            if setting(database, "model") != encoded:
                database.execute("DELETE FROM shapes")
                set_settings(database, model=encoded, parts=model.parts, aligned=model.is_aligned, side=None, errors={})
            _keep_current(database, wanted)
        count, done, errors = len(wanted), 0, dict[str, str]()
        log.info("%d shape(s) are up to date, and %d are to be indexed.", len(collection.paths) - count, count)
        pictured = 0 if setting(database, "side") else 32
        tasks = (
            ShapeRequest(
                name, collection.paths[name].absolute(), key[1], said.get(name, {}), return_segmentation=n < pictured
            )
            for n, (name, key) in enumerate(wanted.items())
        )
        for batch in run_batches(model, tasks, count, _describe, scheduler):
            errors |= {task.name: str(error) for task, error, _ in batch if isinstance(error, InputError)}
            with database:
                _add(database, encoded, batch, wanted)
            progress("Indexing", done := done + len(batch), count)
        with database:
            set_settings(database, finished=True, errors=errors)
    return Index(out)


def _keep_current(database: sqlite3.Connection, wanted: DiskBackedDict[list[str]]) -> None:
    """Drop the shapes that have changed or gone. The rest are no longer wanted."""
    kept: DiskBackedDict[list[str]] = DiskBackedDict(
        (name, key) for name, *key in database.execute("SELECT name, path, stamp, tags FROM shapes")
    )
    for name, key in kept.items():
        if wanted.get(name, [])[1:] != key[1:]:
            database.execute("DELETE FROM shapes WHERE name = ?", [name])
        elif (path := wanted.pop(name)[0]) != key[0]:
            database.execute("UPDATE shapes SET path = ? WHERE name = ?", [path, name])


def _describe(model: Model, batch: list[tuple[ShapeRequest, Segmentation]]) -> list[Described]:
    described = []
    for _, result in batch:
        has, turn = (array.astype(np.float32).tobytes() for array in (result.tag_probability, result.turn))
        label = zlib.compress(result.label.astype(np.int16).tobytes(), 1)
        parts = {n: [array.tobytes() for array in sketch] for n, sketch in sketches(model, result).items()}
        described.append(Described((has, turn, label, json.dumps(result.warnings)), parts))
    return described


def _add(
    database: sqlite3.Connection, encoded: bytes, batch: list[ShapeResponse[Described]], keys: DiskBackedDict[list[str]]
) -> None:
    set_settings(database, finished=False)  # takes the lock
    if setting(database, "model") != encoded:
        raise InputError("Another run is writing this index with a different model. Wait for it, or give another file.")
    if pictured := [result for _, _, result in batch if result]:
        set_settings(database, side=select_camera_angles(pictured))
    for task, described, _ in batch:
        if isinstance(described, Described):
            row = task.name, *keys[task.name], *described.columns
            database.execute("REPLACE INTO shapes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            rows = ((task.name, n, *sketch) for n, sketch in described.parts.items())
            database.executemany("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)", rows)
