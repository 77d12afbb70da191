"""What a few of the shapes show about the whole collection: its orientation, and the frame of its live model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.core.supervision import Supervision
from shapeparts.geometry.pose.axes import estimate_front, estimate_up_axis
from shapeparts.geometry.pose.canonical_frame import CanonicalFrame
from shapeparts.geometry.sampling import SurfaceSample, sample_surface
from shapeparts.inference.alignment import fit_few_shape_frame, fit_unaligned_frame
from shapeparts.methods.regions.estimator import FeatureExtractor
from shapeparts.methods.training_set import TrainingSet
from shapeparts.tasks.studio.catalog import LoadedShape, ShapeCatalog, ShapeKey

SURVEYED_SHAPE_COUNT = 24


class Orientation(NamedTuple):
    up: str  # such as "+y"
    front: str


class CatalogSource(NamedTuple):
    """A `ShapeSource` of the shapes `keys`."""

    catalog: ShapeCatalog
    keys: Sequence[ShapeKey]
    read_labels: Callable[[Shape], np.ndarray | None] = lambda shape: None

    def map_shapes[Result](
        self, function: Callable[[Shape, np.ndarray | None], Result], shape_indices: Sequence[int]
    ) -> list[Result]:
        shapes = (self.catalog.load_shape(self.keys[n]).shape for n in shape_indices)
        return [function(shape, self.read_labels(shape)) for shape in shapes]

    def map_unlabeled_shapes[Result](self, function: Callable[[Shape], Result | None]) -> dict[str, Result]:
        return {}


def get_sample(loaded: LoadedShape) -> SurfaceSample:
    return loaded.get_or_compute("sample", lambda: sample_surface(loaded.shape))


def survey_shapes(catalog: ShapeCatalog) -> TrainingSet | None:
    """Return a few readable shapes, without labels, or None if there are none."""
    keys = []
    samples = []
    mesh_flags = []
    up_axes = set()
    for key in subsample_by_stride(list(catalog.keys.values()), SURVEYED_SHAPE_COUNT):
        with suppress(InputError):
            loaded = catalog.load_shape(key)
            samples.append(get_sample(loaded))
            keys.append(key)
            mesh_flags.append(bool(loaded.shape.faces))
            up_axes.add(loaded.shape.up_axis)
    if not keys:
        return None
    mesh_labels = {n: np.empty(0, int) for n, is_mesh in enumerate(mesh_flags) if is_mesh}
    supervision = Supervision("labels", (), np.empty((len(keys), 0), np.int8), mesh_labels)
    # A stray cloud among meshes is reported, as treating all shapes as clouds would lose their creases.
    are_meshes = 2 * len(mesh_labels) > len(keys)
    up_axis = up_axes.pop() if len(up_axes) == 1 else None
    return TrainingSet(samples, supervision, are_meshes, CatalogSource(catalog, keys), up_axis)


def estimate_orientation(survey: TrainingSet | None) -> Orientation:
    if survey is None:
        return Orientation("+y", "+z")
    up = "+" + (survey.up_axis or "xyz"[estimate_up_axis(survey.clouds)])
    return Orientation(up, estimate_front(survey.clouds, up))


def fit_live_frame(survey: TrainingSet | None) -> tuple[CanonicalFrame, FeatureExtractor]:
    """The frame does not depend on the labels, so a stroke never invalidates the shapes' features."""
    if survey is None:
        raise InputError("None of the shapes that were sampled can be read.")
    frame = fit_few_shape_frame(survey) or fit_unaligned_frame(survey)
    return frame, FeatureExtractor(frame.up if frame.is_aligned else None, not survey.all_meshes, with_images=False)
