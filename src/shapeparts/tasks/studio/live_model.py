"""The model that follows the annotations: a region classifier, fitted to a few of the painted shapes."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.supervision import OTHER, UNKNOWN
from shapeparts.features.regions.extraction import RegionFeatures
from shapeparts.inference.model import Model
from shapeparts.methods.interactive.completion import PartialExample, complete_labels
from shapeparts.methods.interactive.fitting import ShapeRegions, collect_shape_regions, fit_live_estimator
from shapeparts.tasks.studio.annotations import Annotations, map_labels
from shapeparts.tasks.studio.catalog import LoadedShape, ShapeCatalog
from shapeparts.tasks.studio.survey import estimate_orientation, fit_live_frame, get_sample, survey_shapes

QUICK_EXAMPLE_COUNT = 4
MAX_EXAMPLE_COUNT = 12
MAX_COMPLETED_COUNT = 50


@dataclass(frozen=True, eq=False)
class StudioModel:
    model: Model
    part_ids: tuple[int, ...]  # of `model.parts`; OTHER for a background that an earlier release took for a part
    summary: str
    skipped: Mapping[str, str] = field(default_factory=dict)  # why a shape was not learned from, by name
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def rename_parts(self, annotations: Annotations) -> Model:
        """Return the model with its parts' present names."""
        names = (annotations.get_part(i).name if i >= 0 else annotations.background_name for i in self.part_ids)
        return replace(self.model, parts=tuple(names))


class LiveTrainer:
    def __init__(self, catalog: ShapeCatalog) -> None:
        self._catalog = catalog
        get_survey = cache(partial(survey_shapes, catalog))
        self.get_orientation = cache(lambda: estimate_orientation(get_survey()))
        self._get_frame = cache(lambda: fit_live_frame(get_survey()))

    def extract_features(self, loaded: LoadedShape) -> tuple[RegionFeatures, np.ndarray]:
        """Return the shape's features, and the (E,) region of each element."""
        frame, extractor = self._get_frame()
        shape = loaded.shape
        if not (shape.faces or extractor.as_cloud):
            raise InputError(f"{shape.name} is a point cloud among meshes, so the live model cannot use it.")

        def compute_features() -> tuple[RegionFeatures, np.ndarray]:
            features = extractor.extract_features(shape, frame.estimate_rotation(get_sample(loaded).points, shape))
            is_present = ~np.isnan(shape.vertices).any(1) if not shape.faces else np.ones(len(shape), bool)
            region_indices = np.zeros(len(shape), np.int32)
            region_indices[is_present] = features.find_element_regions(shape, np.flatnonzero(is_present))
            return features, region_indices

        return loaded.get_or_compute("features", compute_features)

    def prepare_regions(self, loaded: LoadedShape) -> ShapeRegions:
        features, region_indices = self.extract_features(loaded)
        tree = loaded.get_selector().tree
        collect_regions = partial(collect_shape_regions, loaded.shape, features, region_indices, tree)
        return loaded.get_or_compute("regions", collect_regions)

    def describe_inputs(self, annotations: Annotations) -> object:
        """Return what a fit depends on, which excludes the parts' colors."""
        return self._catalog.keys, annotations.label_files

    def fit_model(self, annotations: Annotations, max_example_count: int) -> StudioModel | None:
        """Return None while the labels have fewer than two classes, the presumed background included."""
        labels = [*(part.id for part in annotations.list_painted_parts()), OTHER]
        regions, examples, skipped = self._load_examples(annotations, labels, max_example_count)
        frame, extractor = self._get_frame()
        fit = fit_live_estimator(list(regions.values()), examples, extractor) if examples else None
        if fit is None:
            if skipped:
                raise InputError(next(iter(skipped.values())))
            return None
        estimator, class_indices = fit
        class_labels = [labels[index] for index in class_indices]
        part_ids = tuple(label for label in class_labels if label != OTHER)
        model = Model(
            estimator=estimator,
            parts=tuple(annotations.get_part(part_id).name for part_id in part_ids),
            supervision_kind="labels",
            has_background_class=OTHER in class_labels,
            canonical_frame=frame,
        )
        painted_count = len(annotations.label_files)
        counts = str(painted_count) if len(examples) == painted_count else f"{len(examples)} of {painted_count}"
        return StudioModel(model, part_ids, f"Learned from {counts} painted shape{'s' * (painted_count > 1)}", skipped)

    def complete_labels(self, annotations: Annotations) -> dict[str, np.ndarray]:
        """Return each painted shape's (E,) labels with those that are presumed, or nothing if that is not possible."""
        if len(annotations.label_files) > MAX_COMPLETED_COUNT:
            return {}
        labels = [*(part.id for part in annotations.list_painted_parts()), OTHER]
        regions, examples, skipped = self._load_examples(annotations, labels, MAX_COMPLETED_COUNT)
        if skipped:
            return {}  # `train` reports them
        completed_labels = {}
        for (name, shape_regions), class_areas in zip(regions.items(), complete_labels(examples), strict=True):
            region_labels = np.where(class_areas.any(1), np.take(labels, class_areas.argmax(1)), UNKNOWN)
            user_labels = annotations.read_labels(self._catalog.load_shape(self._catalog.keys[name]).shape)
            presumed_labels = region_labels[shape_regions.element_region_indices]
            completed_labels[name] = np.where(user_labels == UNKNOWN, presumed_labels, user_labels)
        return completed_labels

    def _load_examples(
        self, annotations: Annotations, labels: list[int], max_count: int
    ) -> tuple[dict[str, ShapeRegions], list[PartialExample], dict[str, str]]:
        regions = {}
        examples = []
        skipped = {}
        keys = self._catalog.keys
        for name in _select_examples(
            annotations, [name for name in annotations.label_files if name in keys], max_count
        ):
            try:
                loaded = self._catalog.load_shape(keys[name])
                class_indices = map_labels(annotations.read_labels(loaded.shape), labels)
                if (class_indices >= 0).any():
                    regions[name] = self.prepare_regions(loaded)
                    examples.append(regions[name].build_example(class_indices, len(labels)))
            except InputError as error:
                skipped[name] = str(error)
        return regions, examples, skipped


def _select_examples(annotations: Annotations, names: Sequence[str], max_count: int) -> list[str]:
    """Return about `max_count` of `names`: the earliest and the latest edited, and one for each part.

    The earliest is usually complete, whereas the later ones only correct the model.
    """
    files = annotations.label_files
    ordered_names = sorted(names, key=lambda name: -files[name].modification_time)
    selected_names = {*ordered_names[: max_count - 1], *ordered_names[-1:]}
    covered_labels = {label for name in selected_names for label in files[name].names}
    for name in ordered_names:
        if not files[name].names <= covered_labels:
            selected_names.add(name)
            covered_labels |= files[name].names
    return sorted(selected_names)
