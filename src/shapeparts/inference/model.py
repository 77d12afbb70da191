"""A trained model: an estimator, with the canonical frame that precedes it and the post-processing that follows."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from shapeparts.core.colors import get_part_colors
from shapeparts.core.errors import InputError, format_list
from shapeparts.core.html import format_html_table
from shapeparts.core.metrics import HeldOutScore, LeaveOneOutScore
from shapeparts.core.parts import assign_label_values
from shapeparts.core.prediction import PointEmbeddings, Prediction
from shapeparts.core.shape import Shape
from shapeparts.core.supervision import SupervisionKind
from shapeparts.geometry.pose.axes import parse_directions
from shapeparts.geometry.pose.canonical_frame import CanonicalFrame, PoseEstimate
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.geometry.sampling import interpolate_to_elements
from shapeparts.inference.instances.agglomeration import PartSeparator, find_learned_instances
from shapeparts.inference.instances.whole_shells import pool_over_shells
from shapeparts.inference.objects import SizeRange, find_objects, merge_object_results
from shapeparts.inference.postprocessing import apply_user_tags, assign_labels, gate_probability, split_background_class
from shapeparts.inference.schema import ModelRecord, decode_record, encode_record
from shapeparts.inference.segmentation import BACKGROUND, Segmentation
from shapeparts.io.model_file import is_model_file, read_model_bytes
from shapeparts.io.overwrite_guard import OutputFile
from shapeparts.methods.estimator import Estimator, PosedShape
from shapeparts.methods.tagging.review import TagReview
from shapeparts.runtime.blas_threads import limit_blas_threads
from shapeparts.runtime.threads import map_in_threads

log = logging.getLogger(__name__)
MAX_PROBABILITY_COUNT = 250_000_000  # elements times parts; 1 GB of float32
MIN_HELD_OUT_ACCURACY = 0.75
MIN_TAG_PART_SCORE = 0.5  # an element with no higher score is background
IDENTITY_POSE = PoseEstimate(CUBE_ROTATIONS[0], is_in_distribution=True, is_typical=True)
OUT_OF_DISTRIBUTION_WARNING = "unlike the shapes that the model learned from, so its parts may be wrong"


@dataclass(kw_only=True, eq=False)
class Model:
    """Parts learned from tags may overlap. Parts learned from labels partition the shape, with any background."""

    estimator: Estimator
    parts: tuple[str, ...]
    supervision_kind: SupervisionKind
    has_background_class: bool = False  # whether the estimator has one more class, after `parts`
    named_label_values: tuple[int, ...] = ()  # each part's number in the training labels, if numbers were named
    held_out: tuple[HeldOutScore, ...] = ()
    canonical_frame: CanonicalFrame | None = None  # without one, shapes are not rotated
    training_digests: frozenset[int] = frozenset()  # of the training shapes' surface samples
    size_range: SizeRange | None = None
    separators: Mapping[int, PartSeparator] = field(default_factory=dict)  # by part index
    has_whole_shells: bool = False  # whether no shell of the examples with instances had two labels
    tag_review: TagReview = field(default_factory=TagReview)  # of the training tags; not saved
    skipped: dict[str, str] = field(default_factory=dict)  # the error of each unreadable training file; not saved
    device: str = "auto"  # as requested; not saved

    def __repr__(self) -> str:
        return f"<Model of {format_list(self.parts)}: {self.estimator.method}, from {self.supervision_kind}>"

    def _repr_html_(self) -> str:
        scores = {score.part: f"{score.accuracy:.0%} has/lacks accuracy on held-out shapes" for score in self.held_out}
        rows = [(part, scores.get(part, "")) for part in self.parts]
        colors = get_part_colors(np.arange(len(self.parts))).tolist()
        return format_html_table(f"Model: {self.estimator.method}, from {self.supervision_kind}", rows, colors)

    @property
    def has_background(self) -> bool:
        """Whether an element can belong to none of the parts."""
        return self.supervision_kind == "tags" or self.has_background_class

    @property
    def label_values(self) -> tuple[int, ...]:
        """The integer that stands for each part in a file's field."""
        return self.named_label_values or assign_label_values(self.parts, {})

    @property
    def value_names(self) -> dict[str, str]:
        """The part name that training gave to each numeric label."""
        return {str(value): part for value, part in zip(self.named_label_values, self.parts, strict=False)}

    @property
    def is_aligned(self) -> bool:
        """Whether the points from `extract_embeddings` are in one frame for all shapes."""
        return self.estimator.is_aligned

    @property
    def leave_one_out(self) -> LeaveOneOutScore | None:
        """A region model's estimate of its accuracy, if it has several labeled shapes."""
        return self.estimator.leave_one_out

    @property
    def label_next(self) -> str | None:
        """The name of the unlabeled training shape that a new region model is least sure of. It is not saved."""
        return self.estimator.label_next

    @property
    def up(self) -> str | None:
        """The up direction of the canonical frame, such as "+y". None if shapes are not rotated to one."""
        return self.canonical_frame.up if self.canonical_frame and self.is_aligned else None

    def segment(self, shape: Shape, *, tags: Mapping[str, bool] | None = None) -> Segmentation:
        """Segment one shape. `tags` override the predicted has/lacks."""
        return self.segment_many([shape], tags=[tags or {}])[0]

    def segment_many(self, shapes: Sequence[Shape], *, tags: Sequence[Mapping[str, bool]] = ()) -> list[Segmentation]:
        """Return the result of `segment` for each shape, faster than one at a time."""
        tags = tags or [{}] * len(shapes)
        posed_shapes = self._pose_shapes(shapes)
        results = self._segment_posed_shapes(posed_shapes, tags)
        with limit_blas_threads():
            objects_by_shape = map_in_threads(self._find_objects, posed_shapes)
        for n, objects in enumerate(objects_by_shape):
            if objects:
                masks = (np.bincount(element_indices, minlength=len(shapes[n])) > 0 for element_indices in objects)
                object_shapes = list(map(shapes[n].select_elements, masks))
                object_results = self._segment_posed_shapes(self._pose_shapes(object_shapes), [tags[n]] * len(objects))
                results[n] = merge_object_results(results[n], objects, object_results)
        return results

    def validate_shape(self, shape: Shape) -> None:
        """Raise InputError if the estimator does not support `shape`, or if its result would be too large."""
        self.estimator.validate_shape(shape)
        if len(shape) * len(self.parts) > MAX_PROBABILITY_COUNT:
            raise InputError(
                f"{shape.path or shape.name} has {len(shape):,} {shape.element_type}s and the model has "
                f"{len(self.parts)} parts, whose product exceeds the limit of {MAX_PROBABILITY_COUNT:,}. "
                "Simplify the shape."
            )

    def extract_embeddings(self, result: Segmentation) -> PointEmbeddings:
        point_masks = result.label[result.sample.element_indices] == np.arange(len(self.parts))[:, None]
        return self.estimator.extract_embeddings(_get_posed_shape(result), point_masks, result.extras)

    def extract_activations(self, result: Segmentation) -> dict[str, np.ndarray]:
        """Return each layer's (elements,) mean activation, by layer name."""
        activations = self.estimator.extract_activations(_get_posed_shape(result))
        columns = interpolate_to_elements(result.shape, result.sample, np.column_stack(list(activations.values())))
        return dict(zip(activations, columns.T, strict=True))

    def assuming(self, *, up: str | None = None, front: str | None = None) -> Self:
        """Return a copy that takes new shapes' orientation as given, such as up="z" and front="-y"."""
        directions = parse_directions(up, front)
        if not any(directions) or not self.is_aligned:
            return self
        if not self.canonical_frame:
            raise InputError(
                "up and front need a canonical frame, which this model lacks. Train it again with the default recipe."
            )
        return replace(self, canonical_frame=replace(self.canonical_frame, assumed_directions=directions))

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the model file. Only another model is replaced, unless `force` is set."""
        OutputFile(path, is_model_file, force=force).write_bytes(self.serialize())

    def compute_digest(self) -> str:
        """Return a hash of everything that the model's results depend on."""
        return hashlib.sha256(self.serialize()).hexdigest()

    def serialize(self) -> bytes:
        """Return the contents of the model file."""
        record = ModelRecord(
            self.estimator,
            self.parts,
            self.supervision_kind,
            self.held_out,
            self.canonical_frame,
            self.training_digests,
            self.has_background_class,
            self.named_label_values,
            self.size_range,
            self.separators,
            self.has_whole_shells,
        )
        return encode_record(record)

    def warn_if_unreliable(self) -> None:
        """Log a warning for each part whose held-out accuracy is close to chance."""
        for score in self.held_out:
            if score.accuracy < MIN_HELD_OUT_ACCURACY:
                log.warning(
                    "The model has not learned %r: its has/lacks accuracy on %d held-out shapes is %.0f%%, where "
                    "chance is 50%%. Check the tags, tag more shapes, or label a few and train with --labels.",
                    score.part,
                    score.positive_count + score.negative_count,
                    100 * score.accuracy,
                )

    @limit_blas_threads()  # BLAS threads would contend with the map's threads
    def _pose_shapes(self, shapes: Sequence[Shape]) -> list[tuple[PosedShape, PoseEstimate]]:
        def pose_shape(shape: Shape) -> tuple[PosedShape, PoseEstimate]:
            self.validate_shape(shape)
            sample = self.estimator.sample_shape(shape)
            pose = self.canonical_frame.estimate_pose(sample.points, shape) if self.canonical_frame else IDENTITY_POSE
            return PosedShape(shape, sample, pose.rotation), pose

        return map_in_threads(pose_shape, shapes)

    def _segment_posed_shapes(
        self, posed_shapes: Sequence[tuple[PosedShape, PoseEstimate]], tags: Sequence[Mapping[str, bool]]
    ) -> list[Segmentation]:
        """Segment each shape as one object."""
        predictions = self.estimator.predict([posed_shape for posed_shape, _ in posed_shapes])

        def build_segmentation(n: int) -> Segmentation:
            return self._build_segmentation(*posed_shapes[n], predictions[n], tags[n])

        return map_in_threads(build_segmentation, range(len(posed_shapes)))

    def _find_objects(self, shape_and_pose: tuple[PosedShape, PoseEstimate]) -> list[np.ndarray]:
        (shape, sample, _), pose = shape_and_pose
        if not self.canonical_frame or pose.is_typical:
            return []
        return find_objects(shape, sample, self.canonical_frame, self.size_range)

    def _build_segmentation(
        self, posed_shape: PosedShape, pose: PoseEstimate, prediction: Prediction, user_tags: Mapping[str, bool]
    ) -> Segmentation:
        min_score: np.ndarray | float = MIN_TAG_PART_SCORE if self.supervision_kind == "tags" else 0
        shape = posed_shape.shape
        if self.has_whole_shells:
            prediction = pool_over_shells(shape, prediction)
        if self.has_background_class:
            prediction, min_score = split_background_class(prediction)
        tag_probability, warnings = apply_user_tags(prediction.tag_probability, self.parts, user_tags)
        if not pose.is_in_distribution:
            warnings.insert(0, OUT_OF_DISTRIBUTION_WARNING)
        label = assign_labels(prediction.label_scores, tag_probability, min_score)
        if shape.missing_point_mask is not None:
            label[shape.missing_point_mask] = BACKGROUND
        instance_finder = partial(find_learned_instances, self.separators, shape, posed_shape.sample)
        return Segmentation(
            shape=shape,
            parts=self.parts,
            probability=gate_probability(prediction.probability, tag_probability),
            label=label,
            label_values=self.label_values,
            tag_probability=tag_probability,
            sample=posed_shape.sample,
            warnings=tuple(warnings),
            extras=prediction.extras,
            rotation=posed_shape.rotation,
            up=self.up or (f"+{shape.up_axis}" if shape.up_axis else None),
            instance_source=instance_finder if self.separators else None,
        )


def _get_posed_shape(result: Segmentation) -> PosedShape:
    return PosedShape(result.shape, result.sample, result.rotation)


def load_model(path: str | PathLike[str], *, device: str = "auto") -> Model:
    """Open a model file. `device` is a PyTorch device; "auto" selects a GPU for the published WU-Net."""
    model = deserialize_model(read_model_bytes(Path(path)), Path(path), device)
    model.warn_if_unreliable()
    return model


def deserialize_model(data: bytes, path: Path, device: str = "auto") -> Model:
    """Return the model whose file has the contents `data`. `path` is for error messages."""
    return Model(**decode_record(data, path, device)._asdict(), device=device)
