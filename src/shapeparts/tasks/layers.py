"""Drawing the activations of a voxel model."""

from pathlib import Path

from shapeparts.core.shape import Shape
from shapeparts.inference.model import Model
from shapeparts.io.collection import PathLike
from shapeparts.io.files import validate_png_path
from shapeparts.runtime.atomic_write import write_atomically
from shapeparts.tasks.figures import render_layer_sheet


def draw_layers(model: Model, shape: Shape, out: PathLike) -> None:
    """Write a PNG of a voxel model's activations on a shape, layer by layer."""
    validate_png_path(Path(out))
    result = model.segment(shape)
    write_atomically(Path(out), render_layer_sheet(result, model.extract_activations(result)))
