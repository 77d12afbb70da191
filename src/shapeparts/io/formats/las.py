"""LAS and LAZ point clouds, read by laspy."""

from pathlib import Path

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import MAX_ELEMENTS, Shape

POINTS_PER_CHUNK = 200_000


def read_las(path: Path) -> Shape:
    """Return the points in file order, with the header's scale and offset applied."""
    import laspy

    try:
        with laspy.open(path, read_evlrs=False) as file:
            declared_count = file.header.point_count
            if declared_count > MAX_ELEMENTS:
                raise InputError(f"its {declared_count:,} points exceed the limit of {MAX_ELEMENTS:,}")
            # Reading in chunks avoids allocating memory for points that a corrupt header declares.
            chunks = [np.c_[chunk.x, chunk.y, chunk.z] for chunk in file.chunk_iterator(POINTS_PER_CHUNK)]
    except (laspy.LaspyException, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(str(error).rstrip(".")) from None
    points = np.concatenate([np.empty((0, 3)), *chunks])
    if len(points) < declared_count:
        raise InputError(f"it is truncated: the header declares {declared_count:,} points, but it has {len(points):,}")
    return Shape(points)
