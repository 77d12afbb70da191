"""Labels for a whole set of poses, from a labelled mesh whose vertices they share."""

import hashlib
import logging
from pathlib import Path

import numpy as np

from shapeparts.core.errors import InputError, format_list
from shapeparts.core.shape import Shape
from shapeparts.io.collection import Collection, PathLike, Paths
from shapeparts.io.labels import find_label_files, read_labels
from shapeparts.io.shapes import load_shape
from shapeparts.runtime.atomic_write import write_atomically

log = logging.getLogger(__name__)


def label_poses(shapes: Paths, labels: PathLike, out: PathLike) -> list[str]:
    """Write `out`/NAME.seg for each mesh with the same faces as a labelled one, in any order. Returns their names."""
    collection, out = Collection(shapes), Path(out)
    label_files = find_label_files(Path(labels), collection)
    if taken := [path for name in collection.paths if (path := out / f"{name}.seg").exists()]:
        raise InputError(f"{format_list(taken)} would be overwritten. Give another folder.")
    known: dict[bytes, np.ndarray] = {}
    written, strays = [], []
    for name in sorted(collection.paths, key=lambda name: name not in label_files):
        shape = load_shape(collection.paths[name])
        if not shape.faces:
            strays.append(name)
            continue
        key, order = _connectivity(shape)
        if name in label_files:
            own = read_labels(label_files[name], shape)
            lines = np.array([*own.names, "?"], object)[own.codes]
            known.setdefault(key, lines[order])
        elif key in known:
            lines = known[key][np.argsort(order)]
        else:
            strays.append(name)
            continue
        write_atomically(out / f"{name}.seg", "".join(lines + "\n").encode())
        written.append(name)
    if strays:
        log.warning(
            "%d shape(s) do not share a labelled mesh's faces, and got no labels: %s.", len(strays), format_list(strays)
        )
    return written


def _connectivity(shape: Shape) -> tuple[bytes, np.ndarray]:
    """A digest of which vertices each face joins, whatever the order, and the order that sorts the faces."""
    assert shape.faces
    codes = np.random.default_rng(0).integers(2**64, size=len(shape.vertices), dtype=np.uint64)
    faces = np.add.reduceat(codes[shape.faces.corners], shape.faces.sizes.cumsum() - shape.faces.sizes)
    order = np.argsort(faces, kind="stable")
    return hashlib.sha256(faces[order].tobytes()).digest(), order
