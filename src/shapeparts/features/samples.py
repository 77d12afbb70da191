"""Surface samples of shape files, cached by content."""

import contextlib
import hashlib
from pathlib import Path

import numpy as np

from shapeparts.geometry import sampling
from shapeparts.geometry.sampling import SurfaceSample, sample_surface
from shapeparts.io.files import MAX_FILE_BYTES
from shapeparts.io.shapes import load_shape
from shapeparts.runtime.cache import Arrays, load_or_compute

SMALLEST = 200_000  # bytes; smaller files are read as fast as their entries would be


def load_sample(path: Path) -> SurfaceSample:
    def compute() -> Arrays:
        return {key: np.asarray(value) for key, value in vars(sample_surface(load_shape(path))).items()}

    content = None
    with contextlib.suppress(OSError):  # `load` will name the cause
        if SMALLEST <= path.stat().st_size <= MAX_FILE_BYTES and path.suffix.lower() != ".gltf":  # that has side files
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
    settings = path.suffix.lower(), sampling.SAMPLE_POINT_COUNT, sampling.SAMPLE_RESOLUTION
    kept = load_or_compute("samples", (content, settings), compute) if content else compute()
    return SurfaceSample(kept["points"], kept["elements"], kept["centre"], float(kept["scale"]))
