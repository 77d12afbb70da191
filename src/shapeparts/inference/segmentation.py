"""The result of a model on one shape."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike
from pathlib import Path

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.errors import InputError, format_list
from shapeparts.core.grouping import compact_ids, list_group_members
from shapeparts.core.parts import get_background_name
from shapeparts.core.shape import Shape
from shapeparts.core.supervision import UNKNOWN
from shapeparts.geometry.sampling import SurfaceSample
from shapeparts.inference.export import SCENE_SUFFIX, SegmentationEncoder
from shapeparts.inference.instances.connectivity import find_connected_instances, label_sample_components
from shapeparts.inference.instances.measurement import Instance, measure_instances
from shapeparts.inference.notebook import format_segmentation_html
from shapeparts.io.field_files import FIELD_FILE_SUFFIXES, get_field_file_suffix
from shapeparts.io.output_directory import write_listed_files

BACKGROUND = -1
MIN_COMPONENT_FRACTION = 0.03  # of the part's points; smaller components are noise

# Maps (E,) labels to (E,) non-negative ids, which distinguish the instances within each part.
type InstanceFinder = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The parts of one shape, which has E elements. The model has P parts."""

    shape: Shape
    parts: tuple[str, ...]
    probability: np.ndarray  # (E, P) float32
    label: np.ndarray  # (E,) indices into `parts`, or BACKGROUND
    tag_probability: np.ndarray  # (P,) the probability that the shape has each part
    sample: SurfaceSample
    warnings: tuple[str, ...]
    extras: dict[str, np.ndarray]  # method-specific arrays, such as embeddings
    rotation: np.ndarray  # (3, 3); vertices @ rotation are in the model's canonical frame
    up: str | None = None  # such as "+y": that of the model's canonical frame, or else that which the file states
    label_values: tuple[int, ...] = ()  # the integer that stands for each part in a file's field; else its index
    # The (E,) ids from which `instance` is numbered, or their finder. None selects each part's connected pieces.
    instance_source: np.ndarray | InstanceFinder | None = None
    object_index: np.ndarray | None = None  # (E,) if the file holds several separate objects

    def __repr__(self) -> str:
        return f"<Segmentation of {self.shape.name!r}: {format_list(compress(self.parts, self.has)) or 'no part'}>"

    def _repr_html_(self) -> str:
        return format_segmentation_html(self)

    @property
    def turn(self) -> np.ndarray:
        """The released name of `rotation`."""
        return self.rotation

    @property
    def has(self) -> np.ndarray:
        """(P,) whether the shape has each part."""
        return self.tag_probability >= 0.5

    @property
    def caption(self) -> str:
        """The predicted tags, as a short text."""
        if len(self.parts) == 1:
            verb = "has" if self.has[0] else "lacks"
            return f"{verb} {self.parts[0]} ({self.tag_probability[0]:.2f})"
        return ", ".join(np.array(self.parts)[self.has]) or "none"

    @cached_property
    def share(self) -> np.ndarray:
        """(P,) each part's fraction of the area, or of the points."""
        return np.bincount(self.label + 1, self.shape.weights, len(self.parts) + 1)[1:]

    @cached_property
    def pieces(self) -> np.ndarray:
        """(P,) each part's number of connected components."""
        point_labels = self.label[self.sample.element_indices]
        component_counts = []
        for part_index in range(len(self.parts)):
            sizes = np.bincount(self._sample_component_ids[point_labels == part_index])
            component_counts.append((sizes >= MIN_COMPONENT_FRACTION * sizes.sum()).sum())
        return np.maximum(component_counts, self.share > 0)  # a small part may have no sample point

    @cached_property
    def instance(self) -> np.ndarray:
        """(E,) int32 instance indices from 0, in the order of `parts`. It is BACKGROUND exactly where `label` is."""
        source = self.instance_source
        if source is None:
            component_ids = None if self.shape.faces else self._sample_component_ids
            ids = find_connected_instances(self.shape, self.sample, self.label, component_ids)
        else:
            ids = source(self.label) if callable(source) else source
        is_part = self.label != BACKGROUND
        ids = ids[is_part].astype(np.int64) - BACKGROUND  # `override_labels` may assign a part to the background
        instance = np.full(len(self.label), BACKGROUND, np.int32)
        instance[is_part] = compact_ids(self.label[is_part] * (ids.max(initial=0) + 1) + ids)
        return instance

    @cached_property
    def instance_labels(self) -> np.ndarray:
        """(I,) the index into `parts` of each instance."""
        labels = np.empty(self.instance.max() + 2, np.int32)  # the last is for BACKGROUND
        labels[self.instance] = self.label
        return labels[:-1]

    @cached_property
    def instances(self) -> tuple[Instance, ...]:
        """The name, position and size of each instance, by instance index."""
        instance_parts = [self.parts[label] for label in self.instance_labels]
        return measure_instances(self.shape, self.instance, instance_parts, self.label_probability, self.object_index)

    @property
    def label_probability(self) -> np.ndarray:
        """(E,) float32: the probability of each element's label, which may be the background."""
        probability = self.probability[np.arange(len(self.label)), self.label].astype(np.float32)
        is_background = self.label == BACKGROUND
        probability[is_background] = 1 - self.probability[is_background].max(1)
        return probability

    @cached_property
    def _sample_component_ids(self) -> np.ndarray:
        return label_sample_components(self.sample, self.label)

    def override_labels(self, user_labels: np.ndarray) -> Segmentation:
        """Return a copy with the (E,) `user_labels`: each is a part index, OTHER, or UNKNOWN to keep the prediction."""
        is_known = user_labels != UNKNOWN
        is_part = user_labels >= 0
        label = np.where(is_known, np.maximum(user_labels, BACKGROUND), self.label).astype(np.int32)
        probability = self.probability.astype(np.float32)
        probability[is_known] = 0
        probability[is_part, user_labels[is_part]] = 1

        part_indices = np.arange(len(self.parts))
        is_erased = np.isin(part_indices, self.label) & ~np.isin(part_indices, label)
        tag_probability = self.tag_probability.astype(np.float32)
        tag_probability[is_erased] = 0
        tag_probability[np.isin(part_indices, user_labels)] = 1
        return replace(self, probability=probability, label=label, tag_probability=tag_probability)

    def override_instances(self, user_ids: np.ndarray) -> Segmentation:
        """Return a copy with the (E,) `user_ids`, which are negative to keep the prediction.

        In a predicted instance that has some ids, the other elements take the nearest.
        """
        ids = self.instance.copy()
        first_user_id = ids.max() + 1
        for element_indices in list_group_members(self.instance):
            is_known = user_ids[element_indices] >= 0
            if is_known.any():
                centers = self.shape.compute_element_centers(element_indices)
                known_ids = user_ids[element_indices[is_known]]
                ids[element_indices[is_known]] = first_user_id + known_ids
                _, nearest = lazy_scipy.spatial.KDTree(centers[is_known]).query(centers[~is_known])
                ids[element_indices[~is_known]] = first_user_id + known_ids[nearest]
        return replace(self, instance_source=ids)

    def save(self, path: str | PathLike[str], *, part: str | None = None, force: bool = False) -> None:
        """Write the whole shape, or one `part` of it, in the format that the suffix of `path` selects.

        Only an unmodified output is replaced, unless `force` is set.
        """
        path = Path(path)
        part_indices = {name: i for i, name in enumerate(self.parts)} | {get_background_name(self.parts): BACKGROUND}
        if part is not None and part not in part_indices:
            raise InputError(f"There is no part {part!r}. The parts are {', '.join(self.parts)}.")
        part_index = None if part is None else part_indices[part]
        file_format = path.suffix.lower().removeprefix(".")
        if path.name.lower().endswith(SCENE_SUFFIX):
            file_format = "scene"
        elif path.name.lower().endswith(FIELD_FILE_SUFFIXES):
            file_format = "fields"
            expected_suffix = get_field_file_suffix(self.shape)
            if not path.name.lower().endswith(expected_suffix):
                raise InputError(f"The fields of {self.shape.name} must be saved as {expected_suffix}, got {path}.")
        contents = SegmentationEncoder(self).encode_files(path.name, file_format, part_index)
        write_listed_files(path.parent, contents, force=force)
